"""Chooses the fast form of each layer on a CPU, by its shape. docs/performance.md has the measurements."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from keras import activations, layers

from cyclegan_runner._internal.services.rewrites import deep, flattened, thin, upsample, winograd
from cyclegan_runner._internal.services.rewrites.patterns import (
    is_instance_norm,
    is_plain_conv,
    negative_slope,
    only_feeds_norm,
    padding_before,
)
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Rule, Swap
from cyclegan_runner._internal.services.rewrites.small_layers import Padding, instance_norm

# For smaller layers, compiling a kernel or transforming its weights costs more time than it saves.
MIN_VALUES = 2**14
MIN_WINOGRAD_CHANNELS, MIN_WINOGRAD_PIXELS = 48, 512
MAX_THIN_CHANNELS = 4
MIN_DEEP_CHANNELS, MAX_DEEP_PIXELS = 256, 256


class _Shared(threading.local):
    """This thread's transformed kernels, by layer and transform. None outside `shared_kernels`."""

    kernels: dict[tuple[int, object], tf.Tensor] | None = None


_shared = _Shared()


@contextlib.contextmanager
def shared_kernels() -> Iterator[None]:
    """Lets all passes through a layer share one transformed kernel in this block. Weights must not change in it."""
    before, _shared.kernels = _shared.kernels, {}
    try:
        yield
    finally:
        _shared.kernels = before


def _norm_rule(node: Node) -> Swap | None:
    slope = negative_slope(node.op)
    norm = node.source if slope is not None else node
    if not (norm and is_instance_norm(norm.op) and _is_large(norm)) or norm.op.weights:
        return None
    return Swap(norm, lambda x: instance_norm(x, norm.op.epsilon, 1 if slope is None else slope))


