"""A Keras model as a method's losses call it: rewritten, and in training mode during an update."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from cyclegan_runner._internal.rewrites.fast import shared_kernels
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
        """`rules` is read at the first call, by when the trainer has chosen them for its device."""
        self.model = model
        self._rules = rules

    def __call__(self, inputs: Any) -> Any:
        return self._rewritten(inputs, training=_update.rng is not None)

    @functools.cached_property
    def _rewritten(self) -> Rewritten:
        return Rewritten(self.model, [_keyed_dropout, *self._rules])


def _keyed_dropout(node: Node) -> Swap | None:
    layer = node.op
    if not isinstance(layer, keras.layers.Dropout):
        return None

    def dropout(x: tf.Tensor) -> tf.Tensor:
        if _update.rng is None:
            return x
        shape = [noise or size for noise, size in zip(layer.noise_shape or x.shape, x.shape, strict=True)]
        return tf.where(_update.rng.uniform(shape[1:]) >= layer.rate, x / (1 - layer.rate), 0)

    return Swap(node, dropout)
