"""Convolutions of large kernels on few pixels, as in a network's deepest layers.

TensorFlow's gradient of the input spends most of its time on reordering the kernel. Here the kernel is read as it lies.
"""

import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.padding import Padding
from cyclegan_runner._internal.services.rewrites.windows import windows_of


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int, padding: Padding) -> tf.Tensor:
    """The kernel is larger than the stride."""
    size, _, inputs, outputs = kernel.shape

    @tf.custom_gradient
    def operation(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, object]:
        padded = padding.apply(x)

        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # `Windows` has a last one that hangs over the edge, where the convolution has none.
            overhang = [[0, int((side - size) % stride > 0)] for side in padded.shape[1:3]]
            rows = tf.reshape(tf.pad(dy, [[0, 0], *overhang, [0, 0]]), (-1, outputs))
            spread = tf.reshape(tf.reshape(kernel, (-1, outputs)) @ tf.transpose(rows), (size * size, inputs, -1))
            dx = windows_of(tuple(x.shape[:3]), size, stride, padding).add_up(tf.transpose(spread, (0, 2, 1)))
            strides = [1, stride, stride, 1]
            return dx, tf.compat.v1.nn.conv2d_backprop_filter(padded, kernel.shape, dy, strides, "VALID")

        return tf.nn.conv2d(padded, kernel, stride, "VALID"), gradient

    return operation(x, kernel)