def _conv_rule(node: Node) -> Swap | None:
    layer = node.op
    if not (isinstance(layer, layers.Conv2D) and is_plain_conv(layer)):
        return None
    start, padding = padding_before(node)
    size, stride = layer.kernel_size[0], layer.strides[0]
    inputs, outputs = node.inputs[0].shape[-1], layer.filters
    doubling = start.source if start.source and _is_nearest_doubling(start.source.op) else None

    def direct(x: tf.Tensor) -> tf.Tensor:
        # Given the widths of a padding, TensorFlow computes gradients without oneDNN, which is mostly slower.
        # But oneDNN is slow for thin inputs, and its gradient of a strided 1×1 kernel can crash the process.
        if size < stride and padding.reflect:
            return tf.nn.conv2d(padding.apply(x), _kernel(layer), stride, Padding(0).sides)
        if (inputs <= MAX_THIN_CHANNELS or size < stride) and not padding.reflect:
            return tf.nn.conv2d(x, _kernel(layer), stride, padding.sides)
        if stride == 1 and size % 2 and padding == Padding(size // 2):
            return tf.nn.conv2d(x, _kernel(layer), 1, "SAME")
        return tf.nn.conv2d(padding.apply(x), _kernel(layer), stride, "VALID")

    def by_winograd(x: tf.Tensor) -> tf.Tensor:
        return winograd.convolve(x, _kernel(layer), _kernel(layer, winograd.transform_kernel), padding, layer.trainable)

    if stride == 1 and doubling and size == 3 and padding == Padding(1, reflect=True):
        start, convolve = doubling, lambda x: upsample.upsample_and_convolve(x, _kernel(layer, upsample.merge_kernel))
    elif size > stride and outputs >= MIN_DEEP_CHANNELS and _pixels(node) <= MAX_DEEP_PIXELS:
        convolve = lambda x: deep.convolve(x, _kernel(layer), stride, padding)  # noqa: E731
    elif size == stride == 1 and None not in node.output.shape:
        convolve = lambda x: _pointwise(padding.apply(x), _kernel(layer))  # noqa: E731
    elif stride > 1 or not _is_large(node):
        convolve = direct
    elif outputs <= MAX_THIN_CHANNELS:
        convolve = lambda x: thin.convolve_to_few(x, _kernel(layer), padding)  # noqa: E731
    elif inputs <= MAX_THIN_CHANNELS:
        convolve = lambda x: thin.convolve_from_few(x, _kernel(layer), padding)  # noqa: E731
    elif size in (3, 4) and min(inputs, outputs) >= MIN_WINOGRAD_CHANNELS and _pixels(node) >= MIN_WINOGRAD_PIXELS:
        convolve = by_winograd
    else:
        convolve = direct
    return Swap(start, _with_bias(convolve, layer, node))


def _transposed_rule(node: Node) -> Swap | None:
    """Joins a transposed convolution with the crop after it, and computes only what the crop keeps."""
    conv = node.source
    if not (type(node.op) is layers.Cropping2D and conv and type(conv.op) is layers.Conv2DTranspose):
        return None
    if not is_plain_conv(conv.op) or conv.op.kernel_size < conv.op.strides or None in node.output.shape:
        return None
    sides = [[0, 0], *map(list, node.op.cropping), [0, 0]]

    def convolve(x: tf.Tensor) -> tf.Tensor:
        return tf.nn.conv2d_transpose(x, _kernel(conv.op), node.output.shape, conv.op.strides, sides)

    return Swap(conv, _with_bias(convolve, conv.op, node))


def _3d_rule(node: Node) -> Swap | None:
    layer = node.op
    if type(layer) not in (layers.Conv3D, layers.Conv3DTranspose) or None in node.output.shape:
        return None
    if (layer.data_format, layer.dilation_rate, layer.activation) != ("channels_last", (1, 1, 1), activations.linear):
        return None
    covers = layer.kernel_size[0] >= layer.strides[0]
    if type(layer) is layers.Conv3D and (layer.padding, layer.groups) == ("same", 1) and covers:
        return Swap(node, _with_bias(lambda x: flattened.convolve(x, _kernel(layer), layer.strides), layer, node))
    if type(layer) is layers.Conv3DTranspose and layer.kernel_size == layer.strides and not layer.output_padding:
        return Swap(node, _with_bias(lambda x: flattened.enlarge(x, _kernel(layer)), layer, node))
    return None


CONV_RULES: list[Rule] = [_conv_rule, _transposed_rule, _3d_rule]
RULES: list[Rule] = [_norm_rule, *CONV_RULES]


def _pointwise(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    product = tf.reshape(x, (-1, x.shape[-1])) @ tf.reshape(kernel, kernel.shape[-2:])
    return tf.reshape(product, (*x.shape[:-1], -1))


def _with_bias(convolve: Callable[[Any], Any], layer: Any, node: Node) -> Callable[[Any], Any]:
    if not layer.use_bias or only_feeds_norm(node):
        return convolve
    return lambda x: tf.nn.bias_add(convolve(x), layer.bias)


def _kernel(layer: Any, transform: Callable[[tf.Tensor], tf.Tensor] | None = None) -> tf.Tensor:
    kernels = {} if _shared.kernels is None else _shared.kernels
    key = (id(layer), transform)
    if key not in kernels:
        kernels[key] = transform(_kernel(layer)) if transform else tf.convert_to_tensor(layer.kernel)
    return kernels[key]


def _is_nearest_doubling(op: Any) -> bool:
    return type(op) is layers.UpSampling2D and (op.size, op.interpolation) == ((2, 2), "nearest")


def _is_large(node: Node) -> bool:
    """Whether the node has enough values to gain from a fast kernel. False if a size is unknown until run time."""
    shapes = (node.inputs[0].shape, node.output.shape)
    return all(len(shape) == 4 and None not in shape for shape in shapes) and max(map(math.prod, shapes)) >= MIN_VALUES


def _pixels(node: Node) -> float:
    return math.inf if None in node.output.shape else math.prod(node.output.shape[:3])
