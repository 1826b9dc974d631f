"""A small network that learns domain A's labels, so that a generator can be made to keep what they say."""

import copy
import math

import keras
from keras import layers, ops

from cyclegan_runner._internal.services.dataset.annotations.annotations import BACKGROUND, LABELS
from cyclegan_runner._internal.services.step.update import update
from cyclegan_runner._internal.training.labelling import (
    NAME,
    OPTIMIZER,
    at_cells,
    balanced_mean,
    errors,
    labelling_network,
    of_cells,
    varied,
)
from cyclegan_runner.base.base_model import BaseModel, Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._fields import blurred
from cyclegan_runner.utils.errors import UsageError

_BATCH = 8  # A smaller global batch is filled up with further views of its pictures.
# In updates. To turn light objects dark, a generator has to pass through results that show none, and the loss on the
# labels would stop it halfway. So the loss on contrast leads it across first.
_CONTRAST_UNTIL, _OFF_UNTIL, _FULL_FROM = 600, 300, 800
_CONTRAST_WEIGHT, _LABELS_WEIGHT = 10, 3  # With less, a discriminator has objects erased that are rare in B.
_ENOUGH_CELLS = 4  # A class that has fewer in either domain's picture counts less in the loss on contrast.
_TEXTURE = 2  # The largest factor on the texture of B that is laid over a view.
_LIKELY = math.log(2)  # The cross-entropy up to which the true class is surely the answer.
_SURE, _BALANCING_PACE = (
    0.7,
    10,
)  # Of self-training: the chance from which an answer is a label, and a factor on a rate.


