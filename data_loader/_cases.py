"""Held-out pairs as whole cases, in their files' own values, for scores and figures."""

from dataclasses import dataclass, replace

import numpy as np

from cyclegan_runner._internal.services.pictures.grid import Grid
from cyclegan_runner._internal.services.pictures.reader import Readable
from cyclegan_runner._internal.services.pictures.regridded import on_own_grid
from cyclegan_runner.data_loader._pairs import Pairs


@dataclass(frozen=True)
class Case:
    """Its arrays are (planes, rows, columns, channels), on the grid that input and truth share."""

    name: str
    grid: Grid
    given: np.ndarray
    truth: np.ndarray
    region: np.ndarray
    """(planes, rows, columns): where scores count."""
    source: Readable
    """The input as `translate` reads it, which may reach further than the truth does."""
    shared: tuple[slice, ...] = ()
    """The part of the source's planes that the arrays hold."""

    @property
    def is_volume(self) -> bool:
        return self.grid.shape == self.truth.shape[:3]


class Cases:
    """A case is a volume, a stack or a photo; or one frame of a video, or one window of a scene."""

    def __init__(self, pairs: Pairs, regions: str | None, patience: float = 0, has_inputs: bool = True) -> None:
        """Without `regions`, scans count inside the body. Unless `has_inputs`, A holds results, which have no say."""
        self._pairs, self._patience, self._has_inputs = pairs.for_scores(regions), patience, has_inputs
        self._items: list[tuple[int, str]] = []
        stems = pairs.stems()
        for items in pairs.by_file():
            file, _ = pairs.locate(items[0])
            name = stems[file].rstrip("/")
            is_one = len(items) == 1 or pairs.is_stack(file)
            self._items += [(items[0], name)] if is_one else [(n, f"{name} #{n - items[0] + 1}") for n in items]

    def __len__(self) -> int:
        return len(self._items)

    def is_volume(self, number: int) -> bool:
        """It reads no pixels."""
        file, _ = self._pairs.locate(self._items[number][0])
        if not self._pairs.is_stack(file):
            return False
        reader = self._pairs.files["a"].reader(file)
        return reader.grid.shape[:-2] == (reader.plane_count,)

    def read(self, number: int, direction: str = "a2b") -> Case:
        """Raises an UnreadableError for a bad file."""
        item, name = self._items[number]
        return self._pairs.patiently(item, lambda: self._read(item, name, *direction.split("2")), self._patience)

    def _read(self, item: int, name: str, source: str, target: str) -> Case:
        planes = list(self._pairs.read_whole(item))
        given, truth = (np.stack([plane[domain].values for plane in planes]) for domain in (source, target))
        region = np.stack([self._pairs.regions.of_scores(plane, self._has_inputs) for plane in planes])
        first = planes[0][source]
        if not self._pairs.is_stack(self._pairs.locate(item)[0]):
            return Case(name, first.grid, given, truth, region, first)
        case = Case(name, first.reader.grid, given, truth, region, first.reader)
        if source == "b" or (whole := on_own_grid(first.reader)) is first.reader:
            return case
        return replace(case, source=whole, shared=whole.grid.region_of(case.grid).slices)
