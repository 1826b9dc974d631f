"""The generators that work on a frozen network's feature maps."""

from collections.abc import Callable

import keras
import numpy as np
from keras import layers

from cyclegan_runner._internal.training.frozen_weights import rgb_mixture
from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.models._feature_blocks import conv, feature_inputs, leaky, usual_start
from cyclegan_runner.models._frozen import new_feature_maps
from cyclegan_runner.models._layers import fixed_mix, reflect_pad, zero_pad
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import GeneratorConfig

DECODER, GATE = "projected_decoder", "painter_gate"
CLIPPED_DECODING = "clipped_decoding"  # The last layer of a generator that is only the features, a decoder and a clip.
_GATE_MARGIN = 0.1

Step = Callable[[Tensor], Tensor]


def pretrained(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """Builds a generator that learns to recolour its input and to paint on it. It starts as the identity.

    With `settings.redraws` it starts blank. With `settings.noise` it has a second input, which scales the decoder's
    channels, and so picks one of many results.
    """
    image, feature_maps = keras.Input((None, None, in_channels)), feature_inputs(settings.stages)
    noise = [keras.Input((settings.noise,), name="noise")] if settings.noise else []
    x = _climbed(settings, feature_maps, _doubled_in_place, lambda x: _normalised(_varied(x, *noise)))
    output = layers.Add()([_recolouring(image, x, out_channels, _doubled_in_place), _paint(x, out_channels)])
    if in_channels == out_channels and not settings.redraws:
        output = layers.Add()([image, output])
    decoder = keras.Model([image, *noise, *feature_maps], output, name=DECODER)
    image, *noise = inputs = [keras.Input(each.shape[1:], name=each.name) for each in (image, *noise)]
    # A decoder that redraws learns to draw a frame along its padding. So the frame is moved into a margin, and cut
    # off. Training runs the decoder alone: with a margin there, it would learn to draw the frame further in.
    margin = 2**settings.stages
    seen = reflect_pad(image, margin) if settings.redraws else image
    output = decoder([seen, *noise, *new_feature_maps(seen, settings.stages)])
    output = layers.Cropping2D(margin)(output) if settings.redraws else output
    return keras.Model(inputs if noise else image, _clipped(output, CLIPPED_DECODING), name="pretrained")


def generator(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """Builds the projected generator: the frozen network, a decoder, and a clip to −1…1.

    Height and width must be multiples of 16.
    """
    image = keras.Input((None, None, in_channels))
    x = _decoder(settings, in_channels, out_channels, paints=False)([image, *new_feature_maps(image)])
    return keras.Model(image, _clipped(x, CLIPPED_DECODING), name="projected")


def painter(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """Builds the painter's generator: the projected one, with a decoder that also paints texture, and a gate.

    Where the gate is shut, the output is the input.
    """
    if in_channels != out_channels:
        raise UsageError("painter paints over its input, so dataset.channels must be equal. Or take projected.")
    image = keras.Input((None, None, in_channels))
    feature_maps = new_feature_maps(image, settings.stages)
    painting = _clipped(_decoder(settings, in_channels, out_channels, paints=True)([image, *feature_maps]))
    opening = gate_opening(layers.Activation("sigmoid")(_gate(settings)(feature_maps[1:])), settings)
    change = layers.Multiply()([opening, layers.Subtract()([painting, image])])
    return keras.Model(image, layers.Add()([image, change]), name="painter")


def pretrained_unet(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """Builds a U-Net whose encoder is the frozen network, and whose output is not bounded.

    It knows what things are from the start, so it learns from few photos. Height and width must be multiples of 16.
    """
    image, feature_maps = keras.Input((None, None, in_channels)), feature_inputs(3)
    widths = [settings.filters * factor // 2 for factor in (1, 2, 4, 6, 8)]
    x = None
    for level, feature_map in reversed(list(enumerate(feature_maps, start=1))):
        seen = conv(feature_map, widths[level], 1)
        x = _doubled(conv(_refined(seen if x is None else layers.Add()([x, seen])), widths[level - 1], 1))
    x = conv(leaky(layers.Add()([x, conv(image, widths[0], 3)])), out_channels, 1)
    decoder = keras.Model([image, *feature_maps], layers.Rescaling(0.5)(x), name=DECODER)
    image = keras.Input((None, None, in_channels))
    return keras.Model(image, decoder([image, *new_feature_maps(image)]), name="pretrained_unet")


def gate_opening(sigmoid: Tensor, settings: GeneratorConfig) -> Tensor:
    """Returns how far the gate is open, in 0…1: its sigmoid, stretched and clipped so that it can shut fully.

    A sigmoid alone lets faint paint into every sky.
    """
    if settings.brush == "soft":
        return sigmoid
    return layers.ReLU(max_value=1)(layers.Rescaling(1 + 2 * _GATE_MARGIN, -_GATE_MARGIN)(sigmoid))


def _decoder(settings: GeneratorConfig, in_channels: int, out_channels: int, paints: bool) -> keras.Model:
    """Builds the network from an image and its feature maps to its translation, for `generator` and `painter`."""
    image = keras.Input((None, None, in_channels))
    feature_maps = feature_inputs(settings.stages if paints else 3)
    x = _climbed(settings, feature_maps, _doubled, is_bold=paints and settings.brush == "bold")
    output = _recolouring(image, x, out_channels, _doubled)
    if in_channels == out_channels:
        output = layers.Add()([image, output])
    if paints:
        output = layers.Add()([output, _paint(x, out_channels)])
    return keras.Model([image, *feature_maps], output, name=DECODER)


def _climbed(
    settings: GeneratorConfig,
    feature_maps: list[Tensor],
    doubled: Step,
    prepared: Step = lambda x: x,
    is_bold: bool = False,
) -> Tensor:
    """Decodes the feature maps, from the deepest to the finest, into one at half the image's size.

    `doubled` leads from each size to the next, and `prepared` comes before each size's convolution.
    """
    x = conv(feature_maps[3], (8 if is_bold else 4) * settings.filters, 1)
    if len(feature_maps) > 4:
        x = layers.Add()([x, doubled(conv(feature_maps[4], x.shape[-1], 1))])
    if is_bold:  # Stripes must agree over a whole animal.
        x = layers.Add()([x, conv(_refined(x), x.shape[-1], 3)])
    for feature_map, factor in zip(reversed(feature_maps[:3]), (4, 3, 2), strict=True):
        coarse = _refined(prepared(x))
        x = doubled(conv(coarse, factor * settings.filters, 1))
        if is_bold:
            x = layers.Add()([x, _learnt_detail(coarse, x.shape[-1])])
        x = layers.Add()([x, conv(feature_map, x.shape[-1], 1)])
    return _refined(prepared(x))


def _normalised(x: Tensor) -> Tensor:
    """Brings each pixel's strong features to one strength. It sees no other pixel, so tiles agree."""
    return layers.RMSNormalization(epsilon=0.1)(x)


def _varied(x: Tensor, noise: Tensor | None = None) -> Tensor:
    """Scales each channel by a factor near 1 that follows from the noise. Only the noise's direction counts.

    So no seed is an outlier. And the factors are the same at every place, so tiles and a video's frames agree.
    """
    if noise is None:
        return x
    direction = layers.Rescaling(noise.shape[-1] ** 0.5 / 2)(layers.UnitNormalization()(noise))
    factors = layers.Dense(x.shape[-1], kernel_initializer=usual_start(), bias_initializer="ones")(direction)
    return layers.Multiply()([x, layers.Reshape((1, 1, -1))(factors)])


def _gate(settings: GeneratorConfig) -> keras.Model:
    """Builds the network from the stages' feature maps to each pixel's logit of how much of the painting shows.

    It shares no layer with the decoder, and starts mostly open.
    """
    feature_maps = feature_inputs(settings.stages)[1:]
    x = _refined(conv(feature_maps[-1], settings.filters, 1))
    for feature_map in reversed(feature_maps[:-1]):
        x = _refined(layers.Add()([_doubled(x), conv(feature_map, settings.filters, 1)]))
    logits = layers.Conv2D(1, 1, kernel_initializer="zeros", bias_initializer="ones")(x)
    return keras.Model(feature_maps, layers.UpSampling2D(4, interpolation="bilinear")(logits), name=GATE)


def _learnt_detail(x: Tensor, filters: int) -> Tensor:
    """Upsamples the local contrast with a learnt kernel. Upsampling a flat area too would make a checkerboard."""
    contrast = layers.Subtract()([x, layers.AveragePooling2D(3, 1, padding="same")(x)])
    start = keras.initializers.VarianceScaling(4 / 3, "fan_out", "uniform")
    return layers.Conv2DTranspose(filters, 2, 2, use_bias=False, kernel_initializer=start)(contrast)


def _paint(x: Tensor, channels: int) -> Tensor:
    """Makes new texture: each position of `x` paints 2 × 2 pixels. Smooth upsampling would not learn fine stripes."""
    start = keras.initializers.RandomNormal(stddev=0.01)
    shuffle = layers.Conv2DTranspose(channels, 2, 2, use_bias=False, trainable=False)
    pixels = shuffle(layers.Conv2D(4 * channels, 3, kernel_initializer=start)(zero_pad(x)))
    shuffle.set_weights([np.eye(4 * channels).reshape(2, 2, channels, -1)])
    return pixels


def _recolouring(image: Tensor, x: Tensor, out_channels: int, doubled: Step) -> Tensor:
    """Returns an affine map of each pixel's own colour, predicted from `x` at half the size (Gharbi et al. 2017).

    The fine detail then comes from the input, so the generator cannot fool the frozen network with fine noise.
    """
    in_channels = image.shape[-1]
    colours = np.eye(in_channels) if in_channels <= 3 else rgb_mixture(in_channels)
    terms = colours.shape[1] + 1  # The last is a constant 1.
    maps = doubled(layers.Conv2D(out_channels * terms, 1, kernel_initializer="zeros")(x))
    matrix, offset = np.pad(colours, [(0, 0), (0, 1)]), np.eye(terms)[-1]
    colour_and_one = fixed_mix(image, np.tile(matrix, out_channels), np.tile(offset, out_channels))
    return fixed_mix(layers.Multiply()([maps, colour_and_one]), np.repeat(np.eye(out_channels), terms, axis=0))


def _clipped(x: Tensor, name: str | None = None) -> Tensor:
    return layers.Rescaling(1, -1, name=name)(layers.ReLU(max_value=2)(layers.Rescaling(1, 1)(x)))


def _refined(x: Tensor) -> Tensor:
    return leaky(conv(leaky(x), x.shape[-1], 3))


def _doubled(x: Tensor) -> Tensor:
    return layers.UpSampling2D(interpolation="bilinear")(x)


def _doubled_in_place(x: Tensor) -> Tensor:
    """Doubles the size so that pixel i lands on pixel 2i, where the frozen network's strides took it from.

    `_doubled` puts it half a pixel further, which over four doublings moves what is painted 7.5 pixels off its object.
    """
    return layers.AveragePooling2D(2, 1, padding="same")(layers.UpSampling2D()(x))
