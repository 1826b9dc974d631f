"""Turns a trainer's `step` into one graph for all of this rank's devices, and compiles as much as it can with XLA."""

import contextlib
import enum
import functools
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.cluster.programs import WontCompileError, run_as_programs
from cyclegan_runner._internal.services.step.inputs import unpacked
from cyclegan_runner._internal.services.step.update import training
from cyclegan_runner.base._anomaly import each_op_checked
from cyclegan_runner.base._average import WeightAverage
from cyclegan_runner.base._group import Group, Update
from cyclegan_runner.base._prefetch import Inputs
from cyclegan_runner.base.base_model import Batch, Losses
from cyclegan_runner.base.rng import Rng, _use_xla_stream
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import TrainerConfig

_CHECKS = ("Assert", "CheckNumerics")


class Xla(enum.Enum):
    """How much of the step XLA compiles."""

    WHOLE = enum.auto()  # All but the all-reduces.
    PASSES = enum.auto()  # Each update's forward and backward passes.
    NONE = enum.auto()


class Step:
    """The compiled training step. A call returns the losses, each group's finite flag and the stats, in one vector."""

    def __init__(
        self,
        step: Callable[[Batch, Rng], None],
        groups: dict[str, Group],
        average: WeightAverage | None,
        cluster: Cluster,
        settings: TrainerConfig,
        jit: bool,
    ) -> None:
        self.xla = Xla.WHOLE if jit else Xla.NONE
        self.xla_stream = jit
        """With `trainer.jit`, random floats are made as XLA makes them, even if the step falls back from XLA."""
        self.loss_names: list[str] = []
        self.group_names: list[str] = []
        self.stat_names: list[str] = []
        self._function: Any = None
        self._step, self._groups, self._average, self._cluster = step, groups, average, cluster
        self._settings = settings
        self._tracing = threading.local()  # Mirrored replicas are traced in threads.

    def __call__(self, inputs: Inputs) -> tf.Tensor:
        if self._function is None:
            self._function = self.traced(inputs)
        return self._function(inputs)

    def update(self, group: str, loss_fn: Callable[[Batch, Rng], tuple[Losses, Any]], batch: Batch, rng: Rng) -> Any:
        """Implements `BaseTrainer.update`."""
        rng = rng.fork()
        if self.xla_stream:
            _use_xla_stream(rng)

        def compute_losses() -> tuple[Losses, Any]:
            with training(rng.fork()):
                return loss_fn(batch, rng)

        with each_op_checked() if self._settings.detect_anomaly else contextlib.nullcontext():
            update = self._groups[group].update(compute_losses, jit=self.xla is Xla.PASSES)
        self._tracing.updates.append((group, update))
        return update.outputs

    def traced(self, inputs: Inputs) -> Any:
        """Returns the step as a `tf.function`. It tries XLA for the whole step, then for its passes, and then none."""
        reason = None
        for xla in list(Xla) if self.xla is Xla.WHOLE else [self.xla]:
            self.xla = xla
            function = tf.function(self._on_all_replicas, autograph=False)
            try:
                function.get_concrete_function(inputs)
                break
            except WontCompileError as error:
                reason = str(error)
        if reason and self.xla is Xla.PASSES:
            log.info("The step does not compile whole (%s), so XLA compiles only its passes.", reason)
        elif reason and self._settings.jit is True:
            raise UsageError(f"trainer.jit is on, but the losses do not compile ({reason}). Set trainer.jit=false.")
        elif reason:
            log.info("The losses do not compile (%s), so the step runs without XLA.", reason)
        return function

    def _on_all_replicas(self, inputs: Inputs) -> tf.Tensor:
        def on_replica(inputs: Inputs) -> tf.Tensor:
            step = functools.partial(self._on_replica, inputs)
            return run_as_programs(step, refused_ops=_CHECKS) if self.xla is Xla.WHOLE else step()

        return self._cluster.run(on_replica, inputs)

    def _on_replica(self, inputs: Inputs) -> tf.Tensor:
        batch, keys, lr_factor, averaging = unpacked(inputs)
        for group in self._groups.values():
            group.optimizer.learning_rate.assign(group.settings.lr * lr_factor)
        updates: list[tuple[str, Update]] = []
        self._tracing.updates = updates
        self._step(batch, Rng(keys))
        losses, finite = _merged(updates)
        for name, group in self._groups.items():
            if group.loss_scale and name in finite:
                finite[name] = group.loss_scale.adjust(finite[name])
        if self._average:
            self._average.update(averaging)
        stats = {name: value for _, update in updates for name, value in update.stats.items()}
        self.loss_names, self.group_names, self.stat_names = list(losses), list(finite), list(stats)
        return tf.stack([*losses.values(), *(tf.cast(flag, tf.float32) for flag in finite.values()), *stats.values()])


def _merged(updates: list[tuple[str, Update]]) -> tuple[Losses, dict[str, tf.Tensor]]:
    """Returns each loss's mean, and whether each group's gradients were all finite, over all of a step's updates."""
    losses: dict[str, list[tf.Tensor]] = {}
    finite: dict[str, list[tf.Tensor]] = {}
    for group, update in updates:
        finite.setdefault(group, []).append(update.gradients_finite)
        for name, loss in update.losses.items():
            losses.setdefault(name, []).append(loss)
    return (
        {name: tf.reduce_mean(values) for name, values in losses.items()},
        {name: functools.reduce(tf.logical_and, flags) for name, flags in finite.items()},
    )
