"""Mixed precision as a rewrite: inner convolutions and dense layers compute in 16 bits, and all else in float32."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers, ops

from cyclegan_runner._internal.services.rewrites.patterns import runs_keras_call
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Rule, Swap


def in_half_precision(dtype: str) -> Rule:
    """Returns the rule that computes convolutions and dense layers in `dtype`, "float16" or "bfloat16".

    The first and the last on an image stay in float32, since 16 bits would round the pixels themselves.
    """

    def rule(node: Node) -> Swap | None:
        layer = node.op
        if not _is_product(node) or _touches_pixels(node):
            return None

        def compute(x: Any) -> Any:
            y = ops.cast(_product(layer, ops.cast(x, dtype), ops.cast(layer.kernel, dtype)), "float32")
            return layer.activation(y + layer.bias if layer.use_bias else y)

        return Swap(node, compute)

    return rule


def _is_product(node: Node) -> bool:
    kinds = (layers.Conv2D, layers.Conv2DTranspose, layers.Conv3D, layers.Conv3DTranspose, layers.Dense)
    return runs_keras_call(node.op, *kinds)


def _touches_pixels(node: Node) -> bool:
    is_inner = _meets_product(node, lambda each: each.makers) and _meets_product(node, lambda each: each.readers)
    return len(node.output.shape) >= 4 and not is_inner


def _meets_product(node: Node, neighbours: Callable[[Node], Sequence[Node | None]]) -> bool:
    """Whether a convolution or dense layer lies anywhere beyond this node, in the direction of `neighbours`."""
    reached = [node]
    for each in reached:  # The list grows as it is walked.
        new = [other for other in neighbours(each) if other and other not in reached]
        if any(map(_is_product, new)):
            return True
        reached += new
    return False


def _product(layer: keras.Layer, x: Any, kernel: Any) -> Any:
    if isinstance(layer, layers.Dense):
        return ops.matmul(x, kernel)
    if isinstance(layer, layers.Conv2D | layers.Conv3D):
        return layer.convolution_op(x, kernel)
    return ops.conv_transpose(
        x, kernel, layer.strides, layer.padding, layer.output_padding, layer.data_format, layer.dilation_rate
    )
