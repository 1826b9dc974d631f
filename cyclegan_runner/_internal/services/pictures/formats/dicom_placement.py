"""Where the planes of a DICOM file or series lie in the patient."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.pictures.grid import Grid, Shape
from cyclegan_runner._internal.services.pictures.reader import SLICE

_EVEN = 0.05  # In pixels. Slices this near to even steps differ from them only by their headers' rounding.
_MOST_REPEATS = 4  # On average. More would follow very thin slices more closely, and make the volume larger.


@dataclass(frozen=True)
class Placement:
    """The orientation, positions and pixel size of the planes of a DICOM file or series."""

    directions: np.ndarray  # Two unit vectors: along a row, and down a column.
    positions: np.ndarray  # For each plane, the centre of its first pixel. NaN if the header does not say.
    spacing: np.ndarray  # A pixel's height and width in mm. NaN if the header does not say.
    gap: float  # Between slices, for a volume whose positions are unknown.
    is_cine: bool  # The planes are time points.

    @classmethod
    def of(cls, header: Any) -> "Placement":
        frames = range(int(header.get("NumberOfFrames") or 1))
        measures = holder_of(header, 0, "PixelMeasuresSequence")
        orientation = _numbers(holder_of(header, 0, "PlaneOrientationSequence"), "ImageOrientationPatient", 6)
        directions = np.eye(3)[:2] if np.isnan(orientation).any() else orientation.reshape(2, 3)
        holders = (holder_of(header, frame, "PlanePositionSequence") for frame in frames)
        positions = np.array([_numbers(holder, "ImagePositionPatient", 3) for holder in holders])
        if not np.isnan(offsets := _numbers(header, "GridFrameOffsetVector", len(frames))).any():  # As in RT dose.
            positions = positions + np.outer(offsets - offsets[0], np.cross(*directions))
        gaps = (abs(_numbers(measures, key, 1)[0]) for key in ("SpacingBetweenSlices", "SliceThickness"))
        gap, is_cine = next((gap for gap in gaps if gap > 0), 1), "FrameTime" in header or "FrameTimeVector" in header
        return cls(directions, positions, _numbers(measures, "PixelSpacing", 2), gap, is_cine)

    @property
    def height(self) -> float:
        """How far along the slices' normal the first plane lies."""
        return float(np.nan_to_num(self.positions[0] @ np.cross(*self.directions)))

    def laid_out(self, plane: Shape, even: bool = False) -> tuple[list[tuple[str, int]], Grid, list[int]]:
        """Returns the reader's `stack` and `grid`, and the number of the stored plane that each of its planes is.

        Planes at different positions are slices. If equally many share each position, those are frames. With `even`,
        slices that lie far apart are repeated, so that any run of planes spans about the same distance.
        """
        count, is_placed = len(self.positions), not np.isnan(self.positions).any()
        sharing = np.unique(self.positions.round(2), axis=0, return_counts=True)[1] if is_placed else ()
        depth = 1 if self.is_cine else len(sharing) if len(set(sharing)) == 1 else count
        stack, planes = [(SLICE, depth), ("frame", count // depth)], np.arange(count)
        positions = self.positions[:: count // depth]
        if is_placed and count > depth > 1 and not np.allclose(self.positions[0], self.positions[1], atol=0.01):
            stack.reverse()  # One whole volume follows another.
            positions = self.positions[:depth]
        elif is_placed and count == depth > 1:
            planes = _in_order(positions @ np.cross(*self.directions), even)
            stack, positions = [(SLICE, len(planes))], positions[planes]
        return [axis for axis in stack if axis[1] > 1], self._grid(positions, plane), planes.tolist()

    def _grid(self, positions: np.ndarray, plane: Shape) -> Grid:
        """Returns the grid of slices at these positions. A tilted gantry makes it a sheared one."""
        depth, is_placed = len(positions), not np.isnan(self.positions).any()
        has_size = bool((self.spacing > 0).all())
        steps = list(self.directions[::-1] * (self.spacing[:, None] if has_size else 1))
        if depth > 1:
            mean_step = (positions[-1] - positions[0]) / (depth - 1)
            steps.insert(0, mean_step if is_placed else np.cross(*self.directions) * self.gap)
        shape = (depth, *plane) if depth > 1 else plane
        grid = Grid.stated(shape, steps, np.nan_to_num(positions[0]), "mm" if has_size else "", is_placed and has_size)
        if depth == 1 or not grid.is_placed:
            return grid
        if_even = np.linspace(positions[0], positions[-1], depth)
        shifts = np.linalg.solve(grid.affine[:, :3], (positions - if_even).T).T
        return replace(grid, shifts=shifts) if np.abs(shifts).max() > _EVEN else grid


def _in_order(heights: np.ndarray, even: bool) -> np.ndarray:
    """Orders slices by height, unless they run downwards already. With `even`, each is repeated as its room needs."""
    order = np.arange(len(heights)) if (np.diff(heights) <= 0).all() else np.argsort(heights, kind="stable")
    gaps = np.abs(np.diff(heights[order]))
    if not even or not gaps.any():
        return order
    step = max(np.percentile(gaps[gaps > 0], 25), gaps.mean() / _MOST_REPEATS)
    # Whole steps for each gap, so that the rounding of even slices' positions cannot add up to a repeat.
    return np.repeat(order, [*np.maximum(1, np.rint(gaps / step)).astype(int), 1])


def holder_of(header: Any, frame: int, sequence: str) -> Any:
    """Returns what holds a frame's elements: an item of `sequence` in an enhanced file, and otherwise the header."""
    groups = [*header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]]
    groups += header.get("SharedFunctionalGroupsSequence", [])
    return next((item for group in groups for item in group.get(sequence, [])), header)


def _numbers(holder: Any, keyword: str, count: int) -> np.ndarray:
    """Returns an element's numbers, or NaN if it is missing or malformed: a picture is usable without its geometry."""
    try:
        return np.array(holder.get(keyword), float).reshape(count)
    except (TypeError, ValueError):
        return np.full(count, np.nan)
