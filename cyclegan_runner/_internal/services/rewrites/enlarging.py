"""Linear enlargement by a whole factor, as weighted sums of each pixel and its two neighbours.

A resize's gradient is a scatter: slow on a CPU, and a sort where a GPU has to be deterministic. This has none.
"""

import functools
from typing import Any

import tensorflow as tf
from keras import layers

from cyclegan_runner._internal.services.rewrites.compiling import custom_gradient, fused
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Swap

Places = tuple[float, ...]  # Where each of a pixel's new pixels lies, from −1 (the one before) to 1 (the next).


def by_neighbours(node: Node, compiles: bool = False) -> Swap | None:
    """Swaps a bilinear upsampling, or a doubling followed by a 2 × 2 average. With `compiles`, XLA fuses each way."""
    layer, start, places = node.op, node, None
    if _is_upsampling(layer, "bilinear"):
        places = tuple((new + 0.5) / layer.size[0] - 0.5 for new in range(layer.size[0]))
    elif _averages_with_the_next(layer) and node.source and _is_upsampling(node.source.op, "nearest"):
        start, places = node.source, (0, 0.5) if node.source.op.size == (2, 2) else None
    if not places or None in node.output.shape:
        return None
    return Swap(start, functools.partial(_compiled if compiles else _enlarged, places=places))


def _is_upsampling(layer: Any, interpolation: str) -> bool:
    return (
        type(layer) is layers.UpSampling2D
        and (layer.interpolation, layer.data_format) == (interpolation, "channels_last")
        and layer.size[0] == layer.size[1]
    )


def _averages_with_the_next(layer: Any) -> bool:
    return type(layer) is layers.AveragePooling2D and (
        (layer.pool_size, layer.strides, layer.padding, layer.data_format) == ((2, 2), (1, 1), "same", "channels_last")
    )


def _enlarged(x: tf.Tensor, places: Places) -> tf.Tensor:
    for axis in (2, 1):
        rows = (slice(None),) * axis
        before = tf.concat([x[*rows, :1], x[*rows, :-1]], axis)
        after = tf.concat([x[*rows, 1:], x[*rows, -1:]], axis)
        new = [x + abs(place) * ((after if place > 0 else before) - x) if place else x for place in places]
        x = tf.reshape(tf.stack(new, axis + 1), (*x.shape[:axis], -1, *x.shape[axis + 1 :]))
    return x


def _compiled(x: tf.Tensor, places: Places) -> tf.Tensor:
    @custom_gradient
    def operation(x: tf.Tensor) -> tuple[tf.Tensor, object]:
        return _forward(x, places), lambda dy: _backward(dy, places)

    return operation(x)


_forward = fused(_enlarged)


@fused
def _backward(dy: tf.Tensor, places: Places) -> tf.Tensor:
    batch, height, width, channels = dy.shape
    with tf.GradientTape() as tape:
        tape.watch(x := tf.zeros((batch, height // len(places), width // len(places), channels)))
        y = _enlarged(x, places)
    return tape.gradient(y, x, dy)
