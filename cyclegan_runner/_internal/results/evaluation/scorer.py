"""Puts a model's scorers together, for training and for `evaluate`. Ranks share the work, and each gets the result."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from cyclegan_runner._internal.ground.sequences import in_groups, spread_over
from cyclegan_runner._internal.results.evaluation.case_scorer import CaseScorer
from cyclegan_runner._internal.results.evaluation.crop_scorer import CropScorer, Direction, Net
from cyclegan_runner._internal.results.evaluation.held_out import HeldOut
from cyclegan_runner._internal.results.evaluation.sharing import seconds_of, shared
from cyclegan_runner._internal.results.inference.passes import Compiled, wants_xla
from cyclegan_runner._internal.results.inference.saved import Saved, takes_any_size
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

_NO_DATA = (
    "scores need held-out data: at least 2 images in each of valA and valB, or of testA and testB. "
    "Add some, or set evaluation.freq=0."
)


class Scorer(Protocol):
    """What training calls to get a model's scores, by name."""

    @property
    def names(self) -> list[str]:
        """The keys of the scores, known before any is computed."""

    def __call__(self) -> dict[str, float]: ...

    def seconds(self, calls: int) -> float:
        """Estimates how long this many calls take."""


class TranslationScorer:
    """Computes all of a translator's scores: of whole pairs where there are any, and of crops.

    Args:
        config: Its `evaluation` keys decide the scores.
        cluster: The ranks that share the work.
        held_out: The data.
        models: Each direction's network and card, for whole pairs.
        directions: Each direction's networks as they are called on crops.
        maps: The directions whose uncertainty is scored too.
    """

    def __init__(
        self,
        config: Config,
        cluster: Cluster,
        held_out: HeldOut,
        models: Mapping[str, Saved],
        directions: Mapping[str, Direction],
        maps: Iterable[str],
    ) -> None:
        settings, pairs = config.evaluation, held_out.pairs
        if min(map(len, held_out.crops.values()), default=0) < (1 if held_out.paired else 2):
            raise UsageError(_NO_DATA)
        has_cases = pairs and all(map(takes_any_size, models.values()))
        self.cases = CaseScorer(pairs, models, cluster, settings.max_images, maps) if pairs and has_cases else None
        xla = wants_xla(config.trainer.jit)
        self.crops = CropScorer(settings, cluster, held_out.crops, directions, held_out.paired, xla, bool(self.cases))
        self._parts: list[Scorer] = [part for part in (self.crops, self.cases) if part and part.names]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self._parts for name in part.names))

    def __call__(self) -> dict[str, float]:
        return {name: value for part in self._parts for name, value in part().items()}

    def seconds(self, calls: int) -> float:
        return sum(part.seconds(calls) for part in self._parts)

    def in_full(self, direction: str) -> dict[str, Any]:
        """Returns one direction's scores, with a row for each whole pair, as `evaluate` reports them."""
        return (self.cases.table(direction) if self.cases else {}) | self.crops.of_direction(direction)


class ValidationScorer:
    """Scores a model by the means of what its own `validate` returns on held-out data."""

    def __init__(self, config: Config, cluster: Cluster, columns: Columns, validate: Net) -> None:
        if not columns:
            raise UsageError("evaluation.freq is set, but the loader's held_out() has no val or test data.")
        chosen = spread_over(range(min(map(len, columns.values()))), config.evaluation.max_images)
        self._batches = in_groups(chosen, config.trainer.batch_size)
        self._cluster, self._columns = cluster, columns
        self._validate = Compiled(validate, wants_xla(config.trainer.jit))

    @property
    def names(self) -> list[str]:
        return list(self._score(self._batches[0]))

    def __call__(self) -> dict[str, float]:
        results = shared(self._cluster, self._score, self._batches)
        return {name: float(np.concatenate([result[name] for result in results]).mean()) for name in results[0]}

    def seconds(self, calls: int) -> float:
        return calls * seconds_of(self)

    def _score(self, items: list[int]) -> dict[str, np.ndarray]:
        batch = {name: np.stack([column[item] for item in items]) for name, column in self._columns.items()}
        return {name: np.broadcast_to(values, len(items)) for name, values in self._validate(batch).items()}
