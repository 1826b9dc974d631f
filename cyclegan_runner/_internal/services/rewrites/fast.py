"""Chooses the fast form of each layer on a CPU, by its shape. docs/performance.md has the measurements."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras import activations, layers

from cyclegan_runner._internal.services.rewrites import deep, enlarging, flattened, thin, upsample, winograd
from cyclegan_runner._internal.services.rewrites.patterns import (
    is_instance_norm,
    is_plain_conv,
    negative_slope,
    only_feeds_norm,
    padding_before,
    runs_keras_call,
)
from cyclegan_runner._internal.services.rewrites.precision import in_type, may_be_halved
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Rule, Swap
from cyclegan_runner._internal.services.rewrites.shared import Transform, kernel_of
from cyclegan_runner._internal.services.rewrites.small_layers import Padding, instance_norm, rms_norm

# For smaller layers, compiling a kernel or transforming its weights costs more time than it saves.
MIN_VALUES = 2**14
MIN_WINOGRAD_CHANNELS, MIN_WINOGRAD_PIXELS = 48, 512
MIN_CHANNELS_TO_BEAT_HALF = 256  # Winograd needs float32, so it has to save more to beat a plain product in 16 bits.
MAX_THIN_CHANNELS = 4
MIN_DEEP_CHANNELS, MAX_DEEP_PIXELS = 256, 256


def rules(half: str | None = None) -> list[Rule]:
    """Returns the rules for a CPU. With `half`, products are computed in that type where that is faster."""
    return [_norm_rule, *conv_rules(half), _enlarging_rule, _rms_rule]


def conv_rules(half: str | None = None) -> list[Rule]:
    def typed(rule: Callable[[Node, str], Swap | None]) -> Rule:
        return lambda node: rule(node, half if half and may_be_halved(node) else "float32")

    return [typed(_conv_rule), _transposed_rule, typed(_3d_rule)]


def _norm_rule(node: Node) -> Swap | None:
    slope = negative_slope(node.op)
    norm = node.source if slope is not None else node
    if not (norm and is_instance_norm(norm.op) and _is_large(norm)) or norm.op.weights:
        return None
    return Swap(norm, lambda x: instance_norm(x, norm.op.epsilon, 1 if slope is None else slope))


def _rms_rule(node: Node) -> Swap | None:
    layer = node.op
    if not (runs_keras_call(layer, layers.RMSNormalization) and layer.axis in (-1, [-1], (-1,)) and _is_large(node)):
        return None
    return Swap(node, lambda x: rms_norm(x, tf.convert_to_tensor(layer.scale), layer.epsilon))


def _enlarging_rule(node: Node) -> Swap | None:
    swap = enlarging.by_neighbours(node, compiles=True)
    return swap if swap and _is_large(node) else None


def _conv_rule(node: Node, dtype: str) -> Swap | None:
    layer = node.op
    if not (isinstance(layer, layers.Conv2D) and is_plain_conv(layer)):
        return None
    start, padding = padding_before(node)
    size, stride = layer.kernel_size[0], layer.strides[0]
    inputs, outputs = node.inputs[0].shape[-1], layer.filters
    doubling = start.source if start.source and _is_nearest_doubling(start.source.op) else None
    suits_winograd = size in (3, 4) and _pixels(node) >= MIN_WINOGRAD_PIXELS
    fewest_channels = MIN_WINOGRAD_CHANNELS if dtype == "float32" else MIN_CHANNELS_TO_BEAT_HALF

    def kernel(x: tf.Tensor, transform: Transform | None = None) -> tf.Tensor:
        return kernel_of(layer, transform, x.dtype)

    def direct(x: tf.Tensor) -> tf.Tensor:
        # Given the widths of a padding, TensorFlow computes gradients without oneDNN, which is mostly slower.
        # But oneDNN is slow for thin inputs, and its gradient of a strided 1×1 kernel can crash the process.
        if size < stride and padding.reflect:
            return tf.nn.conv2d(padding.apply(x), kernel(x), stride, Padding(0).sides)
        if (inputs <= MAX_THIN_CHANNELS or size < stride) and not padding.reflect:
            return tf.nn.conv2d(x, kernel(x), stride, padding.sides)
        if stride == 1 and size % 2 and padding == Padding(size // 2):
            return tf.nn.conv2d(x, kernel(x), 1, "SAME")
        return tf.nn.conv2d(padding.apply(x), kernel(x), stride, "VALID")

    def by_winograd(x: tf.Tensor) -> tf.Tensor:
        return winograd.convolve(x, kernel(x), kernel(x, winograd.transform_kernel), padding, layer.trainable)

    convolve: Transform = direct
    if stride == 1 and doubling and size == 3 and padding == Padding(1, reflect=True):
        start, convolve = doubling, lambda x: upsample.upsample_and_convolve(x, kernel(x, upsample.merge_kernel))
    elif size > stride and outputs >= MIN_DEEP_CHANNELS and _pixels(node) <= MAX_DEEP_PIXELS:
        convolve = lambda x: deep.convolve(x, kernel(x), stride, padding)  # noqa: E731
    elif size == stride == 1 and None not in node.output.shape:
        dtype, convolve = "float32", lambda x: _pointwise(padding.apply(x), kernel(x))  # Casts would cost more.
    elif stride == 2 and inputs <= MAX_THIN_CHANNELS < size and _is_large(node) and _has_even_sides(node):
        convolve = lambda x: thin.convolve_in_blocks(padding.apply(x), kernel(x, thin.kernel_for_blocks))  # noqa: E731
    elif stride > 1 or not _is_large(node):  # Of direct convolutions, only oneDNN's are fast in 16 bits.
        dtype = "float32" if size < stride or inputs <= MAX_THIN_CHANNELS else dtype
    elif outputs <= MAX_THIN_CHANNELS:
        dtype, convolve = "float32", lambda x: thin.convolve_to_few(x, kernel(x), padding)
    elif inputs <= MAX_THIN_CHANNELS:
        dtype, convolve = "float32", lambda x: thin.convolve_from_few(x, kernel(x), padding)
    elif suits_winograd and min(inputs, outputs) >= fewest_channels:
        dtype, convolve = "float32", by_winograd
    return Swap(start, _with_bias(dtype, convolve, layer, node))


def _transposed_rule(node: Node) -> Swap | None:
    """Joins a transposed convolution with the crop after it, and computes only what the crop keeps."""
    conv = node.source
    if not (type(node.op) is layers.Cropping2D and conv and type(conv.op) is layers.Conv2DTranspose):
        return None
    if not is_plain_conv(conv.op) or conv.op.kernel_size < conv.op.strides or None in node.output.shape:
        return None
    sides = [[0, 0], *map(list, node.op.cropping), [0, 0]]

    def convolve(x: tf.Tensor) -> tf.Tensor:
        return tf.nn.conv2d_transpose(x, kernel_of(conv.op), node.output.shape, conv.op.strides, sides)

    return Swap(conv, _with_bias("float32", convolve, conv.op, node))


def _3d_rule(node: Node, dtype: str) -> Swap | None:
    layer = node.op
    if type(layer) not in (layers.Conv3D, layers.Conv3DTranspose) or None in node.output.shape:
        return None
    if (layer.data_format, layer.dilation_rate, layer.activation) != ("channels_last", (1, 1, 1), activations.linear):
        return None
    covers = layer.kernel_size[0] >= layer.strides[0]
    if type(layer) is layers.Conv3D and (layer.padding, layer.groups) == ("same", 1) and covers:
        convolve = lambda x: flattened.convolve(x, kernel_of(layer, dtype=dtype), layer.strides)  # noqa: E731
    elif type(layer) is layers.Conv3DTranspose and layer.kernel_size == layer.strides and not layer.output_padding:
        convolve = lambda x: flattened.enlarge(x, kernel_of(layer, dtype=dtype))  # noqa: E731
    else:
        return None
    return Swap(node, _with_bias(dtype, convolve, layer, node))


def _pointwise(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    product = tf.reshape(x, (-1, x.shape[-1])) @ tf.reshape(kernel, kernel.shape[-2:])
    return tf.reshape(product, (*x.shape[:-1], -1))


def _with_bias(dtype: str, convolve: Transform, layer: Any, node: Node) -> Transform:
    return in_type(dtype, convolve, layer, adds_bias=not only_feeds_norm(node))


def _has_even_sides(node: Node) -> bool:
    return not any(side % 2 for side in node.inputs[0].shape[1:3])


def _is_nearest_doubling(op: Any) -> bool:
    return type(op) is layers.UpSampling2D and (op.size, op.interpolation) == ((2, 2), "nearest")


def _is_large(node: Node) -> bool:
    """Whether the node has enough values to gain from a fast kernel. False if a size is unknown until run time."""
    shapes = (node.inputs[0].shape, node.output.shape)
    return all(len(shape) == 4 and None not in shape for shape in shapes) and max(map(math.prod, shapes)) >= MIN_VALUES


def _pixels(node: Node) -> float:
    return math.inf if None in node.output.shape else math.prod(node.output.shape[:3])
