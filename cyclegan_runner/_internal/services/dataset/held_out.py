"""Reads held-out cases for scores and figures: as crops in −1…1, or as whole pairs in their files' own values.

A file that cannot be read raises an UnreadableError. It is never replaced, since that would change a score.
"""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from cyclegan_runner._internal.services.dataset.cases import Case, Cases
from cyclegan_runner._internal.services.dataset.crops import plain_crop, view_of
from cyclegan_runner._internal.services.dataset.items import Items
from cyclegan_runner._internal.services.dataset.masks import Regions
from cyclegan_runner._internal.services.dataset.outages import DiskWatch
from cyclegan_runner._internal.services.dataset.overlap import Overlap
from cyclegan_runner._internal.services.dataset.splits import Split
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.grid import Grid
from cyclegan_runner._internal.services.pictures.holes import filled
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable
from cyclegan_runner._internal.services.pictures.regridded import on_own_grid

T = TypeVar("T")


class Crops(Sequence[np.ndarray]):
    """One domain's images as centre crops or tiles, each read when it is indexed."""

    def __init__(self, items: Items, domain: str, intensity: Intensity, patience: float = 0) -> None:
        """Takes the items to crop. A read waits for up to `patience` seconds if the disk is unreachable."""
        self.items, self._domain, self._intensity, self._patience = items, domain, intensity, patience
        self._chosen: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        place = self._places[self._numbers[index] % len(self._places)]
        return self._read(index, lambda picture: plain_crop(picture, self._intensity, self.items.settings, place))

    def only(self, indices: Sequence[int]) -> "Crops":
        """Returns the crops at these indices."""
        some = copy.copy(self)
        some._chosen = [self._numbers[index] for index in indices]  # noqa: SLF001
        return some

    def item_of(self, index: int) -> int:
        """Returns the number of the photo, slice or window that a crop is taken from."""
        return self._numbers[index] // len(self._places)

    def case_of(self, index: int) -> Case:
        return self.items.case_of(self.item_of(index))

    def picture(self, index: int) -> Picture:
        """Reads all of what a crop is taken from, in its file's own values."""
        return self._read(index, lambda picture: picture)

    def _read(self, index: int, finish: Callable[[Picture], T]) -> T:
        def read() -> T:
            return finish(self.items.read(self.item_of(index))[self._domain])

        return self.items.disk.read_patiently(self.case_of(index).paths, read, self._patience)

    @property
    def _numbers(self) -> Sequence[int]:
        return range(len(self.items) * len(self._places)) if self._chosen is None else self._chosen

    @functools.cached_property
    def _places(self) -> list[tuple[float, ...]]:
        """Where each image is cropped: in the middle or, if one crop shows little of it, in tiles."""
        settings, counts = self.items.settings, [1, 1]
        if settings.crops_per_image > 1 and (picture := self._first_picture()):
            plane = view_of(settings, picture).grid_for(picture).shape[-2:]
            counts = np.ceil(np.divide(plane, settings.crop)).astype(int).tolist()
        return list(itertools.product(*(np.linspace(0, 1 - 1e-9, n).tolist() if n > 1 else [0.5] for n in counts)))

    def _first_picture(self) -> Picture | None:
        for item in range(len(self.items)):
            with contextlib.suppress(ImageError):
                return self.items.read(item)[self._domain]
        return None


def crops_of(items: Iterable[Items], intensities: Mapping[str, Intensity], patience: float = 0) -> dict[str, Crops]:
    """Returns a split's crops by domain, or nothing unless it has both domains."""
    columns = {name: Crops(each, name, intensities[name], patience) for each in items for name in each.cases.domains}
    return dict(sorted(columns.items())) if len(columns) == 2 else {}


@dataclass(frozen=True)
class Pair:
    """An input and its truth. The arrays are (planes, rows, columns, channels), on the grid that both share."""

    name: str
    grid: Grid
    given: np.ndarray
    truth: np.ndarray
    region: np.ndarray
    """The mask of where scores count: (planes, rows, columns)."""
    source: Readable
    """The input as `translate` reads it, which may reach further than the truth does."""
    shared: tuple[slice, ...] = ()
    """The part of the source's planes that the arrays hold."""

    @property
    def is_volume(self) -> bool:
        return self.grid.shape == self.truth.shape[:3]


