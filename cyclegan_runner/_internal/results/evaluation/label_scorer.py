"""Says whether translating a labelled set helps: a small network learns from it, and is tested on B's own labels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.results.evaluation.case_rows import Row
from cyclegan_runner._internal.results.evaluation.labelled_crops import LabelledCrops
from cyclegan_runner._internal.services.rewrites.optimizers import ConvMuon
from cyclegan_runner._internal.training.labelling import (
    OPTIMIZER,
    balanced_mean,
    errors,
    labelling_network,
    of_cells,
    varied,
)
from cyclegan_runner.base.rng import Rng

STEPS, _SEEDS, _RESAMPLINGS = 600, 3, 200
_BATCH_PIXELS, _SMALLEST_BATCH, _LARGEST_BATCH = 2**15, 4, 16
_RATE = 2 * OPTIMIZER.lr  # It falls to 0.


class LabelScores(NamedTuple):
    """The score of the network that has learnt from the translations, beside its baselines'."""

    row: Row
    reaches: dict[str, float]
    """Half the 95 % interval of its difference from each baseline."""


def label_scores(
    a: LabelledCrops, b: LabelledCrops, translate: Callable[[list[np.ndarray]], Sequence[np.ndarray]]
) -> LabelScores:
    """Trains on A as it is, with a plain jitter, and translated, each with a few seeds. All are tested on B."""
    translations = np.stack([translate([image])[0] for image in a.images])
    originals = _with_channels(a.images, b.images.shape[-1])
    trials = {"input": (originals, False), "jitter": (originals, True), "model": (translations, False)}
    student, runs = _Student(b.images.shape[1:], len(a.classes)), [(name, n) for name in trials for n in range(_SEEDS)]
    log.info("Training a small network %d times, to see whether the translations help it.", len(runs))
    counts: dict[str, list[np.ndarray]] = {name: [] for name in trials}
    for name, seed in with_progress(runs, len(runs), "Training"):
        student.learn(trials[name][0], a.labels, trials[name][1], seed)
        counts[name].append(_counts(student.logits(b.images), b))
    score, measure = ("label_accuracy", _accuracy) if b.are_of_whole_pictures else ("label_miou", _mean_iou)
    by_seed = {name: [measure(each.sum(axis=0)) for each in found] for name, found in counts.items()}
    means = {name: {score: float(np.mean(values))} for name, values in by_seed.items()}
    reaches = {name: _reach(counts["model"], counts[name], measure) for name in ("input", "jitter")}
    return LabelScores(means.pop("model") | {"labelled_images": len(b.images), "baselines": means}, reaches)


class _Student:
    """One network, which starts anew for each trial."""

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        self._starts = []
        for seed in range(_SEEDS):
            keras.utils.set_random_seed(seed)
            self._network = labelling_network(shape, classes)
            self._starts.append(self._network.get_weights())
        self._optimizer = ConvMuon(_RATE, OPTIMIZER.beta1, OPTIMIZER.beta2 or 0)
        self._optimizer.build(self._network.trainable_variables)
        self._batch = int(np.clip(_BATCH_PIXELS // math.prod(shape[:2]), _SMALLEST_BATCH, _LARGEST_BATCH))
        self._step = tf.function(self._take_step, autograph=False)
        self._run = tf.function(self._network, autograph=False)

    def learn(self, images: np.ndarray, labels: np.ndarray, jitters: bool, seed: int) -> None:
        self._network.set_weights(self._starts[seed])
        self._optimizer.set_weights([np.zeros(each.shape, each.dtype) for each in self._optimizer.variables])
        rng = np.random.default_rng(seed)
        for step, chosen in enumerate(rng.integers(len(images), size=(STEPS, self._batch))):
            keys, rate = rng.integers(2**31, size=(self._batch, 2), dtype=np.int32), _RATE * (1 - step / STEPS)
            self._step(images[chosen], labels[chosen], keys, np.array(rate, np.float32), jitters)

    def logits(self, images: np.ndarray) -> Sequence[np.ndarray]:
        return [self._run(image[None])[0].numpy() for image in images]

    def _take_step(self, images: tf.Tensor, labels: tf.Tensor, keys: tf.Tensor, rate: tf.Tensor, jitters: bool) -> None:
        images, labels = varied(images, labels, Rng(keys)) if jitters else (images, labels)
        with tf.GradientTape() as tape:
            loss = balanced_mean(errors(self._network(images), labels), labels)
        self._optimizer.learning_rate.assign(rate)
        self._optimizer.apply(tape.gradient(loss, self._network.trainable_variables))


def _with_channels(images: np.ndarray, channels: int) -> np.ndarray:
    return images if images.shape[-1] == channels else images.mean(axis=-1, keepdims=True).repeat(channels, axis=-1)


def _counts(logits: Sequence[np.ndarray], truth: LabelledCrops) -> np.ndarray:
    """Returns (images, 3, classes): how often each class is rightly found, is found, and is true."""
    rows = []
    for own, labels in zip(logits, of_cells(truth.labels), strict=True):
        if truth.are_of_whole_pictures:
            own, labels = own.mean(axis=(0, 1), keepdims=True), labels[:1, :1]
        found, true = own.argmax(axis=2)[labels >= 0], labels[labels >= 0]
        rows.append([np.bincount(each, minlength=own.shape[2]) for each in (true[found == true], found, true)])
    return np.array(rows)


def _accuracy(counts: np.ndarray) -> float:
    return float(100 * counts[0].sum() / counts[2].sum())


def _mean_iou(counts: np.ndarray) -> float:
    right, found, true = counts[:, counts[2] > 0]
    return float(100 * np.mean(right / (found + true - right)))


def _reach(one: list[np.ndarray], other: list[np.ndarray], measure: Callable[[np.ndarray], float]) -> float:
    """Joins two doubts about a difference: which test images were drawn, by resampling those, and which seeds."""
    size, pairs = len(one[0]), list(zip(one, other, strict=True))

    def differences(weights: np.ndarray) -> list[float]:
        return [measure(np.tensordot(weights, x, 1)) - measure(np.tensordot(weights, y, 1)) for x, y in pairs]

    resampled = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _RESAMPLINGS)
    of_images = 1.96 * np.std([np.mean(differences(weights)) for weights in resampled])
    by_seed = [[measure(each.sum(axis=0)) for each in side] for side in (one, other)]
    of_seeds = special.stdtrit(2 * _SEEDS - 2, 0.975) * math.sqrt(np.var(by_seed, axis=1, ddof=1).sum() / _SEEDS)
    return math.hypot(of_images, of_seeds) if size > 1 else math.inf