class Labeller:
    """Adds the network to a model, and trains it on A's own pictures before each step."""

    def __init__(self, model: BaseModel) -> None:
        dataset = model.config.dataset
        self._channels = dataset.channels_of("a")
        model.add_group(NAME, OPTIMIZER)
        shape = *dataset.training_patch, self._channels
        self._run = model.add_network(NAME, labelling_network(shape, len(dataset.classes), False), NAME)
        self._views = max(1, _BATCH // (model.config.trainer.batch_size * model.config.trainer.n_gpus))
        self._balance = None
        if dataset.classes[0] != BACKGROUND:  # As with class folders. With masks, self-training does harm.
            self._balance = model.add_network(f"{NAME}_balance", _offsets(len(dataset.classes)), NAME)
        model.first_updates[NAME] = self._own_losses

    def loss(self, batch: Batch, translation: Tensor) -> Tensor:
        """Returns the generator's loss for this translation of `batch["a"]`. Call it inside an update."""
        contrast = ops.where(_updates(batch) < _CONTRAST_UNTIL, self._missing_contrast(batch, translation), 0)
        return _CONTRAST_WEIGHT * contrast + _LABELS_WEIGHT * _ramp(batch) * self._added_doubt(batch, translation)

    def _own_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        views = [_view(batch["a"], labels_in(batch), batch["b"], rng) for _ in range(self._views)]
        images, labels = (ops.concatenate(each) for each in zip(*views, strict=True))
        losses = {NAME: balanced_mean(errors(self._run(images), labels), labels)}
        return losses | ({f"{NAME}_on_b": self._self_training(batch, rng)} if self._balance else {}), None

    def _self_training(self, batch: Batch, rng: Rng) -> Tensor:
        """Returns the loss that teaches the network its own sure answers on B. Or it would hold shapes to A's.

        A learnt offset for each class keeps those answers as varied as A's labels, or all of B would get one class.
        """
        assert self._balance
        b, of_a = self._like_a(batch["b"]), labels_in(batch)
        logits = ops.stop_gradient(ops.mean(self._run(b), axis=(1, 2), keepdims=True))
        logits += self._balance(ops.zeros_like(logits))
        imbalance = ops.mean(ops.sum(errors(logits, of_a[:, :1, :1]), axis=3))
        is_sure = (ops.max(ops.softmax(logits), axis=3, keepdims=True) > _SURE) & _has_one_class(batch)
        answers = ops.where(is_sure, ops.argmax(logits, axis=3, keepdims=True), -1) + ops.zeros_like(of_a)
        images, labels = _view(b, answers, batch["a"], rng)
        return imbalance + _ramp(batch) * balanced_mean(errors(self._run(images), labels), labels)

    def _added_doubt(self, batch: Batch, translation: Tensor) -> Tensor:
        """Returns by how much the labels are harder to tell from the translation than from its input.

        Both get the same random view, in which a faint ghost of an object is lost. And once the answer is right, making
        it surer earns nothing, or the generator would write it into the texture.
        """
        assert update.rng
        rng = update.rng.fork()
        source, labels = _view(batch["a"], labels_in(batch), batch["b"], copy.copy(rng))
        result, _ = _view(self._like_a(translation), labels_in(batch), batch["b"], rng)
        before, after = (errors(self._run(each), labels) for each in (source, result))
        return balanced_mean(ops.relu(after - ops.stop_gradient(ops.maximum(before, _LIKELY))), labels)

    def _missing_contrast(self, batch: Batch, translation: Tensor) -> Tensor:
        """Returns how far each class falls short of standing out as it does in B, where the network finds it."""
        found = ops.stop_gradient(ops.softmax(self._run(self._like_a(batch["b"]))))
        wanted, area_in_b = _contrasts(batch["b"], found)
        reached, area = _contrasts(translation, ops.one_hot(of_cells(labels_in(batch)), found.shape[-1]))
        length = ops.norm(wanted, axis=2)
        missing = ops.relu(length - ops.sum(reached * wanted, axis=2) / (length + 1e-3))
        weights = ops.minimum(ops.minimum(area, area_in_b) / _ENOUGH_CELLS, 1)
        weights = ops.where(_has_one_class(batch)[..., 0, 0], 0, weights)
        return ops.mean(ops.sum(weights * missing, axis=1) / ops.maximum(ops.sum(weights, axis=1), 1))

    def _like_a(self, images: Tensor) -> Tensor:
        if images.shape[-1] == self._channels:
            return images
        return ops.repeat(ops.mean(images, axis=-1, keepdims=True), self._channels, axis=-1)


def _updates(batch: Batch) -> Tensor:
    return ops.convert_to_tensor(batch.get(f"{NAME}_updates", _FULL_FROM), "float32")


def _ramp(batch: Batch) -> Tensor:
    return ops.clip((_updates(batch) - _OFF_UNTIL) / (_FULL_FROM - _OFF_UNTIL), 0, 1)


def _has_one_class(batch: Batch) -> Tensor:
    labels = labels_in(batch)
    return ops.all(ops.equal(labels, labels[:, :1, :1]), axis=(1, 2), keepdims=True)


def _offsets(classes: int) -> keras.Model:
    """Builds a network that turns zeros into one learnt number for each class."""
    zeros = keras.Input((1, 1, classes))
    return keras.Model(zeros, layers.Rescaling(_BALANCING_PACE)(layers.Dense(classes)(zeros)))


def _view(images: Tensor, labels: Tensor, others: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """Returns the pictures jittered, under the others' fine texture, and half of them as negatives, with their labels.

    A network that minded either would hold the generator to A's look, or have it give each class its own texture.
    """
    images, labels = varied(images, labels, rng)
    grey = ops.mean(others, axis=-1, keepdims=True)
    images += rng.uniform((1, 1, 1), -_TEXTURE, _TEXTURE) * (grey - blurred(blurred(grey)))
    return ops.where(rng.uniform((1, 1, 1)) < 0.5, -images, images), labels


def _contrasts(images: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each class's mean colour less its picture's, and its area. `shares` are each cell's of each class."""
    colours = at_cells(images - ops.mean(images, axis=(1, 2), keepdims=True))
    areas = ops.sum(shares, axis=(1, 2))
    return ops.einsum("bhwk,bhwc->bkc", shares, colours) / (areas[..., None] + 1), areas


def labels_in(batch: Batch) -> Tensor:
    if LABELS not in batch:
        raise UsageError(f"a loss needs labels, and the batch has no {LABELS}. Set dataset.annotations.")
    return batch[LABELS]
