"""Pairs side by side: reads one half of each picture in a file. Training, scores and `translate` all cut here."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.formats.photo_writer import write_image
from cyclegan_runner._internal.services.pictures.grid import Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Derived, Picture, Reader, Reading, Slabs


class Half(Derived):
    """The left or the right half of a file's pictures. Of an odd width, the middle column is in neither."""

    def __init__(self, source: Reader, is_right: bool) -> None:
        super().__init__(source)
        self.is_right = is_right
        self.grid, self.is_plain, self.is_scene = (
            source.grid.part(self._region(source.grid.shape)),
            source.is_plain,
            False,
        )

    def cut(self, whole: Picture) -> Picture:
        """Returns this half of one of the source's pictures, so that one decoding can serve both halves."""
        if whole.stored_shape[-1] < 2:
            raise ImageError("is too narrow to hold two images")
        # A PNG may turn out to have its sides swapped, and a volume's plane has a grid of its own.
        grid = self.grid if whole.grid is self.source.grid else whole.grid.part(self._region(whole.grid.shape))
        return Picture(whole.pixels_in(self._region(whole.stored_shape)), grid, self)

    def pictures(self, numbers: Sequence[int] | None = None) -> Iterator[Picture]:
        return map(self.cut, self.source.pictures(numbers))

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        return (Decoded(picture.values) for picture in self.pictures(numbers))

    def sampled_values(self) -> np.ndarray:
        """Samples this half of a photo, or all of a video or stack, whose halves share one range."""
        return super().sampled_values() if self.is_plain else self.source.sampled_values()

    def with_reading(self, reading: Reading) -> Self:
        return type(self)(self.source.with_reading(reading), self.is_right)

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        if paths[0].suffix == ".npy":
            self.source.write(paths, slabs, target)
            return
        write_image(paths[0], next(slabs), target, self)

    def _region(self, shape: Shape) -> Region:
        *others, width = shape
        half = max(1, width // 2)
        return Region.of((*others, half), (*[0] * len(others), (width - half) * self.is_right))


def look_side_by_side(paths: list[Path], crop: tuple[int, int]) -> bool:
    """Whether most files have a seam down the middle, or halves that are square or of the crop's shape."""
    return has_seams(paths, aspects=(1, crop[1] / crop[0]))


def has_seams(paths: list[Path], aspects: Sequence[float] = ()) -> bool:
    """Whether most files have a seam down the middle, or halves of one of these widths for their height."""
    votes = []
    for path in paths:
        with contextlib.suppress(ImageError):
            reader = open_file(path, Reading(must_cover=(256, 512)))
            shade = reader.with_channels(reader.own_channels).picture().values.mean(axis=2)
            aspect = shade.shape[1] / 2 / shade.shape[0]
            steps, middle = np.abs(np.diff(shade, axis=1)).mean(axis=0), shade.shape[1] // 2
            around = steps[max(0, middle - 9) : middle + 8]
            has_seam = around.size > 2 and steps[middle - 1 : middle + 1].max() > 2 * np.median(around)
            votes.append(has_seam or any(abs(aspect / wanted - 1) < 0.05 for wanted in aspects))
    return 2 * sum(votes) >= len(votes)
