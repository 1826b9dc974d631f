"""Chooses which of a loader's held-out images are scored or shown. One that cannot be read is never replaced."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.run_errors import UnreadableError, outage_patience
from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.results.evaluation.training_sample import TrainingSample
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.held_out import Crops, WholePairs, split_of
from cyclegan_runner._internal.services.dataset.truth import pairs_in
from cyclegan_runner.base.base_data_loader import BaseDataLoader, Columns
from cyclegan_runner.utils.errors import some_of
from cyclegan_runner.utils.schema import Config


@dataclass(frozen=True)
class Usable:
    """The held-out images that can be read, and what is wrong with the others."""

    columns: Columns
    problems: list[str]
    """An error message for each file that has been left out."""
    digest: str
    """A digest of the images that are left."""

    @property
    def count(self) -> int:
        """The length of the shortest column."""
        return min(map(len, self.columns.values()), default=0)

    def warn_of_problems(self, purpose: str) -> None:
        if self.problems:
            log.warning("%d bad file(s) are left out of %s: %s.", len(self.problems), purpose, some_of(self.problems))


def usable(columns: Columns, limit: int) -> Usable:
    """Reads at most `limit` items of each column, evenly spread, and keeps those that can be read."""
    digest, problems = hashlib.sha256(), dict[str, None]()
    chosen = {name: spread_over(range(len(column)), limit) for name, column in columns.items()}
    bad: dict[str, set[int]] = {name: set() for name in columns}
    for name, items in chosen.items():
        for item in items:
            try:
                digest.update(np.asarray(columns[name][item]).tobytes())
            except UnreadableError as error:
                problems[str(error)] = None
                bad[name].add(item)
    if len(set(map(len, columns.values()))) == 1:  # The columns may be pairs, or images and their labels.
        bad = dict.fromkeys(columns, set().union(*bad.values()))
    kept = {name: _only(columns[name], [item for item in chosen[name] if item not in bad[name]]) for name in columns}
    return Usable(kept, list(problems), digest.hexdigest()[:16])


def images_to_show(loader: BaseDataLoader, count: int) -> Columns:
    """Picks equally many images of each column: test images, or else validation or training images. May be empty."""
    # Many slices and tiles show next to nothing, so each picture is the most varied of a few.
    choice = 4 if loader.config.dataset.spacing or loader.config.dataset.crops_per_image > 1 else 1
    for split in ("test", "val", "train"):
        columns = loader.held_out(split)
        found = usable(columns, min([count * choice, *map(len, columns.values())]))
        found.warn_of_problems("the sample pictures")
        if found.count:
            groups = np.array_split(range(found.count), min(count, found.count))
            items = [
                max(group.tolist(), key=lambda item: choice > 1 and _variety(found.columns, item)) for group in groups
            ]
            return {name: _only(column, items) for name, column in found.columns.items()}
    return {}


def _variety(columns: Columns, item: int) -> float:
    return math.prod(float(np.std(column[item])) for column in columns.values())


def _only(column: Sequence[np.ndarray], items: list[int]) -> Sequence[np.ndarray]:
    return column.only(items) if isinstance(column, Crops) else _Part(column, items)


class _Part(Sequence[np.ndarray]):
    """Some of a column's items, each read only when it is asked for."""

    def __init__(self, column: Sequence[np.ndarray], items: list[int]) -> None:
        self._column, self._items = column, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, item: Any) -> Any:
        return self._column[self._items[item]]


class HeldOut(NamedTuple):
    """The held-out data that a translator is scored on, and the training data for its baselines."""

    split: str
    crops: Columns
    paired: bool
    """Whether the crops are pairs."""
    pairs: WholePairs | None
    """None if the files are no pairs, or a user's loader reads them in its own way."""
    training: TrainingSample

    @classmethod
    def of(
        cls, split: str, crops: Columns, paired: bool, training: TrainingSample, config: Config, dataset: Dataset
    ) -> "HeldOut":
        """Looks for a truth among the files that the crops are of, even if the run's training data is unpaired."""
        cases = pairs_in(split_of(crops), config.evaluation.truth)
        patience = outage_patience(config.trainer.stall_minutes)
        return cls(split, crops, paired, dataset.whole_pairs(cases, patience) if cases else None, training)
