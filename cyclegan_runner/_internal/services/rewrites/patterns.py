"""Recognises layers in a network's graph."""

from typing import Any

import keras
import tensorflow as tf
from keras import activations, layers

from cyclegan_runner._internal.services.rewrites.rewrite import Node, as_functional, trace
from cyclegan_runner._internal.services.rewrites.small_layers import Padding

_PER_SAMPLE_LAYERS = (
    *(layers.Conv2D, layers.Conv2DTranspose, layers.DepthwiseConv2D, layers.SeparableConv2D, layers.Dense),
    *(layers.GroupNormalization, layers.Activation, layers.ReLU, layers.LeakyReLU, layers.PReLU, layers.Rescaling),
    *(layers.ZeroPadding2D, layers.Cropping2D, layers.UpSampling2D, layers.AveragePooling2D, layers.MaxPooling2D),
    *(layers.Add, layers.Multiply, layers.Concatenate, layers.Conv3D, layers.Conv3DTranspose, layers.Identity),
    *(layers.Subtract, layers.Reshape, layers.GlobalAveragePooling2D),
)


def is_instance_norm(op: Any) -> bool:
    return type(op) is layers.GroupNormalization and op.axis == -1 and op.groups in (-1, op.input_spec.axes.get(-1))


def runs_keras_call(op: Any, *kinds: type[layers.Layer]) -> bool:
    """Whether the op is of one of these kinds. False for a subclass that overrides `call`."""
    return isinstance(op, kinds) and type(op).call in [kind.call for kind in kinds]


def is_plain_conv(op: Any) -> bool:
    """Whether this is a square, unpadded convolution with no activation. A subclass may change its kernel only."""
    return (
        runs_keras_call(op, layers.Conv2D, layers.Conv2DTranspose)
        and getattr(type(op), "convolution_op", layers.Conv2D.convolution_op) is layers.Conv2D.convolution_op
        and (op.padding, op.data_format, op.dilation_rate) == ("valid", "channels_last", (1, 1))
        and (getattr(op, "groups", 1), getattr(op, "output_padding", None)) == (1, None)
        and op.activation is activations.linear
        and len(set(op.kernel_size)) == len(set(op.strides)) == 1
    )


def negative_slope(op: Any) -> float | None:
    """Returns the slope below zero of a ReLU or a leaky ReLU, and None for any other op."""
    is_relu = type(op) is layers.ReLU and op.max_value is None and not op.threshold
    return float(op.negative_slope) if is_relu or type(op) is layers.LeakyReLU else None


def padding_before(node: Node) -> tuple[Node, Padding]:
    """Returns the node that pads this one's input, and its padding. If there is none: this node, and no padding."""
    pad = node.source
    if pad and type(pad.op) is layers.ZeroPadding2D and pad.op.data_format == "channels_last":
        sides, reflect = [[0, 0], *map(list, pad.op.padding), [0, 0]], False
    elif pad and type(pad.op).__name__ == "Pad" and pad.op.mode == "reflect":
        sides, reflect = [list(side) for side in pad.op.pad_width], True
    else:
        return node, Padding()
    padding = Padding(int(sides[1][0]), reflect)
    return (pad, padding) if sides == padding.sides else (node, Padding())


def only_feeds_norm(node: Node) -> bool:
    """Whether only instance norms read this node's output. A bias on it then has no effect."""
    return all(reader and is_instance_norm(reader.op) for reader in node.readers)


def is_per_sample(node: Node) -> bool:
    """Whether the node is known to compute each sample from that sample alone, with no randomness and no state.

    An unknown layer might mix the samples of a batch, as batch norm does.
    """
    if type(node.op).__name__ == "Pad":
        return isinstance(node.op.pad_width, list | tuple) and not any(node.op.pad_width[0])
    if type(node.op).__name__ in ("Stack", "Unstack", "Split"):
        return bool(node.op.axis > 0)
    if runs_keras_call(node.op, layers.RMSNormalization, layers.UnitNormalization):
        return 0 not in keras.tree.flatten(node.op.axis)
    is_frozen_norm = runs_keras_call(node.op, layers.BatchNormalization) and not node.op.trainable
    return (is_frozen_norm or runs_keras_call(node.op, *_PER_SAMPLE_LAYERS)) and getattr(node.op, "axis", -1) != 0


def takes_any_batch(model: keras.Model, training: bool) -> bool:
    """Whether a sample's result is known not to depend on the batch that it comes in."""
    model = as_functional(model)
    if not isinstance(model, keras.Function) or any(each.shape[0] is not None for each in model.inputs):
        return False
    with tf.init_scope():
        _, nodes = trace(model, tuple((each.shape, each.dtype) for each in model.inputs))
    return all(is_per_sample(node) or (not training and _acts_only_in_training(node)) for node in nodes)


def _acts_only_in_training(node: Node) -> bool:
    kinds = (layers.Dropout, layers.SpatialDropout2D, layers.BatchNormalization)
    return runs_keras_call(node.op, *kinds) and not node.arguments[1].get("training")
