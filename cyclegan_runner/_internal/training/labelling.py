"""A small network that labels pictures, with its loss and its jitter. The label loss and the label score share them."""

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.utils.schema import OptimizerConfig

NAME = "labeller"
OPTIMIZER = OptimizerConfig(optimizer="conv_muon", lr=0.002, beta1=0.9, beta2=0.99)
_CELL = 4  # The network gives a class to every fourth pixel of every fourth row.
_WIDTHS = 16, 32, 48, 64
_LEAST_ZOOM, _MOST_ZOOM, _SLANT, _SHIFT = 0.6, 1.2, 0.25, 0.1  # Of `varied`. The shift is a share of the side.
_CONTRAST, _BRIGHTNESS, _TINT, _NOISE = 0.5, 0.3, 0.3, 0.3


def labelling_network(shape: tuple[int, ...], classes: int, sees_faint_things: bool = True) -> keras.Model:
    """Builds the network from an image to each cell's logits.

    Every cell also sees a summary of the whole image, so it serves for classes, boxes and masks alike.
    With `sees_faint_things`, it brings each image to one contrast first.
    """
    image = keras.Input(shape)
    x = layers.Subtract()([image, layers.GlobalAveragePooling2D(keepdims=True)(image)])  # It learns shapes sooner so.
    standardise = layers.GroupNormalization(1, epsilon=0.003, center=False, scale=False)
    x = standardise(x) if sees_faint_things else layers.Rescaling(3)(x)
    levels = []
    for level, width in enumerate(_WIDTHS):
        x = _conv(x, width, stride=2)
        levels.append(x := _conv(x, width) if level in (1, 2) else x)
    summary = layers.LeakyReLU(0.2)(layers.Dense(x.shape[-1])(layers.GlobalAveragePooling2D(keepdims=True)(x)))
    x = layers.Add()([x, summary])
    for finer in (levels[2], levels[1]):
        x = layers.UpSampling2D()(layers.Conv2D(finer.shape[-1], 1)(x))
        x = layers.Cropping2D([(0, x.shape[axis] - finer.shape[axis]) for axis in (1, 2)])(x)
        x = _conv(layers.Add()([x, finer]), finer.shape[-1])
    return keras.Model(image, layers.Conv2D(classes, 1, kernel_initializer="zeros")(x), name=NAME)


def _conv(x: Tensor, filters: int, stride: int = 1) -> Tensor:
    x = layers.LeakyReLU(0.2)(
        layers.Conv2D(filters, 3, stride, kernel_initializer="he_normal")(layers.ZeroPadding2D(1)(x))
    )
    return layers.RMSNormalization(epsilon=0.1)(x)  # Without it, the higher rate of a large batch is unstable.


def at_cells(images: Tensor) -> Tensor:
    return images[:, ::_CELL, ::_CELL]


def of_cells(labels: Tensor) -> Tensor:
    return at_cells(labels)[..., 0]


def errors(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns each cell's cross-entropy for its true class, as (batch, rows, columns, classes). The rest is 0."""
    return -ops.one_hot(of_cells(labels), logits.shape[-1]) * ops.log_softmax(logits)


def balanced_mean(by_class: Tensor, labels: Tensor) -> Tensor:
    """Averages the `errors`. A class counts by the root of its area in an image, so small objects matter."""
    areas = ops.sum(ops.one_hot(of_cells(labels), by_class.shape[-1]), axis=(1, 2))
    totals = ops.sum(ops.sum(by_class, axis=(1, 2)) / ops.sqrt(ops.maximum(areas, 1)), axis=1)
    return ops.mean(totals / ops.maximum(ops.sum(ops.sqrt(areas), axis=1), 1))


def varied(images: Tensor, labels: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """Applies a plain jitter of size, slant, place, contrast, brightness, colour and noise. The labels move along."""
    _, *sides, channels = images.shape
    chances = rng.uniform((1, 1, 10 + channels), -1, 1)
    zoom, contrast, brightness, noise, shift, slant, tint = ops.split(chances, [1, 2, 3, 4, 6, 10], axis=3)
    middle = (np.array(sides, "float32") - 1) / 2
    grid = np.moveaxis(np.indices(sides, "float32"), 0, -1) - middle
    slanted = grid + _SLANT * (grid[..., :1] * slant[..., :2] + grid[..., 1:] * slant[..., 2:])
    zoom = _LEAST_ZOOM + (_MOST_ZOOM - _LEAST_ZOOM) * (zoom + 1) / 2
    places = slanted / zoom + middle * (1 + 2 * _SHIFT * shift)
    corners = (ops.floor(places) + np.array(step, "float32") for step in ((0, 0), (0, 1), (1, 0), (1, 1)))
    images = sum(_at(images, each) * ops.prod(1 - ops.abs(places - each), axis=3, keepdims=True) for each in corners)
    images = images * (1 + _CONTRAST * contrast) + _BRIGHTNESS * brightness + _TINT * tint
    images += _NOISE * ops.relu(noise) * rng.uniform((*sides, channels), -1, 1)
    return ops.clip(images, -1, 1), _at(labels, ops.round(places))


def _at(images: Tensor, places: Tensor) -> Tensor:
    """Returns the pixels at these rows and columns. Beyond an image, its edge goes on."""
    count, rows, columns, channels = images.shape
    row, column = (
        ops.clip(ops.cast(places[..., axis], "int32"), 0, side - 1) for axis, side in enumerate((rows, columns))
    )
    numbers = (np.arange(count, dtype="int32")[:, None, None] * rows + row) * columns + column
    return ops.take(ops.reshape(images, (-1, channels)), numbers, axis=0)
