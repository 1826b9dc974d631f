"""Mixed precision as a rewrite: inner convolutions and dense layers compute in 16 bits, and all else in float32.

The layers between them gain nothing from 16 bits. On a GPU, XLA fuses them with the casts. On a CPU, TensorFlow's own
take five times as long in bfloat16, which is more than the two casts.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops

from cyclegan_runner._internal.services.rewrites.patterns import runs_keras_call
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Rule, Swap
from cyclegan_runner._internal.services.rewrites.shared import Transform, cast, kernel_of

_FEATURE_CHANNELS = 64


def in_half_precision(dtype: str) -> Rule:
    """Returns the rule that computes convolutions and dense layers in `dtype`, "float16" or "bfloat16".

    Those that read or write an image stay in float32, since 16 bits would round the pixels themselves.
    """

    def rule(node: Node) -> Swap | None:
        layer = node.op
        if not may_be_halved(node):
            return None
        return Swap(node, in_type(dtype, lambda x: _product(layer, x, kernel_of(layer, dtype=x.dtype)), layer))

    return rule


def may_be_halved(node: Node) -> bool:
    return _is_product(node) and not _touches_pixels(node)


def in_type(dtype: str, product: Transform, layer: Any, adds_bias: bool = True) -> Transform:
    """Returns the layer's function, from float32 to float32, with its `product` and its bias in `dtype`."""

    def compute(x: Any) -> Any:
        y = product(cast(x, dtype))
        if layer.use_bias and adds_bias:
            is_first = getattr(layer, "data_format", None) == "channels_first"
            y = tf.nn.bias_add(y, cast(layer.bias.value, dtype), "NCHW" if is_first else None)
        return layer.activation(tf.cast(y, tf.float32))

    return compute


def _is_product(node: Node) -> bool:
    kinds = (layers.Conv2D, layers.Conv2DTranspose, layers.Conv3D, layers.Conv3DTranspose, layers.Dense)
    return runs_keras_call(node.op, *kinds)


def _touches_pixels(node: Node) -> bool:
    is_inner = _meets_product(node, lambda each: each.makers) and _meets_product(node, lambda each: each.readers)
    return len(node.output.shape) >= 4 and not is_inner and not _finds_frozen_features(node.op)


def _finds_frozen_features(layer: Any) -> bool:
    """Whether it is a wide, frozen filter, as in a pretrained network. A frozen mix of channels passes pixels on."""
    return not layer.trainable and max(getattr(layer, "kernel_size", [1])) >= 3 and layer.filters >= _FEATURE_CHANNELS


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
