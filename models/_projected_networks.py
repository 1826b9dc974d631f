"""The generator and the discriminator that work on a frozen network's taps."""

from collections.abc import Callable

import keras
import numpy as np
from keras import layers

from cyclegan_runner._internal.training.frozen_weights import rgb_mixture
from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.models._frozen import TAP_WIDTHS, Features, new_taps
from cyclegan_runner.models._layers import fixed_mix, zero_pad
from cyclegan_runner.models._spectral_norm import SpectralConv2D
from cyclegan_runner.utils.schema import DiscriminatorConfig, GeneratorConfig

DECODER, HEADS = "projected_decoder", "projected_heads"


def generator(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """The frozen network, a decoder, and a clip to −1…1. Height and width are multiples of 16."""
    image = keras.Input((None, None, in_channels))
    x = _decoder(settings, in_channels, out_channels)([image, *new_taps(image)])
    clipped = layers.Rescaling(1, -1)(layers.ReLU(max_value=2)(layers.Rescaling(1, 1)(x)))
    return keras.Model(image, clipped, name="projected")


def heads(settings: DiscriminatorConfig, channels: int) -> keras.Model:
    """A small discriminator for each tap, and one for the pixels if the images have over three channels."""
    inputs = [keras.Input((None, None, width)) for width in (*TAP_WIDTHS, *([channels] if channels > 3 else []))]
    scores = []
    for x in inputs:
        x = _conv(_leaky(_conv(x, settings.filters, 1, SpectralConv2D)), 2 * settings.filters, 3, SpectralConv2D, 2)
        scores.append(_conv(_leaky(x), 1, 1, SpectralConv2D))
    return keras.Model(inputs, scores, name=HEADS)


class Judge:
    """Images → each head's scores."""

    def __init__(
        self, model: keras.Model, run: Callable[[list[Tensor]], Tensor], features: Features, shown: int
    ) -> None:
        """`run` calls `model`, the heads. The frozen network gets the last `shown` channels: a pair's output."""
        self.model, self._run, self._features, self._shown = model, run, features, shown

    def __call__(self, images: Tensor) -> Tensor:
        taps = self._features(images if images.shape[-1] == self._shown else images[..., -self._shown :])
        return self._run([*taps, images][: len(self.model.inputs)])


def _decoder(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """(image, its taps) → its translation. It climbs from the deepest tap to the finest, with no norm layers."""
    image = keras.Input((None, None, in_channels))
    taps = [keras.Input((None, None, width)) for width in TAP_WIDTHS]
    x = _conv(taps[-1], 4 * settings.filters, 1)
    for tap, factor in zip(reversed(taps[:-1]), (4, 3, 2), strict=True):
        x = _doubled(_conv(_refined(x), factor * settings.filters, 1))
        x = layers.Add()([x, _conv(tap, x.shape[-1], 1)])
    return keras.Model([image, *taps], _recoloured(image, _refined(x), out_channels), name=DECODER)


def _recoloured(image: Tensor, x: Tensor, out_channels: int) -> Tensor:
    """Gives each pixel an affine map of its own colour, predicted from `x` at half the size (Gharbi et al. 2017).

    The fine detail then comes from the input, so the generator cannot fool the frozen network with fine noise.
    """
    in_channels = image.shape[-1]
    colours = np.eye(in_channels) if in_channels <= 3 else rgb_mixture(in_channels)
    terms = colours.shape[1] + 1  # The last is a constant 1.
    maps = _doubled(layers.Conv2D(out_channels * terms, 1, kernel_initializer="zeros")(x))
    matrix, offset = np.pad(colours, [(0, 0), (0, 1)]), np.eye(terms)[-1]
    colour_and_one = fixed_mix(image, np.tile(matrix, out_channels), np.tile(offset, out_channels))
    change = fixed_mix(layers.Multiply()([maps, colour_and_one]), np.repeat(np.eye(out_channels), terms, axis=0))
    return layers.Add()([image, change]) if in_channels == out_channels else change


def _refined(x: Tensor) -> Tensor:
    return _leaky(_conv(_leaky(x), x.shape[-1], 3))


def _conv(x: Tensor, filters: int, size: int, kind: type[layers.Conv2D] = layers.Conv2D, stride: int = 1) -> Tensor:
    start = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    return kind(filters, size, stride, kernel_initializer=start)(zero_pad(x) if size > 1 else x)


def _leaky(x: Tensor) -> Tensor:
    return layers.LeakyReLU(0.2)(x)


def _doubled(x: Tensor) -> Tensor:
    return layers.UpSampling2D(interpolation="bilinear")(x)
