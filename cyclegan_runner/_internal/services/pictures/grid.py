"""Where a picture's pixels lie. Axes are always in array order: (y, x), or (z, y, x) for a volume."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

Shape = tuple[int, ...]
IN_MM = {"m": 1000, "mm": 1, "µm": 1e-3}
_ROUNDING = 1e-6  # In pixels. A position this close to a pixel's edge is on that edge.


@dataclass(frozen=True)
class Region:
    """A box, in the pixels of some grid. Pixel i reaches from i to i + 1, so a box may cut through pixels."""

    start: tuple[float, ...]
    stop: tuple[float, ...]

    @classmethod
    def of(cls, shape: Iterable[float], start: Iterable[float] | None = None) -> "Region":
        """Returns the box of this shape whose first corner is at `start`, or at the grid's own first corner."""
        sides = tuple(shape)
        corner = (0,) * len(sides) if start is None else tuple(start)
        return cls(corner, tuple(map(operator.add, corner, sides)))

    @property
    def extent(self) -> tuple[float, ...]:
        return tuple(map(operator.sub, self.stop, self.start))

    @property
    def shape(self) -> Shape:
        return tuple(map(round, self.extent))

    @property
    def slices(self) -> tuple[slice, ...]:
        """The index of the pixels that the box touches."""
        return tuple(map(slice, map(math.floor, self.start), map(math.ceil, self.stop)))

    def is_pixels_of_shape(self, shape: Shape) -> bool:
        """Whether the box is whole pixels, as many as `shape` says, so that slicing reads it without resampling."""
        return self.extent == shape and all(start % 1 == 0 for start in self.start)

    def resized(self, old: Shape, new: Shape) -> "Region":
        """Returns the same box, when its grid's extent is divided into `new` pixels in place of `old`."""
        corners = (zip(corner, old, new, strict=True) for corner in (self.start, self.stop))
        return Region(*(tuple(edge * after / before for edge, before, after in axes) for axes in corners))

    def relative_to(self, other: "Region") -> "Region":
        """Returns the same box, counted from the other's first corner."""
        return Region(*(tuple(map(operator.sub, corner, other.start)) for corner in (self.start, self.stop)))

    def within(self, shape: Shape) -> "Region":
        """Returns the part of the box that is inside a grid of this shape."""
        return Region(tuple(max(0, start) for start in self.start), tuple(map(min, self.stop, shape)))


