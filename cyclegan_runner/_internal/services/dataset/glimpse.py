"""A little of one file: enough to hold it against its partner and against the other files of its domain."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from cyclegan_runner._internal.services.pictures.likeness import SIDE, Match, Thumbnail, match_of
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader

_MOST_PLANES, _MOST_VALUES, _CROP = 24, 2**14, 96
_REACH_MM = 12  # Scans of one patient on one table differ by up to this much.


def planes_to_glimpse(reader: Reader) -> range:
    """Returns the numbers of a few evenly spaced planes. Of a video it is the first frame."""
    return range(0, 1 if reader.format.is_video else reader.plane_count, math.ceil(reader.plane_count / _MOST_PLANES))


def pixels_to_glimpse(reader: Reader) -> int:
    """Returns about how many pixels a glimpse has to decode."""
    return 2**20 if reader.is_scene else math.prod(reader.plane_shape) * planes_to_glimpse(reader).stop


def some_in_runs(count: int, most: int) -> list[int]:
    """Returns up to `most` of the numbers below `count`, spread out in runs of four, so that some are neighbours."""
    if count <= most:
        return list(range(count))
    return [first + step for first in np.linspace(0, count - 4, most // 4).astype(int).tolist() for step in range(4)]


class Glimpse:
    """One file's thumbnail, some of its values, and the middle of one plane at its own resolution."""

    def __init__(self, pictures: Sequence[Picture], has_partner: bool = True) -> None:
        """Takes the planes that `planes_to_glimpse` names. Only a file with a partner needs a thumbnail."""
        middle = pictures[len(pictures) // 2]
        self.reader, planes = middle.reader, [picture.values for picture in pictures]
        most = _MOST_VALUES if len(planes) > 1 else _MOST_VALUES // 4
        step = math.ceil((len(planes) * math.prod(middle.stored_shape) / most) ** 0.5)
        self.values = np.concatenate([plane[::step, ::step].reshape(-1, plane.shape[2]) for plane in planes])
        top, left = (max(0, side - _CROP) // 2 for side in middle.stored_shape)
        self._middle = middle.values[top : top + _CROP, left : left + _CROP].copy()
        if has_partner:
            self.thumbnail = Thumbnail(planes if middle.dtype == np.uint8 else self._without_outliers(planes))

    def _without_outliers(self, planes: list[np.ndarray]) -> list[np.ndarray]:
        """Clips the planes if they have a hot pixel, whose edges would outweigh all others."""
        low, high = np.percentile(self.values, [0.1, 99.9])
        has_outliers = low < high and max(plane.max() for plane in planes) > 3 * high - 2 * low
        return [np.minimum(plane, np.float32(high)) for plane in planes] if has_outliers else planes

    @property
    def level(self) -> float:
        """How large its values are, apart from a few bright spots."""
        return float(np.percentile(np.abs(self.values.astype(np.float32)), 99))

    @functools.cached_property
    def traits(self) -> np.ndarray:
        """A few numbers in which domains tend to differ: brightness, contrast, colour, sharpness, noise, flatness."""
        values = np.ascontiguousarray(self.values.T, np.float64)
        mean, contrast = values.mean(), values.std() + 1e-9
        rows = self._middle[::2].astype(np.float32)
        steps = np.abs(np.diff(rows, 2, axis=1, append=rows[:, [-1, -1]])).ravel() / np.float32(contrast)
        colour, noise = values.std(axis=0).mean() / contrast, np.partition(steps, steps.size // 4)[steps.size // 4]
        logarithms = np.log([abs(mean) + contrast, contrast, colour + 0.02, steps.mean() + 0.01, noise + 0.02])
        return np.array([*logarithms, mean / (abs(mean) + contrast), 2 * np.mean(steps == 0)])

    def match(self, other: "Glimpse") -> Match:
        """Compares the thumbnails at all shifts. Distances are in mm for scans, and otherwise in pixels."""
        grid = self.reader.grid
        in_mm = grid.unit == "mm"
        spacing = grid.spacing if in_mm else (1,) * len(grid.shape)
        depth = planes_to_glimpse(self.reader).step * (spacing[0] if len(spacing) == 3 else math.prod(grid.shape))
        plane = np.multiply(grid.shape, spacing)[-2:] / SIDE
        return match_of(self.thumbnail, other.thumbnail, (depth, *plane), _REACH_MM * in_mm)
