"""One optimizer's update: gradients, average, finite check, clip, apply."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.cluster.programs import run_as_programs
from cyclegan_runner._internal.services.rewrites.optimizers import ConvMuon, FusedAdam
from cyclegan_runner._internal.services.rewrites.rewrite import all_layers
from cyclegan_runner._internal.services.rewrites.weights import FollowsUpdates, written_in_this_graph
from cyclegan_runner._internal.services.step.update import collected_stats
from cyclegan_runner.base.base_model import Losses
from cyclegan_runner.utils.errors import UsageError, did_you_mean
from cyclegan_runner.utils.schema import OptimizerConfig

_FIRST_LOSS_SCALE = 2.0**15
_STEPS_BEFORE_DOUBLING = 2000


@dataclass
class Update:
    """The results of one optimizer update."""

    losses: Losses  # Averaged over the replicas.
    stats: Losses  # Also averaged.
    outputs: Any
    gradients_finite: tf.Tensor


class LossScale:
    """Keeps float16 gradients in range. It follows averaged gradients, so all replicas agree on it."""

    def __init__(self) -> None:
        self.scale = keras.Variable(_FIRST_LOSS_SCALE, trainable=False, name="loss_scale")
        self.calm_steps = keras.Variable(0.0, trainable=False, name="calm_steps")

    def adjust(self, finite: tf.Tensor) -> tf.Tensor:
        """Halves the scale after an overflow, and doubles it after many steps without one.

        Returns False only for an overflow at the lowest scale, which no scale can cure.
        """
        scale = tf.convert_to_tensor(self.scale)
        calm_steps = tf.where(finite, self.calm_steps + 1, 0)
        grow = calm_steps >= _STEPS_BEFORE_DOUBLING
        self.scale.assign(tf.where(finite, tf.where(grow, scale * 2, scale), tf.maximum(scale / 2, 1)))
        self.calm_steps.assign(tf.where(grow, 0.0, calm_steps))
        return finite | (scale > 1)


class Group:
    """The trainable weights of some networks, and the optimizer that updates them."""

    def __init__(
        self, name: str, settings: OptimizerConfig, networks: list[keras.Model], cluster: Cluster, scale_loss: bool
    ) -> None:
        self.settings = settings
        self._cluster = cluster
        self._variables = list({id(v): v for network in networks for v in network.trainable_weights}.values())
        self._untrained = [v for network in networks for v in network.non_trainable_weights if v.dtype == "float32"]
        self._followers = [layer for layer in all_layers(networks) if isinstance(layer, FollowsUpdates)]
        with tf.variable_creator_scope(_without_aggregation):
            self.optimizer = _build_optimizer(name, settings)
            self.optimizer.build(self._variables)
        self.loss_scale = LossScale() if scale_loss else None

    def update(self, compute_losses: Callable[[], tuple[Losses, Any]], jit: bool) -> Update:
        """Takes one optimizer step on the sum of the losses, unless a loss or a gradient is not finite.

        With `jit`, the forward and backward passes become an XLA program of their own.
        """

        def differentiate() -> tuple[Losses, Losses, Any, list[tf.Tensor]]:
            return self._differentiate(compute_losses)

        losses, stats, outputs, gradients = run_as_programs(differentiate, autograph=True) if jit else differentiate()
        # Each rank has updated its own batch norm statistics.
        statistics = written_in_this_graph(self._untrained) if self._cluster.size > 1 and self._untrained else []
        local = [*gradients, *losses.values(), *stats.values(), *map(tf.convert_to_tensor, statistics)]
        averaged = iter(self._cluster.average(local))
        gradients, values = [next(averaged) for _ in gradients], [next(averaged) for _ in losses]
        stats = {name: next(averaged) for name in stats}
        for variable, mean in zip(statistics, averaged, strict=True):
            variable.assign(mean)
        gradients_finite = _all_finite(gradients)
        self._apply(self._clipped(gradients), when=gradients_finite & _all_finite(values))
        for layer in self._followers:
            layer.follow_update()
        return Update(dict(zip(losses, values, strict=True)), stats, outputs, gradients_finite)

    def _differentiate(
        self, compute_losses: Callable[[], tuple[Losses, Any]]
    ) -> tuple[Losses, Losses, Any, list[tf.Tensor]]:
        variables = [variable.value for variable in self._variables]
        scale = tf.convert_to_tensor(self.loss_scale.scale) if self.loss_scale else None
        with tf.GradientTape(watch_accessed_variables=False) as tape, collected_stats() as stats:
            tape.watch(variables)
            losses, outputs = compute_losses()
            losses = {name: tf.reduce_mean(tf.cast(loss, tf.float32)) for name, loss in losses.items()}
            total = tf.add_n(list(losses.values()))
        gradients = tape.gradient(total, variables, output_gradients=scale, unconnected_gradients="zero")
        dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
        return losses, stats, outputs, dense if scale is None else [gradient / scale for gradient in dense]

    def _apply(self, gradients: list[tf.Tensor], when: tf.Tensor) -> None:
        if isinstance(self.optimizer, FusedAdam):
            self.optimizer.enabled, when = when, None
        self._cluster.apply(self.optimizer, gradients, self._variables, when)

    def _clipped(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        if limit := self.settings.clipvalue:
            gradients = [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
        if not (limit := self.settings.clipnorm):
            return gradients
        # `tf.clip_by_norm` would take nine ops for each gradient.
        norms = tf.sqrt(2 * tf.stack([tf.nn.l2_loss(gradient) for gradient in gradients]))
        return list(map(tf.multiply, gradients, tf.unstack(limit / tf.maximum(norms, limit))))


def _without_aggregation(create: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
    """Creates a variable that each device updates alone, so that step counts and rates need no communication."""
    return create(**arguments | {"aggregation": tf.VariableAggregation.NONE})


def _all_finite(tensors: list[tf.Tensor]) -> tf.Tensor:
    # A NaN or an infinity survives a sum, which is the cheapest pass over the values.
    return tf.math.is_finite(tf.add_n([tf.reduce_sum(tensor) for tensor in tensors]))


def _build_optimizer(group: str, settings: OptimizerConfig) -> keras.Optimizer:
    name = settings.optimizer.lower()
    known: dict[str, Any] = {
        kind.__name__.lower(): kind
        for kind in vars(keras.optimizers).values()
        if inspect.isclass(kind) and "learning_rate" in inspect.signature(kind.__init__).parameters
    }
    known.pop("optimizer", None)
    known |= {"adam": FusedAdam, "conv_muon": ConvMuon}
    if name not in known:
        raise UsageError(
            f"the {group} optimizer is {settings.optimizer!r}.{did_you_mean(name, known)} "
            f"There are {', '.join(sorted(known))}."
        )
    takes, betas = inspect.signature(known[name].__init__).parameters, {}
    if "beta_1" in takes:
        betas["beta_1"] = settings.beta1
    elif settings.beta1 not in (0, OptimizerConfig().beta1):
        raise UsageError(f"the {group} optimizer, {name}, has no beta1. Set that key to 0.")
    if settings.beta2 is not None:
        if "beta_2" not in takes:
            raise UsageError(f"the {group} optimizer, {name}, has no beta2. Set that key to null.")
        betas["beta_2"] = settings.beta2
    return known[name](learning_rate=settings.lr, **betas)
