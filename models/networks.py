"""The built-in generators and discriminator.

Each network takes and returns (batch, height, width, channels), and is not tied to one height and width. A function of
your own with the same arguments can take its place, as `model.generator.model` or `model.discriminator.model`.
"""

import keras
from keras import layers

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.models._layers import (
    SpectralConv2D,
    blur_down,
    conv,
    initializer,
    instance_norm,
    norm_relu,
    reflect_pad,
    transposed_conv,
    zero_pad,
)
from cyclegan_runner.utils.schema import DiscriminatorConfig, GeneratorConfig

__all__ = ["light", "patchgan", "resnet", "unet"]


def resnet(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """Builds the generator of Zhu et al. (2017).

    Args:
        settings: `model.generator`. It reads `filters`, `blocks`, `dropout`, `upsample`, `downsample` and `init`.
        in_channels: The input's channels.
        out_channels: The output's channels.

    Returns:
        A network from (batch, height, width, in_channels) to (batch, height, width, out_channels), both in −1…1.
        Height and width must be multiples of 4.

    Example:
        generator = resnet(GeneratorConfig(filters=32, blocks=6), 3, 3)
    """
    image = keras.Input((None, None, in_channels))
    x = _resnet_body(settings, image, out_channels, outer_size=7)
    return keras.Model(image, layers.Activation("tanh")(x), name="resnet")


def light(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """Builds a ResNet that starts near the identity and learns only the change, which suits short runs.

    Args:
        settings: `model.generator`. It reads the same keys as `resnet`.
        in_channels: The input's channels.
        out_channels: The output's channels. The input is added to the output only if the two numbers are equal.

    Returns:
        A network with the shapes and range of `resnet`.
    """
    image = keras.Input((None, None, in_channels))
    x = _resnet_body(settings, image, out_channels, outer_size=3)
    if in_channels == out_channels:
        x = layers.Add()([x, layers.Rescaling(1.5)(image)])
    return keras.Model(image, layers.Activation("tanh")(x), name="light")


def unet(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """Builds the U-Net generator of Isola et al. (2017).

    Args:
        settings: `model.generator`. It reads `filters`, `blocks` (the halvings), `dropout`, `upsample` and `init`.
        in_channels: The input's channels.
        out_channels: The output's channels.

    Returns:
        A network from (batch, height, width, in_channels) to (batch, height, width, out_channels), both in −1…1.
        Height and width must be multiples of 2 ** `blocks`.
    """
    x = image = keras.Input((None, None, in_channels))
    widths = [settings.filters * min(2**level, 8) for level in range(settings.blocks)]
    skips = []
    for level, width in enumerate(widths):
        x = conv(settings, zero_pad(layers.LeakyReLU(0.2)(x) if level else x), width, 4, stride=2)
        if 0 < level < len(widths) - 1:
            x = instance_norm(x, affine=True)  # The paper's batch norm, at its batch size of 1.
        skips.append(x)
    for level in reversed(range(len(widths) - 1)):
        x = instance_norm(_double(settings, layers.ReLU()(x), widths[level], size=4), affine=True)
        if settings.dropout and level >= len(widths) - 4:  # The three innermost.
            x = layers.Dropout(0.5)(x)
        x = layers.Concatenate()([skips[level], x])
    x = _double(settings, layers.ReLU()(x), out_channels, size=4)
    return keras.Model(image, layers.Activation("tanh")(x), name="unet")


def patchgan(settings: DiscriminatorConfig, channels: int) -> keras.Model:
    """Builds the PatchGAN discriminator, which scores overlapping patches.

    Args:
        settings: `model.discriminator`. It reads `filters`, `layers`, `spectral_norm`, `downsample` and `init`. With
            `depth_strides` it is 3-D, with a depth axis after the batch's, and reads only `filters` and `init` besides.
        channels: The input's channels.

    Returns:
        A network from (batch, height, width, channels) to unbounded scores of (batch, rows, columns, 1), where high
        means real. There are 30×30 of them at 256 px, with 3 layers.
    """
    if settings.depth_strides:
        return _patchgan_3d(settings, channels)
    kind = SpectralConv2D if settings.spectral_norm else layers.Conv2D
    x = image = keras.Input((None, None, channels))
    for level in range(settings.layers + 1):
        halves, blurs = level < settings.layers, settings.downsample == "blur"
        width, stride = settings.filters * min(2**level, 8), 2 if halves and not blurs else 1
        x = kind(width, 4, stride, kernel_initializer=initializer(settings))(zero_pad(x))
        x = layers.LeakyReLU(0.2)(instance_norm(x) if level and not settings.spectral_norm else x)
        if halves and blurs:
            x = blur_down(x)
    return keras.Model(image, kind(1, 4, kernel_initializer=initializer(settings))(zero_pad(x)), name="patchgan")


def _patchgan_3d(settings: DiscriminatorConfig, channels: int) -> keras.Model:
    """Builds the 3-D PatchGAN. Kernels are 3 wide where they do not halve, so that a thin patch keeps its slices."""
    x = volume = keras.Input((None, None, None, channels))
    for level, stride in enumerate([*((depth, 2, 2) for depth in settings.depth_strides), (1, 1, 1)]):
        width, size = settings.filters * min(2**level, 8), [2 + step for step in stride]
        x = layers.Conv3D(width, size, stride, "same", kernel_initializer=initializer(settings))(x)
        x = layers.LeakyReLU(0.2)(instance_norm(x) if level else x)
    scores = layers.Conv3D(1, 3, padding="same", kernel_initializer=initializer(settings))(x)
    return keras.Model(volume, scores, name="patchgan")


def _resnet_body(settings: GeneratorConfig, x: Tensor, out_channels: int, outer_size: int) -> Tensor:
    width = settings.filters
    x = norm_relu(conv(settings, reflect_pad(x, outer_size // 2), width, outer_size, name="stem"))
    x = _halve(settings, x, 2 * width, name="down1")
    x = _halve(settings, x, 4 * width, name="down2")
    for number in range(1, settings.blocks + 1):
        x = _residual_block(settings, x, name=f"block{number}")
    x = norm_relu(_double(settings, x, 2 * width, size=3))
    x = norm_relu(_double(settings, x, width, size=3))
    return conv(settings, reflect_pad(x, outer_size // 2), out_channels, outer_size)


def _residual_block(settings: GeneratorConfig, x: Tensor, name: str) -> Tensor:
    y = norm_relu(conv(settings, reflect_pad(x), x.shape[-1], 3))
    if settings.dropout:
        y = layers.Dropout(0.5)(y)
    y = instance_norm(conv(settings, reflect_pad(y), x.shape[-1], 3))
    return layers.Add(name=name)([x, y])


def _halve(settings: GeneratorConfig, x: Tensor, filters: int, name: str) -> Tensor:
    if settings.downsample == "blur":
        return blur_down(norm_relu(conv(settings, zero_pad(x), filters, 3, name=name)))
    return norm_relu(conv(settings, zero_pad(x), filters, 3, stride=2, name=name))


def _double(settings: GeneratorConfig, x: Tensor, filters: int, size: int) -> Tensor:
    if settings.upsample == "transpose":
        return transposed_conv(settings, x, filters, size)
    if settings.upsample == "blur":  # CUT's blurred upsampling works out to be bilinear.
        return conv(settings, zero_pad(layers.UpSampling2D(interpolation="bilinear")(x)), filters, 3)
    return conv(settings, reflect_pad(layers.UpSampling2D()(x)), filters, 3)
