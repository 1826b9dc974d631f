"""Reads several files as the channels of one picture: one file for each plane, band or contrast."""

from collections.abc import Iterator, Sequence

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Derived, Reader
from cyclegan_runner._internal.services.pictures.regridded import can_be_regridded, overlap, regridded


def stacked(parts: list[Reader]) -> Reader:
    """Returns a reader whose channels are those of all the parts.

    The first file gives the grid, and the form of a result. Raises an ImageError if another does not fit it.
    """
    first = parts[0]
    if len(parts) == 1:
        return first
    parts = [_on_grid_of(first, part.with_channels(part.own_channels)) for part in parts]
    return (_Scenes if first.is_scene else Stack)(first, parts)


def _on_grid_of(first: Reader, part: Reader) -> Reader:
    if can_be_regridded(first, part) and not first.grid.matches(part.grid):
        if (shared := overlap(first.grid, part.grid)) is None or (first.is_scene and not shared.matches(first.grid)):
            raise ImageError(f"{part.path.name} does not cover it, so the two cannot be channels of one picture")
        return regridded(part, first.grid)
    if (first.plane_count, first.plane_shape, first.is_scene) != (part.plane_count, part.plane_shape, part.is_scene):
        raise ImageError(f"{part.path.name} has another size, so the two cannot be channels of one picture")
    return part


class Stack(Derived):
    """Several files on one grid, read as the channels of one picture."""

    def __init__(self, first: Reader, parts: list[Reader]) -> None:
        super().__init__(first)
        self.parts, self.other_files = parts, [file for part in parts[1:] for file in part.files]
        self.channels, self.has_data_channels = sum(part.reading.channels for part in parts), True
        self.meaning = {}  # The first file's would describe one channel only.

    def result_suffix(self, target: Intensity) -> str | None:
        """Returns the first file's choice, but TIFF for data channels that a PNG would show as one colour picture."""
        suffix = self.source.result_suffix(target)
        return ".tif" if suffix == ".png" and target.data_channels else suffix

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        for planes in zip(*(part.pictures(numbers) for part in self.parts), strict=True):
            yield Decoded(np.concatenate([plane.values for plane in planes], axis=2))


class _Scenes(Stack, Canvas):
    """Several scenes, read in windows as the channels of one."""

    def __init__(self, first: Reader, parts: list[Reader]) -> None:
        super().__init__(first, parts)
        assert isinstance(first, Canvas)
        self.levels, self.is_slide, self.crs = first.levels, first.is_slide, getattr(first, "crs", "")

    def _region(self, level: int, region: Region) -> tuple[Decoded, np.ndarray | None]:
        first, *others = self.parts
        assert isinstance(first, Canvas)
        pixels, missing = first._finished_region(level, region)  # noqa: SLF001
        windows = (part.read(part.grid.resized(self.levels[level]).part(region)).values for part in others)
        return Decoded(np.concatenate([pixels, *windows], axis=2)), missing
