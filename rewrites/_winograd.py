"""Winograd convolution on 6×6 tiles (Lavin and Gray 2016): a quarter of the multiplications, for 3×3 and 4×4 kernels.

    Y = Aᵀ [(G K Gᵀ) ⊙ (Bᵀ X B)] A

Summed over channels, the ⊙ is 36 matrix products. A tile yields 4×4 outputs for a 3×3 kernel, and 3×3 for a 4×4 one.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rewrites._fused import Padding, fused

TILE = 6
_POINTS = np.array([0, 1, -1, 2, -2], np.float64)  # And infinity.


def _evaluation(terms: int) -> np.ndarray:
    """(6, terms): a polynomial's values at the points, from its coefficients."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


# Toom–Cook, with the fractions moved from B into G, which is applied least often.
_SCALE = np.array([4, -6, -6, 24, 24, 1], np.float64)[:, None]
_BT = np.rint(np.linalg.inv(_evaluation(TILE)).T * _SCALE)


@functools.cache
def _kernel_transform(size: int) -> np.ndarray:
    g = _evaluation(size) / _SCALE
    return np.kron(g, g).astype(np.float32)


def transform_kernel(kernel: tf.Tensor) -> tf.Tensor:
    """(size, size, in, out) → (36, in, out). Gradients reach the kernel through `convolve`, not through this."""
    size, _, inputs, outputs = kernel.shape
    flat = tf.reshape(tf.stop_gradient(kernel), (size * size, -1))
    return tf.reshape(tf.matmul(_kernel_transform(size), flat), (TILE * TILE, inputs, outputs))


def convolve(x: tf.Tensor, kernel: tf.Tensor, transformed: tf.Tensor, padding: Padding) -> tf.Tensor:
    """With stride 1. `transformed` is `transform_kernel(kernel)`, which several passes can share."""
    size = kernel.shape[0]
    stride = TILE - size + 1
    batch, height, width = x.shape[0], *(side + 2 * padding.width - size + 1 for side in x.shape[1:3])

    @tf.custom_gradient
    def operation(x: tf.Tensor, kernel: tf.Tensor, transformed: tf.Tensor) -> tuple[tf.Tensor, object]:
        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, None]:
            # The order is fixed, so that each of these large tensors is made late and freed early.
            d_products = _from_output(dy, stride)
            with tf.control_dependencies([d_products]):
                tiles = _to_tiles(tf.identity(x), padding, stride)
            d_transformed = tf.reshape(tf.matmul(tiles, d_products, transpose_a=True), (TILE * TILE, -1))
            d_kernel = tf.reshape(tf.matmul(_kernel_transform(size).T, d_transformed), kernel.shape)
            with tf.control_dependencies([d_kernel]):
                d_tiles = tf.matmul(d_products, transformed, transpose_b=True)
            return _from_tiles(d_tiles, padding, stride, (batch, height, width)), d_kernel, None

        products = tf.matmul(_to_tiles(x, padding, stride), transformed)
        return _to_output(products, stride, (batch, height, width)), gradient

    return operation(x, kernel, transformed)


def _combine(matrix: np.ndarray, terms: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """matrix @ terms, as a few additions for each row, since most entries are 0 or ±1."""
    return [
        functools.reduce(tf.add, [term * float(factor) for factor, term in zip(row, terms, strict=True) if factor])
        for row in matrix
    ]


@fused
def _to_tiles(x: tf.Tensor, padding: Padding, stride: int) -> tf.Tensor:
    """Bᵀ X B: (batch, height, width, channels) → (36, tiles, channels)."""
    x = padding.apply(x)
    overlap = TILE - stride
    rows, columns = (math.ceil((side - overlap) / stride) * stride for side in x.shape[1:3])
    x = tf.pad(x, [[0, 0], [0, rows + overlap - x.shape[1]], [0, columns + overlap - x.shape[2]], [0, 0]])
    x = tf.stack(_combine(_BT, [x[:, :, j : j + columns - stride + 1 : stride] for j in range(TILE)]))
    x = tf.stack(_combine(_BT, [x[:, :, i : i + rows - stride + 1 : stride] for i in range(TILE)]))
    return tf.reshape(x, (TILE * TILE, -1, x.shape[-1]))


@fused
def _from_tiles(tiles: tf.Tensor, padding: Padding, stride: int, output: tuple[int, int, int]) -> tf.Tensor:
    """The transpose of `_to_tiles`."""
    batch, height, width = output
    x = tf.reshape(tiles, (TILE, TILE, batch, math.ceil(height / stride), math.ceil(width / stride), -1))
    for _ in range(2):  # Rows, then columns: each time the tiles run along axis 2.
        lines = _combine(_BT.T, tf.unstack(x))
        after, before = ([[0, 0]] * 2 + [shift] + [[0, 0]] * (x.shape.rank - 4) for shift in ([0, 1], [1, 0]))
        # A tile's last lines overlap the next tile's first.
        lines = [
            tf.pad(line, after) + tf.pad(lines[i + stride], before) if i + stride < TILE else tf.pad(line, after)
            for i, line in enumerate(lines[:stride])
        ]
        x = _interleave(lines)
    overlap = TILE - stride
    return padding.gradient(x[:, : height + overlap, : width + overlap])


@fused
def _to_output(products: tf.Tensor, stride: int, output: tuple[int, int, int]) -> tf.Tensor:
    """Aᵀ M A: (36, tiles, channels) → (batch, height, width, channels)."""
    batch, height, width = output
    y = tf.reshape(products, (TILE, TILE, batch, math.ceil(height / stride), math.ceil(width / stride), -1))
    for _ in range(2):
        y = _interleave(_combine(_evaluation(stride).T, tf.unstack(y)))
    return y[:, :height, :width]


@fused
def _from_output(y: tf.Tensor, stride: int) -> tf.Tensor:
    """The transpose of `_to_output`."""
    y = tf.pad(y, [[0, 0], [0, -y.shape[1] % stride], [0, -y.shape[2] % stride], [0, 0]])
    for _ in range(2):
        y = tf.stack(_combine(_evaluation(stride), [y[:, :, i::stride] for i in range(stride)]))
    return tf.reshape(y, (TILE * TILE, -1, y.shape[-1]))


def _interleave(lines: list[tf.Tensor]) -> tf.Tensor:
    """Along axis 2."""
    shape = lines[0].shape.as_list()
    shape[2] *= len(lines)
    return tf.reshape(tf.stack(lines, axis=3), shape)
