"""Nearest-neighbour upsampling, reflection and a 3×3 convolution, at the low resolution: 4/9 of the work."""

import numpy as np
import tensorflow as tf

# For even and for odd output pixels: which of the kernel's three weights fall on each of two input pixels.
_TAPS = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], np.float32)
_MERGE = np.einsum("pai,qbj->abpqij", _TAPS, _TAPS).reshape(16, 9)


def merge_kernel(kernel: tf.Tensor) -> tf.Tensor:
    """Converts a (3, 3, in, out) kernel to the (2, 2, in, 4 phases × out) one that acts before upsampling."""
    _, _, inputs, outputs = kernel.shape
    merged = tf.reshape(tf.matmul(_MERGE, tf.reshape(kernel, (9, -1))), (2, 2, 4, inputs, outputs))
    return tf.reshape(tf.transpose(merged, (0, 1, 3, 2, 4)), (2, 2, inputs, 4 * outputs))


def upsample_and_convolve(x: tf.Tensor, merged: tf.Tensor) -> tf.Tensor:
    """Computes the upsampling, padding and convolution at once. `merged` comes from `merge_kernel`."""
    # Reflecting a doubled image repeats its edge.
    phases = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "SYMMETRIC"), merged, 1, "VALID")
    doubled = tf.nn.depth_to_space(phases, 2)
    if None in x.shape:
        return doubled[:, 1:-1, 1:-1]
    size = [-1, 2 * x.shape[1], 2 * x.shape[2], -1]
    return tf.slice(doubled, [0, 1, 1, 0], size)  # Its gradient is faster than a subscript's.
