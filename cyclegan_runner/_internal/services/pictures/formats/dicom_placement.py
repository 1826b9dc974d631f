"""Where the planes of a DICOM file or series lie in the patient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.pictures.grid import Grid, Shape
from cyclegan_runner._internal.services.pictures.reader import SLICE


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

    def stack_and_grid(self, plane: Shape) -> tuple[list[tuple[str, int]], Grid]:
        """Returns the reader's `stack` and `grid`.

        Planes at different positions are slices, and planes that share a position are frames.
        """
        count, is_placed = len(self.positions), not np.isnan(self.positions).any()
        places = np.unique(self.positions.round(2), axis=0) if is_placed else ()
        depth = 1 if self.is_cine else len(places) if is_placed and count % len(places) == 0 else count
        stack = [(SLICE, depth), ("frame", count // depth)]
        if is_placed and count > depth > 1 and not np.allclose(self.positions[0], self.positions[1], atol=0.01):
            stack.reverse()  # One whole volume follows another.
        has_size = bool((self.spacing > 0).all())
        steps = list(self.directions[::-1] * (self.spacing[:, None] if has_size else 1))
        if depth > 1:
            mean_step = (self.positions[-1] - self.positions[0]) / (depth - 1)
            steps.insert(0, mean_step if is_placed else np.cross(*self.directions) * self.gap)
        shape = (depth, *plane) if depth > 1 else plane
        grid = Grid.stated(
            shape, steps, np.nan_to_num(self.positions[0]), "mm" if has_size else "", is_placed and has_size
        )
        return [axis for axis in stack if axis[1] > 1], grid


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
