"""What `check --step` measures: speed, memory, all-reduces, and the losses against plain float32."""

import math
import resource
import time
from typing import Any

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.running.callbacks.sheet import sheet_columns
from cyclegan_runner._internal.running.launch.disk import CheckpointUse
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.step.inputs import keyed_sample, packed
from cyclegan_runner._internal.training.plugins.registry import make_model
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.errors import UsageError

_STEP_SECONDS, _ALL_REDUCES = 10, 10


_PLAIN = {"batch_size": 1, "jit": False, "precision": "float32", "fast_kernels": False, "average": "none"}
_FLOAT32_TOLERANCE, _MIXED_TOLERANCE = 0.01, 0.05  # From the A100 on, float32 convolutions round to 11 bits.


def seconds_per_step(trainer: BaseTrainer[Any]) -> float:
    """Times a step by training for a few seconds, with the real loader.

    The step must have been compiled. All ranks call it together.
    """
    trainer.callbacks = [clock := _Clock()]
    trainer.train()
    return clock.seconds


class _Clock(Callback):
    """Times the steps after the first, which waits for the loader to start. A run of one step is timed as it is."""

    every_rank = True

    def on_start(self, trainer: BaseTrainer) -> None:
        self._mark = time.monotonic(), 0

    def on_step(self, trainer: BaseTrainer) -> None:
        if trainer.progress.step == 1 and not trainer.finished:
            trainer.losses()  # Waits for the device.
            self._mark = time.monotonic(), 1
        elif time.monotonic() - self._mark[0] > _STEP_SECONDS:
            trainer.request_stop("check")

    def on_end(self, trainer: BaseTrainer) -> None:
        trainer.losses()
        self.seconds = (time.monotonic() - self._mark[0]) / (trainer.progress.step - self._mark[1])


def time_all_reduces(trainer: BaseTrainer[Any]) -> tuple[int, float]:
    """Returns the bytes and seconds that averaging each optimizer's gradients takes. All ranks call it together."""
    cluster = trainer.cluster
    sizes = [
        sum(math.prod(weight.shape) for network in networks for weight in network.trainable_weights)
        for _, networks in trainer.model.optimizer_groups.values()
    ]
    buffers = [cluster.local_variables(np.ones(size, np.float32)) for size in sizes]

    def on_replica() -> tf.Tensor:
        return tf.add_n([cluster.average([copies[cluster.local_replica()].read_value()])[0][0] for copies in buffers])

    average = tf.function(lambda: cluster.run(on_replica), autograph=False)
    average().numpy()
    began = time.monotonic()
    for _ in range(_ALL_REDUCES):
        average().numpy()
    return 4 * sum(sizes), (time.monotonic() - began) / _ALL_REDUCES


def peak_memory() -> tuple[int, int]:
    """Returns this process's peak memory so far, in bytes: on its fullest GPU (0 with none), and on the host."""
    peaks = [tf.config.experimental.get_memory_info(gpu.name)["peak"] for gpu in tf.config.list_logical_devices("GPU")]
    return max(peaks, default=0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def disk_use(trainer: BaseTrainer[Any], checkpoints: CheckpointUse) -> int:
    """Estimates the bytes that the run's checkpoints, models and sample sheets will take."""
    config = trainer.config
    copies = 2 if config.evaluation.freq else 1  # The final models, and the best.
    models = copies * sum(4 * network.count_params() for network in trainer.model.exports.values())
    sheets = math.ceil(config.trainer.num_epochs / config.trainer.predict_freq) * _sheet_bytes(trainer)
    return checkpoints.count * checkpoints.each + models + 2 * sheets  # TensorBoard has copies.


def _sheet_bytes(trainer: BaseTrainer[Any]) -> int:
    """Estimates the bytes of one sample sheet, without compression."""
    batch = {name: np.asarray(array)[None] for name, array in trainer.data_loader.sample(0).items()}
    rows = tf.function(trainer.model.previews, autograph=False).get_concrete_function(batch).structured_outputs
    count = len(rows) + len(trainer.model.exports) if rows else 0  # Each translation has a row of differences.
    return 3 * count * sheet_columns(trainer.config) * math.prod(trainer.config.dataset.crop)


class Comparison:
    """Compares one step's losses on the run's devices with those of plain float32 layers on the CPU.

    Making one takes the trainer's first step, on all ranks together. That step changes no weight.
    """

    def __init__(self, trainer: BaseTrainer[Any]) -> None:
        self._trainer = trainer
        self._weights = {name: network.get_weights() for name, network in trainer.model.networks.items()}
        self._losses = _losses_of_first_sample(trainer)

    def verdict(self) -> str:
        """Takes the CPU's step, and says how close the losses are. Raises if they differ by more than rounding."""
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
