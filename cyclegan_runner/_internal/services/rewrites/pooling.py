"""Max pooling as a maximum of shifted slices. XLA has no deterministic gradient for the pooling op on a GPU."""

import functools
import itertools

import tensorflow as tf
from keras import layers

from cyclegan_runner._internal.services.rewrites.rewrite import Node, Swap


def max_pool_by_slices(node: Node) -> Swap | None:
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
