"""The pieces that the networks share. All are built-in layers, so saved models open anywhere."""

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.utils.schema import NetworkConfig


def initializer(settings: NetworkConfig) -> keras.Initializer:
    """A new initializer. Each layer needs its own, since a reused one would give each layer the same values."""
    if settings.init == "xavier":
        return keras.initializers.VarianceScaling(0.02**2, "fan_avg", "untruncated_normal")
    return keras.initializers.RandomNormal(stddev=0.02)


def conv(
    settings: NetworkConfig, x: Tensor, filters: int, size: int, stride: int = 1, name: str | None = None
) -> Tensor:
    """A convolution without padding. Keras's `same` is a pixel off from the paper's code when the stride is 2."""
    return layers.Conv2D(filters, size, stride, kernel_initializer=initializer(settings), name=name)(x)


def transposed_conv(settings: NetworkConfig, x: Tensor, filters: int, size: int) -> Tensor:
    """Doubles height and width, aligned as PyTorch's is with padding 1."""
    x = layers.Conv2DTranspose(filters, size, 2, kernel_initializer=initializer(settings))(x)
    return layers.Cropping2D(((1, size - 3), (1, size - 3)))(x)


def zero_pad(x: Tensor) -> Tensor:
    return layers.ZeroPadding2D(1)(x)


def reflect_pad(x: Tensor, width: int = 1) -> Tensor:
    return ops.pad(x, [[0, 0], [width, width], [width, width], [0, 0]], mode="reflect")


def instance_norm(x: Tensor, affine: bool = False) -> Tensor:
    return layers.GroupNormalization(groups=-1, epsilon=1e-5, center=affine, scale=affine)(x)


def norm_relu(x: Tensor) -> Tensor:
    return layers.ReLU()(instance_norm(x))


def blur_down(x: Tensor) -> Tensor:
    """Halves height and width behind a fixed binomial filter (Zhang 2019)."""
    blur = layers.DepthwiseConv2D(3, strides=2, use_bias=False, trainable=False)
    y = blur(reflect_pad(x))
    blur.set_weights([np.tile(np.outer([1, 2, 1], [1, 2, 1])[:, :, None, None] / 16, (1, 1, x.shape[-1], 1))])
    return y


def fixed_mix(x: Tensor, matrix: np.ndarray, offset: np.ndarray | float = 0) -> Tensor:
    """x @ matrix + offset at each pixel, as a layer that is not trained."""
    mix = layers.Conv2D(matrix.shape[1], 1, trainable=False)
    y = mix(x)
    mix.set_weights([matrix[None, None], np.broadcast_to(offset, matrix.shape[1])])
    return y
