"""Reads a picture at its target's resolution, for models whose results are finer than their inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import Decoded, cast
from cyclegan_runner._internal.services.pictures.grid import Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Derived, Picture, Reader, Reading, Slabs


class Enlarged(Derived):
    """A file's planes, resized bicubically. Its result has that size too, and states the finer pixels."""

    def __init__(self, source: Reader, plane: Shape) -> None:
        super().__init__(source)
        self.grid, self.is_plain = source.grid.resized((*source.grid.shape[:-2], *plane)), source.is_plain

    def pictures(self, numbers: Sequence[int] | None = None) -> Iterator[Picture]:
        for picture in self.source.pictures(numbers):
            # A PNG may turn out to have its sides swapped.
            shape = self.plane_shape[:: 1 if picture.grid.shape == self.source.plane_shape else -1]
            yield replace(resized(picture, shape), reader=self)

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        return (Decoded(picture.values) for picture in self.pictures(numbers))

    def sampled_values(self) -> np.ndarray:
        return self.source.sampled_values()

    def with_reading(self, reading: Reading) -> Self:
        return type(self)(self.source.with_reading(reading), self.plane_shape)

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        self.source.for_results_of(self.plane_shape).write(paths, slabs, target)


def can_be_enlarged(reader: Reader) -> bool:
    """Whether a result in this file's form can have other pixels. Scans, maps and videos keep their grid."""
    return not (reader.grid.is_placed or reader.is_scene) and (reader.format.is_photo or reader.format.has_pages)


def times(shape: Shape, factor: float) -> Shape:
    return tuple(max(1, round(side * factor)) for side in shape)


def fits(small: Shape, large: Shape, factor: float) -> bool:
    """Whether one shape is `factor` times the other, but for the rounding of the smaller."""
    return all(abs(side * factor - other) <= max(1, factor) for side, other in zip(small, large, strict=True))


def resized(picture: Picture, shape: Shape) -> Picture:
    found = picture.read(picture.grid.resized(shape))
    return replace(found, values=cast(found.values, picture.dtype))
