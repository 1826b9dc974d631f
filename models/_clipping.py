"""Holds an output to −1…1 in training, without a tanh, which could not pass its input on unchanged."""

from typing import Any

import tensorflow as tf
from keras import ops

from cyclegan_runner.base.base_model import Tensor

_RANGE_WEIGHT = 5


@tf.custom_gradient
def clipped(x: Tensor) -> Any:
    """Clips to −1…1. For a value outside that range, only a gradient that moves it back in is passed on.

    Without any gradient, a clipped pixel could never return. With every gradient, a white one would grow for ever.
    """

    def gradient(upstream: Tensor) -> Tensor:
        return ops.where((ops.abs(x) > 1) & (upstream * x < 0), ops.zeros_like(upstream), upstream)

    return ops.clip(x, -1, 1), gradient


def range_loss(unclipped: Tensor) -> Tensor:
    """Keeps values from drifting beyond the clip, where the other losses cannot see them."""
    return _RANGE_WEIGHT * ops.mean(ops.relu(ops.abs(unclipped) - 1))
