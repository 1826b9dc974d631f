"""Compares one step's losses on the run's devices with those of plain float32 layers on the CPU."""

import math
from typing import Any

import tensorflow as tf

from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.step.inputs import keyed_sample, packed
from cyclegan_runner._internal.training.plugins.registry import make_model
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.utils.errors import UsageError

_PLAIN = {"batch_size": 1, "jit": False, "precision": "float32", "fast_kernels": False, "average": "none"}
_FLOAT32_TOLERANCE, _MIXED_TOLERANCE = 0.01, 0.05  # From the A100 on, float32 convolutions round to 11 bits.


class Comparison:
    """Making one takes the trainer's first step, on all ranks together. That step changes no weight."""

    def __init__(self, trainer: BaseTrainer[Any]) -> None:
        self._trainer = trainer
        self._weights = {name: network.get_weights() for name, network in trainer.model.networks.items()}
        self._losses = _losses_of_first_sample(trainer)

    def verdict(self) -> str:
        """Takes the CPU's step. Raises if the losses differ by more than rounding."""
        tolerance = _FLOAT32_TOLERANCE if self._trainer.config.trainer.precision == "float32" else _MIXED_TOLERANCE
        with tf.device("CPU:0"):
            expected = _losses_of_first_sample(self._plain_twin())
        gaps = {name: abs(self._losses[name] - value) / max(abs(value), 0.1) for name, value in expected.items()}
        worst = max(gaps, key=lambda name: math.inf if math.isnan(gaps[name]) else gaps[name])
        if not gaps[worst] <= tolerance:
            raise UsageError(
                f"loss/{worst} is {self._losses[worst]:.5g} here, and {expected[worst]:.5g} with plain layers on the "
                "CPU. Try trainer.precision=float32, then trainer.jit=false, and check the driver. A loss of your own "
                "also differs if it compares the samples of a batch, or draws numbers other than by `rng.uniform`."
            )
        return f"within {gaps[worst]:.2g} (relative) of those of plain layers on the CPU"

    def _plain_twin(self) -> BaseTrainer[Any]:
        config, loader = self._trainer.config, self._trainer.data_loader
        is_large = math.prod(config.dataset.patch) > 256 * 256  # The host may have less memory than the GPU.
        plain = {f"trainer.{key}": value for key, value in (_PLAIN | {"recompute": is_large}).items()}
        model, trainer_class = make_model(config.with_keys(plain), loader)
        for name, network in model.networks.items():
            network.set_weights(self._weights[name])
        twin = trainer_class(model, loader, Cluster())
        twin._compiled_step.xla_stream = self._trainer._compiled_step.xla_stream  # noqa: SLF001
        return twin


def _losses_of_first_sample(trainer: BaseTrainer[Any]) -> dict[str, float]:
    """Fills the whole batch with the first sample, so that the CPU can check any batch size with a batch of one."""
    step, cluster = trainer._compiled_step, trainer.cluster  # noqa: SLF001
    samples = [keyed_sample(trainer.data_loader, 0)] * (trainer.config.trainer.batch_size * cluster.local_replicas)
    values = step(cluster.distribute(packed(samples, lr_factor=0, averaging=False))).numpy()
    return dict(zip(step.loss_names, values.tolist(), strict=False))
