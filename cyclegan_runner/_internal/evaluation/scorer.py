"""Scores a model on held-out data. Ranks share the work, and each gets the whole result."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.cluster.cluster import Cluster
from cyclegan_runner._internal.evaluation.dinov2 import Features
from cyclegan_runner._internal.evaluation.dinov2_weights import find_weights
from cyclegan_runner._internal.evaluation.distances import (
    cosine_similarity,
    frechet_distance,
    kid,
    mean_error,
    paired_scores,
)
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config, EvaluationConfig

T = TypeVar("T")
Net = Callable[[Any], Any]

_NO_DATA = (
    "scores need held-out data: at least 2 images in each of testA and testB. Add some, or set evaluation.freq=0."
)


class Scorer(Protocol):
    @property
    def names(self) -> list[str]:
        """The keys of the scores, known before any is computed."""

    def __call__(self) -> dict[str, float]: ...


@dataclass(frozen=True)
class Direction:
    there: Net
    back: Net | None = None


class TranslationScorer:
    """Scores are named `<direction>/<score>`."""

    def __init__(
        self,
        settings: EvaluationConfig,
        cluster: Cluster,
        columns: Columns,
        directions: Mapping[str, Direction],
        paired: bool,
        metrics: Mapping[str, Callable[[np.ndarray, np.ndarray], float]],
    ) -> None:
        if not columns or min(map(len, columns.values())) < 2:
            raise UsageError(_NO_DATA)
        self._cluster, self._columns, self._paired, self._metrics = cluster, columns, paired, metrics
        self._items = {domain: _spread(len(column), settings.max_images) for domain, column in columns.items()}
        self._features = Features(find_weights(settings.features))
        self._directions = {
            name: Direction(_compiled(nets.there), nets.back and _compiled(nets.back))
            for name, nets in directions.items()
        }

    @property
    def names(self) -> list[str]:
        always = ["kid_dinov2", "fd_dinov2", "baseline_kid_dinov2", "baseline_fd_dinov2", "content"]
        return [
            f"{direction}/{name}"
            for direction, nets in self._directions.items()
            for name in (
                *always,
                *["cycle_l1"] * bool(nets.back),
                *["l1", "psnr", "ssim"] * self._paired,
                *self._metrics,
            )
        ]

    def __call__(self) -> dict[str, float]:
        return {f"{name}/{key}": value for name in self._directions for key, value in self._score(name).items()}

    @functools.cached_property
    def _real(self) -> dict[str, np.ndarray]:
        def features(domain: str, item: int) -> np.ndarray:
            return self._features(self._columns[domain][item])

        return {d: np.stack(_shared(self._cluster, functools.partial(features, d), self._items[d])) for d in "ab"}

    def _score(self, direction: str) -> dict[str, float]:
        source, target = direction.split("2")
        nets = self._directions[direction]

        def translate(item: int) -> tuple[np.ndarray, dict[str, float]]:
            image = self._columns[source][item]
            fake = nets.there(image)
            scores = {"cycle_l1": mean_error(nets.back(fake), image)} if nets.back else {}
            scores |= paired_scores(fake, self._columns[target][item]) if self._paired else {}
            return self._features(fake), scores | {name: float(fn(image, fake)) for name, fn in self._metrics.items()}

        features, per_image = zip(*_shared(self._cluster, translate, self._items[source]), strict=True)
        fakes, inputs, targets = np.stack(features), self._real[source], self._real[target]
        return {
            "kid_dinov2": kid(fakes, targets),
            "fd_dinov2": frechet_distance(fakes, targets),
            "baseline_kid_dinov2": kid(inputs, targets),
            "baseline_fd_dinov2": frechet_distance(inputs, targets),
            "content": cosine_similarity(inputs, fakes),
            **{name: float(np.mean([scores[name] for scores in per_image])) for name in per_image[0]},
        }


class ValidationScorer:
    """The means of what a model's own `validate` returns."""

    def __init__(self, config: Config, cluster: Cluster, columns: Columns, validate: Net) -> None:
        if not columns:
            raise UsageError("evaluation.freq is set, but the loader's held_out() has no val or test data.")
        items, size = _spread(min(map(len, columns.values())), config.evaluation.max_images), config.trainer.batch_size
        self._batches = [items[first : first + size] for first in range(0, len(items), size)]
        self._cluster, self._columns = cluster, columns
        self._validate = tf.function(validate, autograph=False)

    @property
    def names(self) -> list[str]:
        return list(self._score(self._batches[0]))

    def __call__(self) -> dict[str, float]:
        results = _shared(self._cluster, self._score, self._batches)
        return {name: float(np.concatenate([result[name] for result in results]).mean()) for name in results[0]}

    def _score(self, items: list[int]) -> dict[str, np.ndarray]:
        batch = {name: np.stack([column[item] for item in items]) for name, column in self._columns.items()}
        return {name: np.broadcast_to(values, len(items)) for name, values in self._validate(batch).items()}


def _compiled(network: Net) -> Net:
    """Compiles a network for one image at a time, so that a score never depends on how the work was split."""
    function = tf.function(network, autograph=False)
    return lambda image: np.asarray(function(image[None])[0])


def _spread(count: int, limit: int) -> list[int]:
    """The indices of at most `limit` items, evenly spread."""
    return [index * count // min(count, limit) for index in range(min(count, limit))]


def _shared(cluster: Cluster, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Maps a function over the items, with each rank doing its share. All ranks get all results."""
    shares = cluster.gather([function(item) for item in items[cluster.rank :: cluster.size]])
    return [shares[index % cluster.size][index // cluster.size] for index in range(len(items))]
