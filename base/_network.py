"""Wraps a Keras model for a method's losses: with faster layers swapped in, and in training mode during an update."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.cluster.cores import batch_shares
from cyclegan_runner._internal.services.rewrites.patterns import is_per_sample, runs_keras_call, takes_any_batch
from cyclegan_runner._internal.services.rewrites.recompute import run_recomputed, stretches
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Rewritten, Step, Swap, Values, run_steps
from cyclegan_runner._internal.services.step.update import recall, remember, training, update
from cyclegan_runner.base._numerics import batches_passes, rewrite_rules, uses_fast_kernels
from cyclegan_runner.utils.schema import TrainerConfig


class Network:
    """A Keras model as a loss method calls it. `BaseModel.runnable` makes one."""

    def __init__(self, model: keras.Model, settings: TrainerConfig) -> None:
        self.model = model
        self._settings = settings
        self._shares = batch_shares() if uses_fast_kernels(settings) else 1

    def __call__(self, inputs: Any) -> Any:
        output = recall(self, inputs)  # No `:=` here: AutoGraph warns of it in a plugin's losses.
        if output is not None:
            return output
        if update.rng is None:
            return self._rewritten(inputs)
        run = functools.partial(self._rewritten, training=True, run=_recomputing if self._settings.recompute else None)
        tensors = keras.tree.flatten(inputs)
        if self._shares == 1 or any((x.shape[0] or 1) % self._shares for x in tensors) or not self._takes_any_batch:
            return run(inputs)
        shares = zip(*(recall(_joined, x) or tf.split(x, self._shares) for x in tensors), strict=True)
        return keras.tree.map_structure(_joined, *(run(list(share)) for share in shares))

    @functools.cached_property
    def joins_passes(self) -> bool:
        """Whether `run_together` should send several inputs through this network as one batch."""
        return batches_passes(self._settings) and self._takes_any_batch and len(self.model.inputs) == 1

    @functools.cached_property
    def _takes_any_batch(self) -> bool:
        return takes_any_batch(self.model, training=True)

    @functools.cached_property
    def _rewritten(self) -> Rewritten:
        rewritten = Rewritten(self.model, [_keyed_dropout, *rewrite_rules(self._settings)])
        if self._settings.recompute and not rewritten.has_graph:
            log.warning("trainer.recompute has no effect on %s, which is not a Functional model.", self.model.name)
        return rewritten


def _joined(*shares: tf.Tensor) -> tf.Tensor:
    """Joins a batch's shares. A network that gets the result takes them as they were, and so waits for no other."""
    remember(_joined, whole := tf.concat(shares, axis=0), list(shares))
    return whole


def _recomputing(steps: Sequence[Step], values: Values, training: bool) -> None:
    for stretch, may_repeat in stretches(steps, lambda node: is_per_sample(node) or bool(_keyed_dropout(node))):
        if may_repeat:
            run_recomputed(stretch, values, _same_draws_each_time())
        else:
            run_steps(stretch, values, training)


def _same_draws_each_time() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Returns a maker of `with` blocks that all draw the same numbers, so that a recomputed pass matches the first."""
    assert update.rng
    rngs = itertools.chain([update.rng], map(copy.copy, itertools.repeat(copy.copy(update.rng))))
    return lambda: training(next(rngs))


def _keyed_dropout(node: Node) -> Swap | None:
    """Draws a dropout layer's mask from the update's `Rng`, so that it repeats on a resume and on other devices."""
    layer = node.op
    if not runs_keras_call(layer, keras.layers.Dropout, keras.layers.SpatialDropout2D):  # 1D and 3D share its `call`.
        return None
    always_on = node.arguments[1].get("training") is True

    def dropout(x: tf.Tensor) -> tf.Tensor:
        if update.rng is None:
            return layer(x, training=True) if always_on else x
        return tf.where(update.rng.uniform(_mask_shape(layer, x)[1:]) >= layer.rate, x / (1 - layer.rate), 0)

    return Swap(node, dropout)


def _mask_shape(layer: keras.layers.Dropout, x: tf.Tensor) -> list[int]:
    """Returns the dropout mask's shape. It is 1 along each axis whose values are all kept or dropped together."""
    if type(layer).call is not keras.layers.Dropout.call:
        return list(layer._get_noise_shape(x))  # noqa: SLF001 (Keras has no public way.)
    given = [*[1] * x.shape.rank, *layer.noise_shape][-x.shape.rank :] if layer.noise_shape else x.shape
    return [noise or size for noise, size in zip(given, x.shape, strict=True)]
