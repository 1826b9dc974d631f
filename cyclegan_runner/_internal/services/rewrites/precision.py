"""Mixed precision as a rewrite: convolutions and dense layers compute in 16 bits, and all else in float32."""

from typing import Any

import keras
from keras import layers, ops

from cyclegan_runner._internal.services.rewrites.patterns import runs_keras_call
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Rule, Swap


def in_half_precision(dtype: str) -> Rule:
    """Returns the rule that computes convolutions and dense layers in `dtype`, "float16" or "bfloat16"."""

    def rule(node: Node) -> Swap | None:
        layer = node.op
        if not runs_keras_call(
            layer, layers.Conv2D, layers.Conv2DTranspose, layers.Conv3D, layers.Conv3DTranspose, layers.Dense
        ):
            return None

        def compute(x: Any) -> Any:
            y = ops.cast(_product(layer, ops.cast(x, dtype), ops.cast(layer.kernel, dtype)), "float32")
            return layer.activation(y + layer.bias if layer.use_bias else y)

        return Swap(node, compute)

    return rule


def _product(layer: keras.Layer, x: Any, kernel: Any) -> Any:
    if isinstance(layer, layers.Dense):
        return ops.matmul(x, kernel)
    if isinstance(layer, layers.Conv2D | layers.Conv3D):
        return layer.convolution_op(x, kernel)
    return ops.conv_transpose(
        x, kernel, layer.strides, layer.padding, layer.output_padding, layer.data_format, layer.dilation_rate
    )
