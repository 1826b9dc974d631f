"""Instance norm and the ReLU after it, fused forwards and backwards."""

import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.compiling import fused


def instance_norm(x: tf.Tensor, epsilon: float, slope: float) -> tf.Tensor:
    """Negative outputs are multiplied by `slope`: 0 for a ReLU, and 1 for no activation."""

    @tf.custom_gradient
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
