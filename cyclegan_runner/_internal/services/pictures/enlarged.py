"""Reads a picture or volume at its target's resolution, for models whose results are finer than their inputs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import Decoded, cast
from cyclegan_runner._internal.services.pictures.formats.table import FORMATS
from cyclegan_runner._internal.services.pictures.grid import Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import SLICE, Derived, Picture, Reader, Reading, Slabs
from cyclegan_runner._internal.services.pictures.regridded import can_be_regridded

Factors = float | Sequence[float]  # One for rows and columns, or one each for slices, rows and columns.
HOLD_FINER_RESULTS = "photos, TIFFs, arrays, NIfTI, MetaImage or NRRD"
_SLICES_AT_ONCE = 32


class Enlarged(Derived):
    """A file, resized bicubically to another shape of its grid. Its result has that shape, and states its pixels."""

    def __init__(self, source: Reader, shape: Shape) -> None:
        super().__init__(source)
        self.grid, self.is_plain = source.grid.resized(shape), source.is_plain
        self.stack = [(name, shape[0] if name == SLICE else length) for name, length in source.stack]
        self.run_length = math.ceil(source.run_length * self.plane_count / source.plane_count)

    def pictures(self, numbers: Sequence[int] | None = None) -> Iterator[Picture]:
        if self.plane_count != self.source.plane_count:
            return super().pictures(numbers)
        return map(self._in_its_plane, self.source.pictures(numbers))

    def _in_its_plane(self, picture: Picture) -> Picture:
        # A PNG may turn out to have its sides swapped.
        shape = self.plane_shape[:: 1 if picture.grid.shape == self.source.plane_shape else -1]
        return replace(resized(picture, shape), reader=self)

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        places = (divmod(at, self.grid.shape[0]) for at in np.argsort(self.plane_numbers, None)[list(numbers)].tolist())
        most = max(self.run_length, _SLICES_AT_ONCE)
        for (frame, _), run in itertools.groupby(places, lambda place: (place[0], place[1] // most)):
            depths = [depth for _, depth in run]
            slab = self.grid.part(Region.of((depths[-1] + 1 - depths[0], *self.plane_shape), (depths[0], 0, 0)))
            values = self.source.read(slab, frame).values
            yield from (Decoded(cast(values[depth - depths[0]], self.source.dtype)) for depth in depths)

    def sampled_values(self) -> np.ndarray:
        return self.source.sampled_values()

    def with_reading(self, reading: Reading) -> Self:
        return type(self)(self.source.with_reading(reading), self.grid.shape)

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        self.source.for_results_of(self.grid.shape).write(paths, slabs, target)


def can_be_enlarged(reader: Reader) -> bool:
    """Whether a result in this file's form can have other pixels. DICOM, maps, slides and videos keep their grid."""
    kind = reader.format
    return not reader.is_scene and (kind.is_photo or kind.has_pages or kind.is_volume) and kind is not FORMATS["dicom"]


def enlarged(reader: Reader, shape: Shape) -> Reader:
    return reader if shape == reader.grid.shape else Enlarged(reader, shape)


def for_each_axis(factors: Factors, axes: int) -> np.ndarray:
    return np.array(factors if isinstance(factors, Sequence) else (1, factors, factors))[-axes:]


def times(shape: Shape, factors: Factors) -> Shape:
    return tuple(max(1, round(side)) for side in (for_each_axis(factors, len(shape)) * shape).tolist())


def how_much_finer(target: Reader, than: Reader) -> np.ndarray:
    """Returns how many of the target's pixels span one of the other's, along each axis of a grid of the same kind."""
    if can_be_regridded(than, target):
        return np.asarray(np.divide(than.grid.spacing, target.grid.spacing))
    return np.asarray(np.divide(target.grid.shape, than.grid.shape))


def fits(small: Shape, large: Shape, factors: Factors) -> bool:
    """Whether one shape is so many times the other, but for the rounding of the smaller."""
    each = for_each_axis(factors, len(small))
    return len(small) == len(large) and bool((np.abs(each * small - large) <= np.ceil(each) * (each != 1)).all())


def as_fine_as(target: Reader, reader: Reader, factors: Factors) -> Reader:
    """Enlarges a training input or its mask to its own target's pixels, along the axes that `factors` enlarge."""
    shape = reader.grid.shape
    if can_be_regridded(reader, target):  # One scan's slices may be thicker than another's.
        own = np.where(for_each_axis(factors, len(shape)) == 1, 1, how_much_finer(target, reader))
        return enlarged(reader, times(shape, own.tolist()))
    return enlarged(reader, target.grid.shape) if fits(shape, target.grid.shape, factors) else reader


def resized(picture: Picture, shape: Shape) -> Picture:
    found = picture.read(picture.grid.resized(shape))
    return replace(found, values=cast(found.values, picture.dtype))
