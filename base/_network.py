"""Wraps a Keras model for a method's losses: with faster layers swapped in, and in training mode during an update."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from cyclegan_runner._internal.rewrites.fast import shared_kernels
from cyclegan_runner._internal.rewrites.patterns import runs_keras_call
from cyclegan_runner._internal.rewrites.rewrite import Node, Rewritten, Rule, Swap
from cyclegan_runner.base.rng import Rng


class _Update(threading.local):  # Mirrored replicas are traced in threads.
    rng: Rng | None = None


_update = _Update()


@contextlib.contextmanager
def training(rng: Rng) -> Iterator[None]:
    """Networks called in this block are in training mode. Their weights must not change meanwhile."""
    _update.rng = rng
    try:
        with shared_kernels():
            yield
    finally:
        _update.rng = None


class Network:
    def __init__(self, model: keras.Model, rules: Sequence[Rule]) -> None:
        self.model = model
        self._rules = rules

    def __call__(self, inputs: Any) -> Any:
        return self._rewritten(inputs, training=_update.rng is not None)

    @functools.cached_property
    def _rewritten(self) -> Rewritten:
        return Rewritten(self.model, [_keyed_dropout, *self._rules])


def _keyed_dropout(node: Node) -> Swap | None:
    """Draws a dropout layer's mask from the update's `Rng`, so that it repeats on a resume and on other devices."""
    layer = node.op
    if not runs_keras_call(layer, keras.layers.Dropout, keras.layers.SpatialDropout2D):  # 1D and 3D share its `call`.
        return None
    always_on = node.arguments[1].get("training") is True

    def dropout(x: tf.Tensor) -> tf.Tensor:
        if _update.rng is None:
            return layer(x, training=True) if always_on else x
        return tf.where(_update.rng.uniform(_mask_shape(layer, x)[1:]) >= layer.rate, x / (1 - layer.rate), 0)

    return Swap(node, dropout)


def _mask_shape(layer: keras.layers.Dropout, x: tf.Tensor) -> list[int]:
    """It has 1 along each axis that is dropped as a whole."""
    if type(layer).call is not keras.layers.Dropout.call:
        return list(layer._get_noise_shape(x))  # noqa: SLF001 (Keras has no public way.)
    given = [*[1] * x.shape.rank, *layer.noise_shape][-x.shape.rank :] if layer.noise_shape else x.shape
    return [noise or size for noise, size in zip(given, x.shape, strict=True)]
