"""Reads a few files of like names from both domains, for the survey to measure how they relate."""

import contextlib
import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from cyclegan_runner._internal.services.dataset.glimpse import (
    Glimpse,
    pixels_to_glimpse,
    planes_to_glimpse,
    some_in_runs,
)
from cyclegan_runner._internal.services.dataset.partners import find_partners
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.detail import show_the_same_picture
from cyclegan_runner._internal.services.pictures.enlarged import enlarged, resized
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.holes import filled, holes_in, lone_value
from cyclegan_runner._internal.services.pictures.intensity import foreground_range
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader
from cyclegan_runner._internal.services.pictures.regridded import can_be_regridded, overlap, regridded
from cyclegan_runner._internal.training.survey.probe import Patch, Probe

_MOST, _FEWEST, _PIXELS, _PATCH = 32, 8, 2e8, 96


@dataclass(frozen=True)
class Example:
    """An input and the target of its name."""

    a: Glimpse
    b: Glimpse
    patches: list[Patch]
    """Parts at the target's resolution. There are none if the two files' planes do not correspond."""
    has_holes: bool
    """Whether the target holds `Examples.lone_value` where the input shows something."""


class Examples:
    """The names that two domains have in common, and a sample of those files. It reads them only when asked."""

    def __init__(self, a: Profile, b: Profile) -> None:
        self._a, self._b = a, b
        self.partners = find_partners(*(list(map(each.files.stem, each.files.names)) for each in (a, b)))

    def as_stored(self, most: int) -> list[tuple[Reader, Reader]]:
        """Opens some pairs, of which several are neighbours."""
        found, pairs = [], sorted(self.partners.pairs)
        for first, second in (pairs[number] for number in some_in_runs(len(pairs), most)):
            with contextlib.suppress(ImageError):  # Training names bad files.
                one, other = self._a.reader(first), self._b.reader(second)
                found.append((one.with_channels(one.own_channels), other.with_channels(other.own_channels)))
        return found

    def readers(self, most: int) -> list[tuple[Reader, Reader]]:
        """Opens some pairs. Both are on one grid, if they say where they lie or are stacks of another depth."""
        return list(itertools.starmap(_on_one_grid, self.as_stored(most)))

    @functools.cached_property
    def all(self) -> list[Example]:
        """Up to 32 pairs, and fewer of large files."""
        pixels = [pixels_to_glimpse(each) for each in self._b.readers]
        pairs, found = self.readers(int(np.clip(_PIXELS / np.median(pixels), _FEWEST, _MOST))), []
        for pair in pairs:
            with contextlib.suppress(ImageError):
                found.append(self._read(*pair, patches=math.ceil(_MOST / len(pairs))))
        return found

    @functools.cached_property
    def lone_value(self) -> float | str | None:
        """A common value of the targets that stands apart from their others, or "nan" if they have NaNs."""
        if any(
            each.values.dtype.kind == "f" and each.reader.in_place_of_nan is not None for each in self._b.samples[:4]
        ):
            return "nan"
        samples = [
            each for each in self._b.usual_samples if each.values.shape[1] == 1 and not (each.is_flat or each.is_ct)
        ]
        return lone_value(np.concatenate([each.values for each in samples])) if samples else None

    @functools.cached_property
    def patches(self) -> list[Patch]:
        """The patches whose files have the commonest numbers of channels."""
        patches = [patch for example in self.all for patch in example.patches]
        kinds = [(patch.given.shape[2], patch.wanted.shape[2]) for patch in patches]
        return [patch for patch, kind in zip(patches, kinds, strict=True) if kind == max(set(kinds), key=kinds.count)]

    @functools.cached_property
    def probe(self) -> Probe | None:
        return Probe(self.patches) if len(self.patches) >= 3 else None

    @functools.cached_property
    def is_restoration(self) -> bool:
        """Whether each target is its input, but cleaner, sharper or brighter."""
        return show_the_same_picture([each.given for each in self.patches], [each.wanted for each in self.patches])

    def _read(self, one: Reader, other: Reader, patches: int) -> Example:
        a, b, has_holes = some_pictures(one), some_pictures(other), False
        if len(a) != len(b):
            return Example(Glimpse(a), Glimpse(b), [], has_holes)
        a = [resized(each, partner.stored_shape) for each, partner in zip(a, b, strict=True)]
        if self.lone_value is not None:
            holes, given = [holes_in(each, self.lone_value) for each in b], np.stack([each.values for each in a])
            if has_holes := bool(np.any(holes) and given[np.stack(holes)].std() > 0.3 * given.std()):
                b = [filled(each, self.lone_value) for each in b]
        first, second, rng = Glimpse(a), Glimpse(b), np.random.default_rng(0)
        ranges, found = (np.array(foreground_range(first.values)), np.array(foreground_range(second.values))), []
        for number in range(patches):
            plane = (2 * number + 1) * len(a) // (2 * patches)
            room = np.maximum(0, np.subtract(b[plane].stored_shape, _PATCH))
            part = Region.of((_PATCH, _PATCH), (rng.integers(room + 1) if number else room // 2).tolist()).slices
            found.append(Patch(a[plane].values[part].copy(), b[plane].values[part].copy(), ranges))
        return Example(first, second, found, has_holes)


def _on_one_grid(one: Reader, other: Reader) -> tuple[Reader, Reader]:
    if can_be_regridded(one, other):
        if not one.grid.matches(other.grid) and (grid := overlap(one.grid, other.grid)):
            return regridded(one, grid, other.grid), regridded(other, grid)
    elif len(one.grid.shape) == len(other.grid.shape) == 3 and one.plane_count < other.plane_count:
        return enlarged(one, other.grid.shape), other
    return one, other


def some_pictures(reader: Reader) -> list[Picture]:
    """Reads a few planes, or the middle of a scene."""
    if not reader.is_scene:
        return list(reader.pictures(planes_to_glimpse(reader)))
    extent = np.minimum(reader.grid.shape, 1024)
    return [reader.read(reader.grid.part(Region.of(extent.tolist(), ((reader.grid.shape - extent) // 2).tolist())))]
