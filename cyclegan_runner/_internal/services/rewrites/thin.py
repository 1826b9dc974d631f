"""Convolutions with few channels on one side, such as a network's first and last.

Computed directly, their matrix products are too narrow to be fast. So some of the kernel's positions are treated as
further channels of the thin side.
"""

import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.compiling import custom_gradient, fused
from cyclegan_runner._internal.services.rewrites.small_layers import Padding

_LANES = 16  # Convolutions are fastest with a multiple of this many outputs.


def convolve_to_few(x: tf.Tensor, kernel: tf.Tensor, padding: Padding) -> tf.Tensor:
    """Convolves many input channels to a few output channels."""
    full = Padding(kernel.shape[0] - 1)

    @custom_gradient
    def operation(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, object]:
        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return _widen(dy, _transposed(kernel), full), _transposed(_kernel_gradient(dy, x, full))

        return _narrow(x, kernel, 0), gradient

    return operation(padding.apply(x), kernel)


def convolve_from_few(x: tf.Tensor, kernel: tf.Tensor, padding: Padding) -> tf.Tensor:
    """Convolves a few input channels to many output channels."""

    @custom_gradient
    def operation(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, object]:
        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            dx = padding.gradient(_narrow(dy, _transposed(kernel), kernel.shape[0] - 1))
            with tf.control_dependencies([dy]):  # The shifted copies are large, so delay them until `dy` exists.
                return dx, _kernel_gradient(tf.identity(x), dy, padding)

        return _widen(x, kernel, padding), gradient

    return operation(x, kernel)


def convolve_in_blocks(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolves a few channels with a stride of 2, by taking each 2 × 2 block as one pixel. Its gradient is faster so.

    The sides of `x` are even, and `kernel` comes from `kernel_for_blocks`.
    """
    return tf.nn.conv2d(tf.nn.space_to_depth(x, 2), kernel, 1, "VALID")


def kernel_for_blocks(kernel: tf.Tensor) -> tf.Tensor:
    size, _, inputs, outputs = kernel.shape
    half, even = -(-size // 2), tf.pad(kernel, [[0, size % 2], [0, size % 2], [0, 0], [0, 0]])
    by_block = tf.transpose(tf.reshape(even, (half, 2, half, 2 * inputs * outputs)), (0, 2, 1, 3))
    return tf.reshape(by_block, (half, half, 4 * inputs, outputs))


def _transposed(kernel: tf.Tensor) -> tf.Tensor:
    """Returns the kernel that carries gradients back."""
    return tf.transpose(kernel[::-1, ::-1], (0, 1, 3, 2))


def _widen(thin: tf.Tensor, kernel: tf.Tensor, padding: Padding) -> tf.Tensor:
    return tf.nn.conv2d(padding.apply(thin), kernel, 1, "VALID")


def _narrow(wide: tf.Tensor, kernel: tf.Tensor, zeros: int) -> tf.Tensor:
    """Convolves to few channels. Each column of the kernel gets outputs of its own, which are shifted and added."""
    size, _, inputs, outputs = kernel.shape
    columns = tf.reshape(tf.transpose(kernel, (0, 2, 1, 3)), (size, 1, inputs, size * outputs))
    columns = tf.pad(columns, [[0, 0]] * 3 + [[0, -size * outputs % _LANES]])
    return _add_columns(tf.nn.conv2d(wide, columns, 1, [[0, 0], [zeros] * 2, [0, 0], [0, 0]]), size, outputs, zeros)


def _kernel_gradient(thin: tf.Tensor, wide: tf.Tensor, padding: Padding) -> tf.Tensor:
    """Returns the gradient of `_widen`'s kernel, given `wide`, the gradient of its result. It is one matrix product."""
    size = thin.shape[1] + 2 * padding.width - wide.shape[1] + 1
    product = tf.matmul(_shifted_planes(thin, size, padding), tf.reshape(wide, (-1, wide.shape[-1])))
    return tf.reshape(product, (size, size, thin.shape[-1], wide.shape[-1]))


@fused
def _add_columns(x: tf.Tensor, size: int, channels: int, zeros: int) -> tf.Tensor:
    x = tf.pad(x, [[0, 0], [0, 0], [zeros] * 2, [0, 0]])
    width = x.shape[2] - size + 1
    return tf.add_n([x[:, :, j : j + width, j * channels : (j + 1) * channels] for j in range(size)])


@fused
def _shifted_planes(x: tf.Tensor, size: int, padding: Padding) -> tf.Tensor:
    """Copies (batch, height, width, channels) once for each shift, into (size × size × channels, output pixels)."""
    x = tf.transpose(padding.apply(x), (3, 0, 1, 2))
    channels, _, height, width = x.shape
    x = tf.stack([x[..., j : j + width - size + 1] for j in range(size)])
    x = tf.stack([x[..., i : i + height - size + 1, :] for i in range(size)])
    return tf.reshape(x, (size * size * channels, -1))
