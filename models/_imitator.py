"""The network that makes pictures of B look like A's, and its discriminator. Neither can move or add a structure."""

import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._fields import blurred, smooth_field
from cyclegan_runner.models._layers import SpectralConv2D

_CELL = 8  # In pixels. The shading has one value for each square of this side, and so cannot draw anything finer.
_CHANCES = 2  # How many random numbers the shading gets for each cell, and for the whole picture.
_MOST_MIXED = 4  # With more channels, the curve has no products of different ones.
_NOISE_SHAPES = 5
_NOISIER = 1.3  # A's finest detail may be so many times B's, and still be no noise.
_LEAST_VARIANCE, _LEAST_NOISE = 1e-3, 0.005
# How far one update moves these parts, beside the noise.
_CURVE_PACE, _SHADING_PACE, _BLUR_PACE = 2, 0.3, 0.5


def mixture(inputs: int, outputs: int) -> np.ndarray:
    """Returns the matrix that keeps each channel or, if their numbers differ, puts their mean into each."""
    return np.eye(inputs, dtype="float32") if inputs == outputs else np.full((inputs, outputs), 1 / inputs, "float32")


def moments(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each channel's mean and standard deviation. A constant channel gets a small deviation."""
    pixels = images.reshape(-1, images.shape[-1]).astype(np.float64)
    deviation = pixels.std(axis=0)
    return pixels.mean(axis=0), np.maximum(deviation, 0.01 * deviation.max() + 1e-6)


class Domain(keras.Layer):
    """What a domain's values are like. It turns them into standard scores, and those into uncorrelated ones."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean, self.deviation = (self.add_weight((channels,), each, trainable=False) for each in ("zeros", "ones"))
        self.whitening, self.colouring = (self.add_weight((channels,) * 2, "identity", trainable=False) for _ in "ab")
        self.built = True

    def measure(self, images: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """Takes the `typical` images' mean and deviation. Returns how strong each standardised channel's noise is."""
        mean, deviation = moments(typical)
        standard = (images - mean) / deviation
        pixels = standard.reshape(-1, len(mean))
        variances, axes = np.linalg.eigh(pixels.T @ pixels / len(pixels))
        roots = np.sqrt(variances.clip(0) + _LEAST_VARIANCE)
        self.set_weights([mean, deviation, axes / roots @ axes.T, axes * roots @ axes.T])
        finest = np.diff(np.diff(standard, axis=-2), axis=-3).reshape(-1, len(mean)) / 2
        return np.asarray(np.quantile(np.abs(finest), 0.6, axis=0) / 0.84)  # That quantile of a normal distribution.

    def standard(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


class Imitator(keras.Model):
    """Gives a picture of B what another scanner, lab or light would: a blur, a curve, smooth shading, and noise.

    Its output is in A's standard scores. The curve is a polynomial, so that it treats a rare value as it does the
    common ones beside it. It works on uncorrelated channels, in which colours are learnt sooner. The shading is the
    same in all channels: with a colour, it would turn rare colours into common ones.
    """

    def __init__(self, channels_a: int, channels_b: int, inverts: bool, keeps_levels: bool) -> None:
        super().__init__()
        self.level_pace = float(not keeps_levels)  # At 0 the curve and the shading do nothing.
        self.a, self.b = Domain(channels_a), Domain(channels_b)
        self.start = mixture(channels_b, channels_a) * (-1 if inverts else 1)
        pairs = itertools.combinations_with_replacement(range(channels_b), 2)
        products = np.array([(i, j) for i, j in pairs if i == j or channels_b <= _MOST_MIXED])
        self.factors = [np.eye(channels_b, dtype="float32")[:, column] for column in products.T]
        self.blur = self.add_weight((2, channels_a), "zeros")
        self.curve = self.add_weight((1 + 2 * channels_b + len(products), 2 * channels_a), "zeros")
        self.noise_shape = self.add_weight((_NOISE_SHAPES * channels_a, channels_a), "identity")
        self.noise_level = self.add_weight((channels_a,), "zeros", trainable=False)
        self.shading = _shading_network(channels_b + 2 * _CHANCES, 2)
        self.built = True

    def measure(self, a: np.ndarray, b: np.ndarray, like_a: np.ndarray) -> None:
        """Starts at A's noise, and at the means and deviations of `like_a`."""
        of_a, of_b = self.a.measure(a, like_a), self.b.measure(b, b) @ np.abs(self.start)
        self.noise_level.assign(np.sqrt(np.maximum(of_a**2 - (_NOISIER * of_b) ** 2, _LEAST_NOISE**2)))

    def imitation(self, b: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
        """Returns the imitation of a batch of B, and the shading in it."""
        standard = self.b.standard(b)
        white, x = mixed(standard, self.b.whitening), mixed(standard, self.start)
        once = blurred(x)
        x += _BLUR_PACE * (self.blur[0] * (once - x) + self.blur[1] * (blurred(once) - x))
        change, loudness = ops.split(_CURVE_PACE * mixed(self._terms(white), self.curve), 2, axis=-1)
        offset, gain = ops.split(self.level_pace * _SHADING_PACE * self._shading(white, rng), 2, axis=-1)
        shading = offset + gain * ops.tanh(mixed(standard, self.start))
        noise = self.noise_level * ops.exp(_bounded(loudness)) * self._noise(x.shape[1:], rng)
        return x + self.level_pace * mixed(change, self.a.colouring) + shading + noise, shading

    def _terms(self, white: Tensor) -> Tensor:
        """Returns the polynomial's terms. All but the linear ones are bounded, so that bright spots stay in scale."""
        bounded = _bounded(white)
        products = mixed(bounded, self.factors[0]) * mixed(bounded, self.factors[1])
        terms = ops.ones_like(white[..., :1]), white, 0.7 * products, 0.3 * bounded * ops.square(bounded)
        return ops.concatenate(terms, axis=-1)

    def _shading(self, white: Tensor, rng: Rng) -> Tensor:
        sides = white.shape[-3:-1]
        cells = [math.ceil(side / _CELL) for side in sides]
        flat = ops.mean(white, axis=1) if len(white.shape) == 5 else white
        coarse = ops.average_pool(flat, _CELL, padding="same")
        local, whole = ops.split(rng.normal((*cells, 2 * _CHANCES)), 2, axis=-1)
        chances = local, ops.broadcast_to(whole[:, :1, :1], local.shape)
        return smooth_field(self.shading(ops.concatenate([coarse, *chances], axis=-1)), white.shape)

    def _noise(self, shape: tuple[int, ...], rng: Rng) -> Tensor:
        """Returns a learnt blend of white noise and smoothed copies of it, of about unit variance."""
        white = rng.normal(shape)
        across, down = blurred(white, (-2,)), blurred(white, (-3,))
        both = blurred(across, (-3,))
        shapes = ops.concatenate([white, across, down, both, blurred(blurred(both))], axis=-1)
        return mixed(shapes, self.noise_shape)


def mixed(images: Tensor, matrix: Any) -> Tensor:
    """Multiplies each pixel's channels by a matrix."""
    if matrix.shape[0] == 1:  # A product of matrices is slow for this.
        return images * matrix[0]
    return ops.reshape(ops.matmul(ops.reshape(images, (-1, matrix.shape[0])), matrix), (*images.shape[:-1], -1))


def local_discriminator(channels: int) -> keras.Model:
    """Builds a network that scores each 4 × 4 pixels, and each 28 × 28. It takes values and their fine detail.

    It sees too little to know what a picture shows. So it asks whether values can occur in A, more than how often.
    """
    image = keras.Input((None, None, 2 * channels))
    x = layers.AveragePooling2D(2)(_leaky_conv(_leaky_conv(image, 2, 2), 1))
    near, far = _leaky_conv(x, 1), _leaky_conv(_leaky_conv(layers.ZeroPadding2D(1)(x), 3, 2), 3)
    return keras.Model(image, [SpectralConv2D(1, 1)(each) for each in (near, far)], name="local")


def _leaky_conv(x: Tensor, size: int, stride: int = 1) -> Tensor:
    return layers.LeakyReLU(0.2)(SpectralConv2D(32, size, stride)(x))


def _shading_network(inputs: int, outputs: int) -> keras.Model:
    x = cells = keras.Input((None, None, inputs))
    for _ in range(2):
        x = layers.LeakyReLU(0.1)(layers.Conv2D(24, 3, padding="same")(x))
    return keras.Model(cells, layers.Conv2D(outputs, 1, kernel_initializer="zeros")(x))


def _bounded(x: Tensor) -> Tensor:
    return 2 * ops.tanh(x / 2)
