"""Stride-1 convolutions with few channels on one side, which leave a direct convolution's products too narrow.

The kernel's taps join the thin side's channels, so one wide matrix product does all the arithmetic. That side is
kept as planes, (taps × channels, pixels), where shifting is a plain copy. Only going from few channels to many is
a direct convolution faster.
"""

import functools

import tensorflow as tf

from rewrites._tools import Padding, fused


def convolve_to_few(x: tf.Tensor, kernel: tf.Tensor, padding: Padding) -> tf.Tensor:
    size, _, inputs, _ = kernel.shape
    x, full = padding.apply(x), Padding(size - 1)

    @tf.custom_gradient
    def operation(x: tf.Tensor, flipped: tf.Tensor) -> tuple[tf.Tensor, object]:
        pixels = tf.reshape(x, (-1, inputs))

        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            d_flipped = tf.reshape(tf.matmul(_shifted_planes(dy, size, full), pixels), flipped.shape)
            return tf.nn.conv2d(full.apply(dy), flipped, 1, "VALID"), d_flipped

        planes = tf.matmul(tf.reshape(flipped, (-1, inputs)), pixels, transpose_b=True)
        return _sum_of_planes(planes, size, tuple(x.shape[:3]), full), gradient

    # This is the transpose of a convolution from few channels, whose taps run the other way.
    return operation(x, tf.transpose(kernel[::-1, ::-1], (0, 1, 3, 2)))


def convolve_from_few(x: tf.Tensor, kernel: tf.Tensor, padding: Padding) -> tf.Tensor:
    size, _, _, outputs = kernel.shape
    shape = (x.shape[0], *(side + 2 * padding.width - size + 1 for side in x.shape[1:3]))

    @tf.custom_gradient
    def operation(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, object]:
        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            pixels, taps = tf.reshape(dy, (-1, outputs)), tf.reshape(kernel, (-1, outputs))
            with tf.control_dependencies([dy]):  # The planes are large: do not make them before now.
                planes = _shifted_planes(tf.identity(x), size, padding)
            dx = _sum_of_planes(tf.matmul(taps, pixels, transpose_b=True), size, shape, padding)
            return dx, tf.reshape(tf.matmul(planes, pixels), kernel.shape)

        return tf.nn.conv2d(padding.apply(x), kernel, 1, "VALID"), gradient

    return operation(x, kernel)


@fused
def _shifted_planes(x: tf.Tensor, size: int, padding: Padding) -> tf.Tensor:
    """(batch, height, width, channels) → (size × size × channels, output pixels)."""
    x = tf.transpose(padding.apply(x), (3, 0, 1, 2))
    channels, _, height, width = x.shape
    x = tf.stack([x[..., j : j + width - size + 1] for j in range(size)])
    x = tf.stack([x[..., i : i + height - size + 1, :] for i in range(size)])
    return tf.reshape(x, (size * size * channels, -1))


@fused
def _sum_of_planes(planes: tf.Tensor, size: int, shape: tuple[int, ...], padding: Padding) -> tf.Tensor:
    """The transpose of `_shifted_planes`. `shape` is the planes' (batch, height, width)."""
    x = tf.reshape(planes, (size, size, -1, *shape))
    for _ in range(2):  # Rows, then columns: each time they are axis 3.
        rest = [[0, 0]] * (x.shape.rank - 5)
        x = functools.reduce(tf.add, [tf.pad(x[i], [[0, 0]] * 3 + [[i, size - 1 - i], *rest]) for i in range(size)])
    return padding.gradient(tf.transpose(x, (1, 2, 3, 0)))
