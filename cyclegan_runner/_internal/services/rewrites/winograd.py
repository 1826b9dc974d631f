"""Winograd convolution on 6×6 tiles (Lavin and Gray 2016): a quarter of the multiplications, for 3×3 and 4×4 kernels.

    Y = Aᵀ [(G K Gᵀ) ⊙ (Bᵀ X B)] A

Summed over channels, the ⊙ is 36 matrix products. A tile yields 4×4 outputs for a 3×3 kernel, and 3×3 for a 4×4 one.
"""

import os

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.compiling import custom_gradient, fused, traced_once
from cyclegan_runner._internal.services.rewrites.small_layers import Padding
from cyclegan_runner._internal.services.rewrites.windows import Windows, windows_of

TILE = 6
_POINTS = np.array([0, 1, -1, 2, -2], np.float64)  # The sixth point is infinity.


def _evaluation(terms: int) -> np.ndarray:
    """Returns the (6, terms) matrix that gives a polynomial's values at the points, from its coefficients."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


# The Toom–Cook matrices, scaled so that the fractions are in G, which is applied less often than B.
_SCALE = np.array([4, -6, -6, 24, 24, 1], np.float64)[:, None]
_BT = np.rint(np.linalg.inv(_evaluation(TILE)).T * _SCALE)


def transform_kernel(kernel: tf.Tensor) -> tf.Tensor:
    """Computes G K Gᵀ, from (size, size, in, out) to (36, in, out).

    Gradients reach the kernel through `convolve`, and not through this.
    """
    return _on_both_sides(_evaluation(kernel.shape[0]) / _SCALE, tf.stop_gradient(kernel))


def convolve(
    x: tf.Tensor, kernel: tf.Tensor, transformed: tf.Tensor, padding: Padding, learns: bool = True
) -> tf.Tensor:
    """Convolves with a stride of 1. `transformed` is `transform_kernel(kernel)`, which several passes can share."""
    size, shape = kernel.shape[0], tuple(x.shape[:3])

    @custom_gradient
    def operation(x: tf.Tensor, kernel: tf.Tensor, transformed: tf.Tensor) -> tuple[tf.Tensor, object]:
        y, tiles = _forward(x, transformed, size, padding)

        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None, None]:
            return *_backward(dy, tiles if learns else None, transformed, shape, size, padding), None

        return y, gradient

    return operation(x, kernel, transformed)


@traced_once
def _forward(x: tf.Tensor, transformed: tf.Tensor, size: int, padding: Padding) -> tuple[tf.Tensor, tf.Tensor]:
    inputs, outputs, a = _tiling(tuple(x.shape[:3]), size, padding)
    tiles = _on_both_sides(_BT, inputs.cut(x))
    return outputs.add_up(_on_both_sides(a.T, _product(tiles, transformed))), tiles


@traced_once
def _backward(
    dy: tf.Tensor, tiles: tf.Tensor | None, transformed: tf.Tensor, shape: tuple[int, ...], size: int, padding: Padding
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Returns the gradients of the input and, if given the input's `tiles`, of the kernel."""
    inputs, outputs, a = _tiling(shape, size, padding)
    d_products = _on_both_sides(a, outputs.cut(dy))
    d_kernel = None
    if tiles is not None:
        summed = _on_both_sides((_evaluation(size) / _SCALE).T, _product(tiles, d_products, transpose_a=True))
        d_kernel = tf.reshape(summed, (size, size, *transformed.shape[1:]))
    with tf.control_dependencies([] if d_kernel is None else [d_kernel]):  # One after the other, to limit memory.
        d_tiles = _product(d_products, transformed, transpose_b=True)
    return inputs.add_up(_on_both_sides(_BT.T, d_tiles)), d_kernel


def _tiling(shape: tuple[int, ...], size: int, padding: Padding) -> tuple[Windows, Windows, np.ndarray]:
    """Returns the tiles of an input of that (batch, height, width), the output's tiles, and A."""
    stride = TILE - size + 1
    output = (shape[0], *(side + 2 * padding.width - size + 1 for side in shape[1:]))
    return windows_of(shape, TILE, stride, padding), windows_of(output, stride, stride, Padding()), _evaluation(stride)


def _on_both_sides(matrix: np.ndarray, squares: tf.Tensor) -> tf.Tensor:
    """Computes M S Mᵀ, for squares laid along the leading axes. One dense product beats many sparse passes."""
    both = np.kron(matrix, matrix).astype(np.float32)
    return tf.reshape(tf.matmul(both, tf.reshape(squares, (both.shape[1], -1))), (-1, *squares.shape[-2:]))


@fused
def _product_by_xla(a: tf.Tensor, b: tf.Tensor, transpose_a: bool = False, transpose_b: bool = False) -> tf.Tensor:
    return tf.matmul(a, b, transpose_a, transpose_b)


# Without oneDNN, TensorFlow's own batched products take up to twice as long as XLA's.
_product = _product_by_xla if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" else tf.matmul
