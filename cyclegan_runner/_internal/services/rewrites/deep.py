"""Convolutions of large kernels on few pixels, as in a network's deepest layers.

TensorFlow's own spend most of their time on reordering the kernel. These matrix products read it as it is stored.
"""

import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.compiling import custom_gradient
from cyclegan_runner._internal.services.rewrites.small_layers import Padding
from cyclegan_runner._internal.services.rewrites.windows import windows_of


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int, padding: Padding) -> tf.Tensor:
    """Convolves as one matrix product of the input's windows and the kernel."""
    size, _, inputs, outputs = kernel.shape
    windows = windows_of(tuple(x.shape[:3]), size, stride, padding, cover=False)

    @custom_gradient
    def operation(x: tf.Tensor, matrix: tf.Tensor) -> tuple[tf.Tensor, object]:
        patches = windows.flat(x)

        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            spread = tf.reshape(matrix @ tf.transpose(dy), (size * size, inputs, -1))
            return windows.add_up(tf.transpose(spread, (0, 2, 1))), tf.matmul(patches, dy, transpose_a=True)

        return patches @ matrix, gradient

    return tf.reshape(operation(x, tf.reshape(kernel, (-1, outputs))), (*windows.grid, outputs))
