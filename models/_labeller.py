"""A small network that learns domain A's labels, so that a generator can be made to keep what they say."""

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner._internal.services.annotations.annotations import LABELS
from cyclegan_runner.base.base_model import BaseModel, Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._feature_blocks import leaky
from cyclegan_runner.models._layers import zero_pad
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import OptimizerConfig

NAME = "labeller"
CELL = 4  # The network gives a class to every fourth pixel of every fourth row.
OPTIMIZER = OptimizerConfig(optimizer="conv_muon", lr=0.001, beta1=0.9, beta2=0.99)
_WIDTHS = 16, 32, 48, 64
_LEAST_ZOOM, _MOST_ZOOM, _SHIFT = 0.6, 1.2, 0.1  # Of `varied`. The shift is a share of the side.
_CONTRAST, _BRIGHTNESS, _TINT, _NOISE = 0.5, 0.3, 0.3, 0.15


class Labeller:
    """Adds the network to a model, and trains it on A's own pictures before each step."""

    def __init__(self, model: BaseModel) -> None:
        dataset = model.config.dataset
        model.add_group(NAME, OPTIMIZER)
        network = labelling_network((*dataset.training_patch, dataset.channels_of("a")), len(dataset.classes))
        self._run = model.add_network(NAME, network, NAME)
        self._channels = dataset.channels_of("a")
        model.first_updates[NAME] = self._own_losses

    def _own_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        images, labels = varied(batch["a"], labels_in(batch), rng)
        return {NAME: balanced_mean(errors(self._run(images), labels), labels)}, None

    def loss(self, batch: Batch, translation: Tensor) -> Tensor:
        """Returns by how much the labels are harder to tell from the translation than from its input.

        That they are easier earns nothing, or the generator would learn to write them into the picture.
        """
        labels = labels_in(batch)
        if translation.shape[-1] != self._channels:
            translation = ops.repeat(ops.mean(translation, axis=-1, keepdims=True), self._channels, axis=-1)
        before, after = (errors(self._run(each), labels) for each in (batch["a"], translation))
        return balanced_mean(ops.relu(after - ops.stop_gradient(before)), labels)


def labels_in(batch: Batch) -> Tensor:
    if LABELS not in batch:
        raise UsageError(f"a loss needs labels, and the batch has no {LABELS}. Set dataset.annotations.")
    return batch[LABELS]


def labelling_network(shape: tuple[int, ...], classes: int) -> keras.Model:
    """Builds the network from an image to each cell's logits.

    Every cell also sees a summary of the whole image, so it serves for classes, boxes and masks alike.
    """
    image = x = keras.Input(shape)
    levels = []
    for level, width in enumerate(_WIDTHS):
        x = _conv(x, width, stride=2)
        levels.append(x := _conv(x, width) if level in (1, 2) else x)
    summary = leaky(layers.Dense(x.shape[-1])(layers.GlobalAveragePooling2D(keepdims=True)(x)))
    x = layers.Add()([x, summary])
    for finer in (levels[2], levels[1]):
        x = layers.UpSampling2D()(layers.Conv2D(finer.shape[-1], 1)(x))
        x = layers.Cropping2D([(0, x.shape[axis] - finer.shape[axis]) for axis in (1, 2)])(x)
        x = _conv(layers.Add()([x, finer]), finer.shape[-1])
    return keras.Model(image, layers.Conv2D(classes, 1, kernel_initializer="zeros")(x), name=NAME)


def _conv(x: Tensor, filters: int, stride: int = 1) -> Tensor:
    x = leaky(layers.Conv2D(filters, 3, stride, kernel_initializer="he_normal")(zero_pad(x)))
    return layers.RMSNormalization(epsilon=0.1)(x)  # Without it, the higher rate of a large batch is unstable.


def of_cells(labels: Tensor) -> Tensor:
    return labels[:, ::CELL, ::CELL, 0]


def errors(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns each cell's cross-entropy for its true class, as (batch, rows, columns, classes). The rest is 0."""
    return -ops.one_hot(of_cells(labels), logits.shape[-1]) * ops.log_softmax(logits)


def balanced_mean(by_class: Tensor, labels: Tensor) -> Tensor:
    """Averages the `errors`. A class counts by the root of its area in an image, so small objects matter."""
    areas = ops.sum(ops.one_hot(of_cells(labels), by_class.shape[-1]), axis=(1, 2))
    totals = ops.sum(ops.sum(by_class, axis=(1, 2)) / ops.sqrt(ops.maximum(areas, 1)), axis=1)
    return ops.mean(totals / ops.maximum(ops.sum(ops.sqrt(areas), axis=1), 1))


def varied(images: Tensor, labels: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """Applies a plain jitter of size, place, contrast, brightness, colour and noise. The labels move along."""
    channels = images.shape[-1]
    chances = rng.uniform((1, 1, 7 + channels), -1, 1)
    zoom, aspect, *shifts, contrast, brightness, noise = ops.unstack(chances[..., :7, None], axis=-2)
    zoom = _LEAST_ZOOM + (_MOST_ZOOM - _LEAST_ZOOM) * (zoom + 1) / 2
    moved = ops.cast(labels, "float32")
    for side, stretch, shift, product in zip(
        images.shape[1:3], (1, 1 + aspect / 4), shifts, ("bih,bhwc->biwc", "bjw,biwc->bijc"), strict=True
    ):
        steps, middle = np.arange(side, dtype="float32"), (side - 1) / 2
        places = ops.clip(
            (steps[:, None] - middle) / (zoom * stretch)[:, 0] + middle + _SHIFT * side * shift[:, 0], 0, side - 1
        )
        images = ops.einsum(product, ops.relu(1 - ops.abs(places - steps)), images)
        moved = ops.einsum(product, ops.cast(ops.equal(ops.round(places), steps), "float32"), moved)
    images = images * (1 + _CONTRAST * contrast) + _BRIGHTNESS * brightness + _TINT * chances[..., 7:]
    images = images + _NOISE * ops.relu(noise) * rng.uniform(images.shape[1:], -2, 2)
    return ops.clip(images, -1, 1), ops.cast(ops.round(moved), "int32")