@dataclass(frozen=True, eq=False)
class Grid:
    """A picture's shape, and the place of its pixels in the world.

    Example:
        small = scan.resized((64, 128, 128))  # The same extent, in fewer pixels.
        patch = small.part(Region.of((32, 32, 32), start=(8, 0, 40)))
        scan.region_of(patch)  # Where the patch is, in the scan's own pixels.
    """

    shape: Shape
    affine: np.ndarray
    """A (3, axes + 1) matrix: the step in the world along each axis, and then the first pixel's outer corner.

    A scan's world is DICOM's: x grows to the patient's left, y to the back and z to the head.
    """
    unit: str = ""
    """The world's unit: "µm", "mm", "m" or "°". Empty if the file does not say how large its pixels are."""
    is_placed: bool = False
    """Whether the file also says where in the world it lies, as scans and maps do."""
    ground_scale: float = 1
    """The true length of one of the world's units. Only a map's projection makes it differ from 1."""
    shifts: np.ndarray | None = None
    """If a volume's slices are uneven: how far each lies from where `affine` puts it, as (slices, 3) in pixels."""

    @classmethod
    def plain(cls, shape: Shape, spacing: Sequence[float] = (), unit: str = "") -> "Grid":
        """Returns a grid that has no place in the world."""
        affine = np.eye(3, len(shape) + 1)
        affine[:, :-1] *= spacing or 1
        affine[:, -1] = 0
        return cls(shape, affine, unit)

    @classmethod
    def stated(cls, shape: Shape, steps: ArrayLike, centre: ArrayLike, unit: str, is_placed: bool = True) -> "Grid":
        """Makes a grid from a header's step along each axis, and its first pixel's centre.

        Returns a plain grid if those make no sense.
        """
        axes = np.transpose(steps)
        affine = np.column_stack([axes, centre - axes.sum(axis=1) / 2])
        is_usable = np.isfinite(affine).all() and np.linalg.matrix_rank(axes) == len(shape)
        return cls(shape, affine, unit, is_placed) if is_usable else cls.plain(shape)

    @functools.cached_property
    def spacing(self) -> tuple[float, ...]:
        """A pixel's length along each axis, in `unit`."""
        return tuple((np.linalg.norm(self.affine[:, :-1], axis=0) * self.ground_scale).tolist())

    def resized(self, shape: Shape) -> "Grid":
        """Returns a grid of the same extent, divided into `shape` pixels."""
        return self if shape == self.shape else self.part(Region.of(self.shape), shape)

    def scaled(self, factor: float) -> "Grid":
        """Returns a grid of the same extent, with `factor` times the pixels along each axis."""
        return self.resized(tuple(max(1, round(side * factor)) for side in self.shape))

    def part(self, region: Region, shape: Shape | None = None) -> "Grid":
        """Returns the grid of a region: with pixels as large as this grid's, or divided into `shape`."""
        shape = shape or region.shape
        affine = self.affine * [*map(operator.truediv, region.extent, shape), 1]
        affine[:, -1] = self.affine @ [*region.start, 1]
        shifts = None
        if self.shifts is not None and len(own := self.shifts[region.slices[0]]) == shape[0] == region.extent[0]:
            shifts = own * np.divide(shape, region.extent)
        return Grid(shape, affine, self.unit, self.is_placed, self.ground_scale, shifts)

    def slice(self, z: int) -> "Grid":
        """Returns the 2-D grid through the middle of one slice of a volume."""
        affine = self.affine[:, 1:].copy()
        affine[:, -1] += (z + 0.5) * self.affine[:, 0]
        if self.shifts is not None:
            affine[:, -1] += self.affine[:, :3] @ self.shifts[z]
        return Grid(self.shape[1:], affine, self.unit, self.is_placed)

    def transposed(self) -> "Grid":
        """Returns this 2-D grid with its rows and columns swapped."""
        return replace(self, shape=self.shape[::-1], affine=self.affine[:, [1, 0, 2]])

    def region_of(self, other: "Grid") -> Region:
        """Returns where another grid lies, in this one's pixels. Its axes must run the same way as this one's."""
        rows = other.map_to(self).tolist()
        starts, steps = [row.pop() for row in rows], [row.pop(axis) for axis, row in enumerate(rows)]
        if min(steps) <= 0 or max(abs(sideways) for row in rows for sideways in row) > _ROUNDING:
            raise ValueError("the two grids are turned against each other")
        stops = (start + step * side for start, step, side in zip(starts, steps, other.shape, strict=True))
        return Region(tuple(map(_snapped, starts)), tuple(map(_snapped, stops)))

    def map_to(self, other: "Grid") -> np.ndarray:
        """Returns the (axes, axes + 1) matrix from a position in this grid's pixels to that place in the other's."""
        relative = self.affine.copy()
        relative[:, -1] -= other.affine[:, -1]
        return np.asarray(other._world_to_pixels @ relative)  # noqa: SLF001

    def box_around(self, other: "Grid") -> Region:
        """Returns the smallest box, in this grid's pixels, that holds all of another grid, which may be rotated."""
        corners = self.places_of(other, np.array(list(itertools.product(*((0, side) for side in other.shape)))))
        return Region(tuple(corners.min(axis=0).tolist()), tuple(corners.max(axis=0).tolist()))

    def places_of(self, other: "Grid", positions: np.ndarray) -> np.ndarray:
        """Converts (…, axes) positions in another grid's pixels to this one's. Unlike `map_to`, it heeds `shifts`."""
        if other.shifts is not None:
            positions = positions + _interpolated(positions[..., 0], np.arange(other.shape[0]) + 0.5, other.shifts)
        matrix = other.map_to(self)
        places = np.asarray(positions @ matrix[:, :-1].T + matrix[:, -1])
        if self.shifts is not None:
            places -= _interpolated(places[..., 0], np.arange(self.shape[0]) + 0.5 + self.shifts[:, 0], self.shifts)
        return places

    def matches(self, other: "Grid") -> bool:
        """Whether both have one shape, and each pixel lies within half a pixel of its counterpart."""
        if self.shape != other.shape:
            return False
        outermost = np.array(list(itertools.product(*((0.5, side - 0.5) for side in self.shape), [1])))
        apart = outermost @ (self.affine - other.affine).T
        for sign, grid in ((1, self), (-1, other)):
            if grid.shifts is not None:
                apart = apart + sign * (grid.shifts @ grid.affine[:, :3].T)[:, None]
        return bool(np.abs(apart).max() * self.ground_scale <= min(self.spacing) / 2)

    @functools.cached_property
    def _world_to_pixels(self) -> np.ndarray:
        axes = self.affine[:, :-1]
        return np.linalg.solve(axes.T @ axes, axes.T)


def _interpolated(heights: np.ndarray, known: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Returns the shifts at these heights, given those at the `known` ones."""
    return np.stack([np.interp(heights, known, each) for each in shifts.T], axis=-1)


def _snapped(position: float) -> float:
    return round(position) if abs(position - round(position)) < _ROUNDING else position


def size_text(shape: Shape) -> str:
    """Formats a shape for a message, with the width first: `640×480`."""
    return "×".join(map(str, shape[::-1]))
