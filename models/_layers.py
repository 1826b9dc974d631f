"""The layers that the networks share, and the clip of an output. Generators use only built-in layers.

That lets a saved model open anywhere.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner._internal.services.rewrites.compiling import custom_gradient
from cyclegan_runner._internal.services.rewrites.weights import FollowsUpdates
from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.utils.schema import NetworkConfig

_RANGE_WEIGHT = 5


def initializer(settings: NetworkConfig) -> keras.Initializer:
    """Returns a new initializer. Each layer needs its own, since a reused one would give each the same values."""
    if settings.init == "xavier":
        return keras.initializers.VarianceScaling(0.02**2, "fan_avg", "untruncated_normal")
    return keras.initializers.RandomNormal(stddev=0.02)


def conv(
    settings: NetworkConfig, x: Tensor, filters: int, size: int, stride: int = 1, name: str | None = None
) -> Tensor:
    """Convolves without padding. Keras's `same` is a pixel off from the paper's code when the stride is 2."""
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
    """Halves height and width after a fixed binomial blur (Zhang 2019)."""
    blur = layers.DepthwiseConv2D(3, strides=2, use_bias=False, trainable=False)
    y = blur(reflect_pad(x))
    blur.set_weights([np.tile(np.outer([1, 2, 1], [1, 2, 1])[:, :, None, None] / 16, (1, 1, x.shape[-1], 1))])
    return y


def fixed_mix(x: Tensor, matrix: np.ndarray, offset: np.ndarray | float = 0) -> Tensor:
    """Computes x @ matrix + offset at each pixel, as a layer that is not trained."""
    mix = layers.Conv2D(matrix.shape[1], 1, trainable=False)
    y = mix(x)
    mix.set_weights([matrix[None, None], np.broadcast_to(offset, matrix.shape[1])])
    return y


@custom_gradient
def clipped(x: Tensor) -> Any:
    """Clips to −1…1. For a value outside that range, only a gradient that moves it back in is passed on.

    Without any gradient, a clipped pixel could never return. With every gradient, a white one would grow for ever.

    This bounds an output in training in place of a tanh, which could not pass its input on unchanged.
    """

    def gradient(upstream: Tensor) -> Tensor:
        return ops.where((ops.abs(x) > 1) & (upstream * x < 0), ops.zeros_like(upstream), upstream)

    return ops.clip(x, -1, 1), gradient


def range_loss(unclipped: Tensor) -> Tensor:
    """Penalises values outside −1…1, which the other losses cannot see after the clip, so that they do not drift."""
    return _RANGE_WEIGHT * ops.mean(ops.relu(ops.abs(unclipped) - 1))


class SpectralConv2D(keras.layers.Conv2D, FollowsUpdates):
    """A convolution with spectral normalisation (Miyato et al. 2018).

    It convolves with W / σ(W), where σ is the largest singular value, estimated by power iteration. Keras's own wrapper
    overwrites the kernel during the pass, so no gradient flows through σ, and several devices would each write it.
    """

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.direction = self.add_weight(shape=(self.filters, 1), initializer="random_normal", trainable=False)
        for _ in range(15):
            self.follow_update()

    @property
    def kernel(self) -> Tensor:
        left, right = self._singular_vectors()
        return self._kernel / ops.sum(left * (self._matrix() @ right))

    def follow_update(self) -> None:
        """Takes one step of the power iteration."""
        self.direction.assign(self._singular_vectors()[1])

    def _matrix(self) -> Tensor:
        return ops.reshape(self._kernel, (-1, self.filters))

    def _singular_vectors(self) -> tuple[Tensor, Tensor]:
        matrix = ops.stop_gradient(self._matrix())
        left = ops.normalize(matrix @ self.direction, axis=0, epsilon=1e-12)
        return left, ops.normalize(ops.transpose(matrix) @ left, axis=0, epsilon=1e-12)