class WholePairs:
    """The pairs that scores are taken on: each volume, stack and photo, each video frame, and the tiles of a scene."""

    def __init__(self, cases: Cases, patience: float = 0, has_inputs: bool = True) -> None:
        """Lists the pairs in the cases.

        With `has_inputs=False`, A holds a model's outputs, so only the truth decides the body mask.
        """
        self._cases, self._patience, self._has_inputs = cases.at_full_size(), patience, has_inputs
        self._regions, self._disk = Regions(cases.settings), DiskWatch()
        self._tiles: dict[int, list[Grid]] = {}
        counts = list(itertools.starmap(self._count_parts, enumerate(self._cases)))
        self._parts = [(number, part, count) for number, count in enumerate(counts) for part in range(count)]

    def __len__(self) -> int:
        return len(self._parts)

    def _count_parts(self, number: int, case: Case) -> int:
        if not case.is_windowed:
            return 1 if case.is_stack else case.count_parts()
        with contextlib.suppress(ImageError):  # Reading the case names its bad file.
            self._tiles[number] = case.tiles()
        return len(self._tiles.get(number, [None]))

    def case_of(self, number: int) -> Case:
        return self._cases[self._parts[number][0]]

    def group_of(self, number: int) -> str:
        """Returns the name of the first case of the pair's patient, clip or slide."""
        return self._groups[self._parts[number][0]]

    @functools.cached_property
    def _groups(self) -> list[str]:
        return named_groups(self._cases)

    def is_volume(self, number: int) -> bool:
        """Whether the pair is one volume, with no axis of time. It reads no pixels."""
        case = self.case_of(number)
        with contextlib.suppress(ImageError):
            return case.is_stack and case.lead.grid.shape[:-2] == (case.lead.plane_count,)
        return False

    def read(self, number: int, direction: str = "a2b") -> Pair:
        case = self.case_of(number)
        return self._disk.read_patiently(case.paths, lambda: self._read(number, *direction.split("2")), self._patience)

    def _read(self, number: int, source: str, target: str) -> Pair:
        index, part, count = self._parts[number]
        case = self._cases[index]
        name = case.name.rstrip("/") + (f" #{part + 1}" if count > 1 else "")
        if case.is_windowed:
            planes = [case.finished(case.window((self._tiles.get(index) or case.tiles())[part]))]
        else:
            planes = list(map(case.finished, case.planes(range(case.lead.plane_count) if case.is_stack else [part])))
        region = np.stack([self._regions.of_scores(plane, self._has_inputs) for plane in planes])
        planes = [plane | {"b": filled(plane["b"], self._cases.settings.no_data)} for plane in planes]
        given, truth = (np.stack([plane[domain].values for plane in planes]) for domain in (source, target))
        first = planes[0][source]
        if not case.is_stack:
            return Pair(name, first.grid, given, truth, region, first)
        pair = Pair(name, first.reader.grid, given, truth, region, first.reader)
        if source == "b" or (whole := on_own_grid(first.reader)) is first.reader:
            return pair
        return replace(pair, source=whole, shared=whole.grid.region_of(pair.grid).slices)


def split_of(columns: Mapping[str, Sequence[np.ndarray]]) -> Split:
    """Returns the cases that these columns are crops of. It is empty if a user's loader has made them."""
    a, b = columns.get("a"), columns.get("b")
    if not (isinstance(a, Crops) and isinstance(b, Crops)):
        return {}
    return {"ab": a.items.cases} if a.items is b.items else {"a": a.items.cases, "b": b.items.cases}


def named_groups(cases: Cases) -> list[str]:
    """Returns each case's group under the name of its first case, since a patient's id is never shown."""
    firsts: dict[str, str] = {}
    groups = zip(Overlap([cases]).groups(cases), cases, strict=True)
    return [firsts.setdefault(group, case.name.rstrip("/")) for group, case in groups]
