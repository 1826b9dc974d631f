"""Faster forms of the layers between convolutions: instance norm with its ReLU, RMS norm, padding and max pooling."""

import functools
import itertools
from typing import NamedTuple

import tensorflow as tf
from keras import layers

from cyclegan_runner._internal.services.rewrites.compiling import custom_gradient, fused
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Swap


def instance_norm(x: tf.Tensor, epsilon: float, slope: float) -> tf.Tensor:
    """Applies instance norm, and multiplies negative outputs by `slope`: 0 for a ReLU, and 1 for no activation."""

    @custom_gradient
    def operation(x: tf.Tensor) -> tuple[tf.Tensor, object]:
        y, mean, inverse_deviation = _forward(x, epsilon, slope)
        return y, lambda dy: _backward(dy, x, mean, inverse_deviation, slope)

    return operation(x)


def _mean(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, axis=(1, 2), keepdims=True)


@fused
def _forward(x: tf.Tensor, epsilon: float, slope: float) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    mean = _mean(x)
    inverse_deviation = tf.math.rsqrt(_mean(tf.square(x - mean)) + epsilon)
    y = (x - mean) * inverse_deviation
    return y if slope == 1 else tf.where(y <= 0, y * slope, y), mean, inverse_deviation


@fused
def _backward(dy: tf.Tensor, x: tf.Tensor, mean: tf.Tensor, inverse_deviation: tf.Tensor, slope: float) -> tf.Tensor:
    y = (x - mean) * inverse_deviation
    dy = dy if slope == 1 else tf.where(y <= 0, dy * slope, dy)
    return (dy - _mean(dy) - y * _mean(dy * y)) * inverse_deviation


def rms_norm(x: tf.Tensor, scale: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Normalises each pixel's channels by their root mean square, and multiplies them by `scale`."""

    @custom_gradient
    def operation(x: tf.Tensor, scale: tf.Tensor) -> tuple[tf.Tensor, object]:
        return _rms_forward(x, scale, epsilon), lambda dy: _rms_backward(dy, x, scale, epsilon)

    return operation(x, scale)


def _inverse_rms(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    return tf.math.rsqrt(tf.reduce_mean(tf.square(x), axis=3, keepdims=True) + epsilon)


@fused
def _rms_forward(x: tf.Tensor, scale: tf.Tensor, epsilon: float) -> tf.Tensor:
    return x * _inverse_rms(x, epsilon) * scale


@fused
def _rms_backward(dy: tf.Tensor, x: tf.Tensor, scale: tf.Tensor, epsilon: float) -> tuple[tf.Tensor, tf.Tensor]:
    inverse = _inverse_rms(x, epsilon)
    y, scaled = x * inverse, dy * scale
    return (scaled - y * tf.reduce_mean(scaled * y, axis=3, keepdims=True)) * inverse, tf.reduce_sum(dy * y, (0, 1, 2))


class Padding(NamedTuple):
    """Zero or reflection padding of images, the same on all four sides, with its gradient."""

    width: int = 0
    reflect: bool = False

    @property
    def sides(self) -> list[list[int]]:
        return [[0, 0], [self.width] * 2, [self.width] * 2, [0, 0]]

    def apply(self, x: tf.Tensor) -> tf.Tensor:
        return tf.pad(x, self.sides, "REFLECT" if self.reflect else "CONSTANT") if self.width else x

    def gradient(self, padded: tf.Tensor) -> tf.Tensor:
        if self.width and self.reflect:
            return tf.raw_ops.MirrorPadGrad(input=padded, paddings=self.sides, mode="REFLECT")
        return padded[:, self.width : padded.shape[1] - self.width, self.width : padded.shape[2] - self.width]


def max_pool_by_slices(node: Node) -> Swap | None:
    """Swaps max pooling for a maximum of shifted slices. On a GPU, XLA has no deterministic gradient for pooling."""
    layer = node.op
    if type(layer) is not layers.MaxPooling2D or (layer.padding, layer.data_format) != ("valid", "channels_last"):
        return None

    def pool(x: tf.Tensor) -> tf.Tensor:
        rows, columns = (
            [slice(start, start - size + 1 or None, stride) for start in range(size)]
            for size, stride in zip(layer.pool_size, layer.strides, strict=True)
        )
        return functools.reduce(tf.maximum, (x[:, row, column] for row, column in itertools.product(rows, columns)))

    return Swap(node, pool)
