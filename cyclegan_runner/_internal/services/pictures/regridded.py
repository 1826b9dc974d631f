"""Reads a volume or a scene on another file's grid, going by where both lie in the world."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import Decoded, cast
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.grid import Grid, Region
from cyclegan_runner._internal.services.pictures.reader import SLICE, Derived, Picture, Reader
from cyclegan_runner._internal.services.pictures.scans import is_ct

_SAME_PLACE = 0.01  # In pixels: rounding errors in headers are smaller.


def can_be_regridded(one: Reader, other: Reader) -> bool:
    """Whether both say where they lie in the same world, and are two single volumes or two scenes."""
    if not (one.grid.is_placed and other.grid.is_placed and one.grid.unit == other.grid.unit):
        return False
    if one.is_scene and other.is_scene:
        turn = np.abs(other.grid.map_to(one.grid)[:, :2] * (1 - np.eye(2))).max()
        return getattr(one, "crs", "") == getattr(other, "crs", "") and bool(turn < 1e-6)
    return all(len(each.grid.shape) == 3 and each.plane_count == each.grid.shape[0] for each in (one, other))


def overlap(grid: Grid, other: Grid) -> Grid | None:
    """Returns the whole pixels of `grid` in the box around `other`. None if there are none."""
    box = grid.box_around(other).within(grid.shape)
    start, stop = [math.ceil(x - _SAME_PLACE) for x in box.start], [math.floor(x + _SAME_PLACE) for x in box.stop]
    region = Region(tuple(start), tuple(stop))
    return grid.part(region) if min(region.shape) > 0 else None


def regridded(source: Reader, grid: Grid, within: Grid | None = None, nearest: bool = False) -> Reader:
    """Returns a reader that shows the source on another grid.

    A volume is blank outside `within`, so that the halves of a pair show the same part of the patient.
    """
    return _Scene(source, grid) if source.is_scene else _Volume(source, grid, within or source.grid, nearest)


def on_own_grid(reader: Reader) -> Reader:
    """Undoes `regridded`."""
    return reader.source if isinstance(reader, _Regridded) else reader


class _Regridded(Derived):
    """A reader that shows its source on another grid."""

    def __init__(self, source: Reader, grid: Grid) -> None:
        super().__init__(source)
        self.grid = grid

    def sampled_values(self) -> np.ndarray:
        """Samples the whole file, since that is what `translate` scales by."""
        return self.source.sampled_values()


class _Volume(_Regridded):
    """A volume on another grid, which may be rotated against its own."""

    skips_empty = True

    def __init__(self, source: Reader, grid: Grid, within: Grid, nearest: bool) -> None:
        super().__init__(source, grid)
        self.stack, self.run_length = [(SLICE, grid.shape[0])], grid.shape[0]
        self._within, self._nearest = within, nearest

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        wanted = self.grid.part(Region.of((numbers[-1] + 1 - numbers[0], *self.plane_shape), (numbers[0], 0, 0)))
        values = self._resampled(wanted)
        for number in numbers:
            is_shown = _is_inside(self.grid, number, self.source.grid) & _is_inside(self.grid, number, self._within)
            yield Decoded(cast(np.where(is_shown[..., None], values[number - numbers[0]], self._blank), self._dtype))

    def _resampled(self, wanted: Grid) -> np.ndarray:
        """Resamples the source linearly, after a blur along the axes on which it is finer than `wanted`."""
        from scipy import ndimage

        stored = self.source.grid
        shrink = np.abs(wanted.map_to(stored)[:, :3]).max(axis=1)
        blur = np.maximum(0, shrink - 1) / 2 * (not self._nearest)
        box, rim = stored.box_around(wanted), 1 + math.ceil(4 * blur[0])
        first, last = np.clip([math.floor(box.start[0]) - rim, math.ceil(box.stop[0]) + rim], 0, stored.shape[0] - 1)
        slab = self.source.read(stored.part(Region((int(first), 0, 0), (int(last) + 1, *stored.shape[1:]))))
        # Padding far below the lowest real value would bleed into its neighbours.
        values = ndimage.gaussian_filter(np.maximum(slab.values, self._blank, dtype=np.float32), [*blur, 0])
        channels, options = np.moveaxis(values, 3, 0), {"order": 0 if self._nearest else 1, "mode": "nearest"}
        if wanted.shifts is None and stored.shifts is None:
            matrix = wanted.map_to(slab.grid)
            matrix[:, 3] += matrix[:, :3].sum(axis=1) / 2 - 0.5  # SciPy counts from the first pixel's centre.
            return np.stack(
                [ndimage.affine_transform(each, matrix, 0, wanted.shape, **options) for each in channels], 3
            )
        places = (np.moveaxis(_centres(wanted, z, slab.grid), 2, 0) - 0.5 for z in range(wanted.shape[0]))
        return np.array(
            [np.dstack([ndimage.map_coordinates(each, at, **options) for each in channels]) for at in places]
        )

    @functools.cached_property
    def _blank(self) -> np.ndarray:
        """Each channel's lowest value. In CT that is air, and not the scanner's padding below it."""
        values = self.source.sampled_values()
        lowest = np.maximum(values.min(axis=0), -1024 if is_ct(self.source, values) else -np.inf, dtype=np.float32)
        if self._nearest:
            lowest[:3] = np.minimum(lowest[:3], 0)  # Not a mask's alpha: all that stayed opaque would count as marked.
        return np.asarray(lowest)

    @property
    def _dtype(self) -> np.dtype:
        return self.source.dtype


def _centres(grid: Grid, z: int, volume: Grid) -> np.ndarray:
    """Returns where the centres of one slice's pixels are in the volume's pixels, as (rows, columns, 3)."""
    return volume.places_of(grid, np.moveaxis(np.indices((1, *grid.shape[1:]))[:, 0], 0, 2) + np.add(0.5, (z, 0, 0)))


def _is_inside(grid: Grid, z: int, volume: Grid) -> np.ndarray:
    """Returns, for each pixel of one slice, whether its centre is in the volume."""
    places = _centres(grid, z, volume)
    return np.asarray(((places >= 0) & (places <= volume.shape)).all(axis=2))


class _Scene(_Regridded, Canvas):
    """A scene on another grid. The source does the resampling: it reads any grid whose axes run as its own do."""

    coverage = np.ones((1, 1))

    def read(self, on: Grid, frame: int = 0, *, nearest: bool = False) -> Picture:
        return self.source.read(on, nearest=nearest)

    def _region(self, level: int, region: Region) -> tuple[Decoded, None]:
        return Decoded(self.read(self.grid.part(region)).values), None
