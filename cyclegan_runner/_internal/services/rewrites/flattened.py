"""3-D convolutions as 2-D ones over all slices. TensorFlow's own 3-D kernel gradient is many times slower on a CPU."""

import math

import tensorflow as tf

_FEW_CHANNELS = 8


def convolve(x: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, ...]) -> tf.Tensor:
    """Computes a 3-D convolution with `same` padding as a 2-D one.

    The kernel's slices become further output channels or, where that wastes work, further input channels.
    """
    (batch, depth, *plane, inputs), size, step = x.shape, kernel.shape[0], strides[0]
    count = math.ceil(depth / step)
    before = max(0, (count - 1) * step + size - depth) // 2
    room = count + (size - 1) // step

    def met_by(z: int, volume: tf.Tensor) -> tf.Tensor:
        """Returns the slices that the kernel's slice `z` meets, in turn. Strided subscripts would be slower."""
        rows = tf.pad(tf.reshape(volume, (batch, depth, -1)), [[0, 0], [before, room * step - depth - before], [0, 0]])
        return tf.slice(tf.reshape(rows, (batch, room, step, -1)), [0, z // step, z % step, 0], [-1, count, 1, -1])

    if step == 1 and inputs >= _FEW_CHANNELS:
        wide = tf.reshape(tf.transpose(kernel, (1, 2, 3, 0, 4)), (*kernel.shape[1:4], -1))
        flat = tf.nn.conv2d(tf.reshape(x, (-1, *plane, inputs)), wide, strides[1:], "SAME")
        y = tf.add_n([met_by(z, part) for z, part in enumerate(tf.split(flat, size, axis=3))])
    else:
        deep = tf.reshape(tf.transpose(kernel, (1, 2, 0, 3, 4)), (*kernel.shape[1:3], size * inputs, -1))
        stacked = tf.concat([tf.reshape(met_by(z, x), (-1, *plane, inputs)) for z in range(size)], axis=3)
        y = flat = tf.nn.conv2d(stacked, deep, strides[1:], "SAME")
    return tf.reshape(y, (batch, count, *flat.shape[1:3], kernel.shape[-1]))


def enlarge(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Computes a transposed convolution whose strides are its kernel's size: each voxel becomes a block of its own."""
    (batch, depth, height, width, inputs), (slices, rows, columns, outputs, _) = x.shape, kernel.shape
    blocks = tf.matmul(tf.reshape(x, (-1, inputs)), tf.reshape(kernel, (-1, inputs)), transpose_b=True)
    blocks = tf.reshape(blocks, (batch * depth, height, width, slices, rows, columns * outputs))
    shape = batch, depth * slices, height * rows, width * columns, outputs
    return tf.reshape(tf.transpose(blocks, (0, 3, 1, 4, 2, 5)), shape)
