"""A U-Net without norm layers, in 2-D or 3-D. Norms would discard the absolute values that a measurement has."""

from typing import Any

import keras
import numpy as np
from keras import layers

from cyclegan_runner._internal.services.rewrites.rewrite import all_layers
from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.utils.schema import GeneratorConfig

__all__ = ["plain_unet"]

_LAST = "plain_unet_output"
_OUTPUT_SCALE = 0.25  # Soft tissue spans a twentieth of CT's range, so an update should move the output little.


def plain_unet(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """Builds a U-Net without norm layers, whose output is not bounded.

    Args:
        settings: `model.generator`. It reads `filters`, `blocks` (the halvings) and `depth_strides`.
        in_channels: The input's channels.
        out_channels: The output's channels.

    Returns:
        A network from (batch, height, width, in_channels) to (batch, height, width, out_channels). Height and width
        must be multiples of 2 ** `blocks`. With `depth_strides` it is 3-D: a depth axis follows the batch's, and must
        be a multiple of the strides' product.
    """
    depths = settings.depth_strides
    strides = [(depths[level], 2, 2) if depths else (2, 2) for level in range(settings.blocks)]
    # A kernel looks across slices only from the level on at which those are about as thin as pixels are wide.
    flat_levels = [*depths, 2].index(2)
    kernels = [(1 if level < flat_levels else 3, 3, 3) if depths else (3, 3) for level in range(settings.blocks + 1)]
    widths = [settings.filters * min(2**level, 6) for level in range(settings.blocks + 1)]

    image = keras.Input((*[None] * len(kernels[0]), in_channels))
    x, skips = _leaky(_conv(image, widths[0], kernels[0])), []
    for level, stride in enumerate(strides, start=1):
        skips.append(x)
        x = _leaky(_conv(x, widths[level], stride, stride))
        x = _leaky(_conv(x, widths[level], kernels[level]))
    x = _leaky(_conv(x, widths[-1], kernels[-1]))
    for level, stride in reversed(list(enumerate(strides))):
        enlarge = (layers.Conv3DTranspose if depths else layers.Conv2DTranspose)(widths[level], stride, stride)
        x = _leaky(layers.Add()([enlarge(x), skips[level]]))
        x = _leaky(_conv(x, widths[level], kernels[level]))
    return keras.Model(image, layers.Rescaling(_OUTPUT_SCALE)(_conv(x, out_channels, 1, name=_LAST)), name="plain_unet")


def start_at(network: keras.Model, values: np.ndarray, exactly: bool = False) -> None:
    """Sets a new network's output to about these values, one for each channel. It then need not learn their level."""
    for layer in all_layers([network]):
        if layer.name == _LAST:
            layer.bias.assign(np.resize(values, layer.bias.shape) / _OUTPUT_SCALE)  # In 2.5-D, for each slice.
            layer.kernel.assign(layer.kernel * (not exactly))


def _conv(x: Tensor, filters: int, size: Any, stride: Any = 1, name: str | None = None) -> Tensor:
    kind = layers.Conv3D if len(x.shape) == 5 else layers.Conv2D
    start = keras.initializers.VarianceScaling(1, "fan_in", "uniform")
    return kind(filters, size, stride, "same", kernel_initializer=start, name=name)(x)


def _leaky(x: Tensor) -> Tensor:
    return layers.LeakyReLU(0.1)(x)
