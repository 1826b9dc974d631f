"""What scenes and slides share: one picture that may be too large to load, and is read in windows."""

import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import Decoded, cast, decoding, finished
from cyclegan_runner._internal.services.pictures.grid import Grid, Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader
from cyclegan_runner._internal.services.pictures.resampling import pixels_needed, resample

_PROBES, _PROBE_SIDE = 16, 64  # A large file is sampled by 16 × 16 small windows, spread evenly.
_BAND_ROWS = 512
_GLASS, _BLACK = 220, 15  # 8-bit levels. A pixel of tissue has one colour below the first, and one above the second.


class Canvas(Reader):
    """The base of the readers of scenes and slides, which read windows from a pyramid of resolutions."""

    is_scene = True
    levels: list[Shape]  # The pyramid, from full size down.
    is_slide = False  # Its background is glass. A map's is no-data.

    @abstractmethod
    def _region(self, level: int, region: Region) -> tuple[Decoded, np.ndarray | None]:
        """Returns the stored pixels of a level of the pyramid, and which of them are no-data."""

    def read(self, on: Grid, frame: int = 0, *, nearest: bool = False) -> Picture:
        """Reads from the coarsest level that has enough detail, and keeps the file's pixel type.

        No-data pixels take the file's median, so that they disturb neither resampling nor a network. In labels
        and masks, which are read with `nearest`, they are 0.
        """
        shrink = min(np.divide(self.grid.region_of(on).extent, on.shape))
        fine_enough = [n for n, shape in enumerate(self.levels) if self.grid.shape[0] / shape[0] <= 1.01 * shrink]
        level = 0 if nearest else max(fine_enough, default=0)
        stored = self.grid.resized(self.levels[level])
        box = stored.region_of(on)
        needed = pixels_needed(box, on.shape, stored.shape)
        pixels, missing = self._finished_region(level, needed)
        if missing.any() and not nearest:
            pixels = np.where(missing[..., None], self._median.astype(pixels.dtype), pixels)
        wanted = box.relative_to(needed)
        values = cast(resample(pixels, wanted, on.shape, nearest), pixels.dtype)
        missing = resample(missing[..., None], wanted, on.shape, nearest=True)[..., 0]
        return Picture(values, on, self, is_scene=True, foreground=self._foreground(values, missing))

    def refuse_if_too_wide(self) -> None:
        """Raises an ImageError if a band of the file's whole width is over the size limit.

        Decoding compressed strips and writing a result both hold such a band in memory.
        """
        self.reading.check_size(min(self.grid.shape[0], _BAND_ROWS), self.grid.shape[1], self.channels)

    @functools.cached_property
    def coverage(self) -> np.ndarray:
        """A coarse map of the file: for each cell, an estimate of the share that is foreground."""
        level = len(self.levels) - 1
        return np.array([[self._foreground(*probe) for probe in row] for row in self._probes(level)])

    def sampled_values(self) -> np.ndarray:
        found = np.concatenate([pixels[~missing] for row in self._probes(0) for pixels, missing in row])
        return found if found.size else np.zeros((1, self.reading.channels), found.dtype)

    def glimpse(self) -> np.ndarray:
        """Returns (pixels, channels) from a few windows, without no-data. It is far quicker than `sampled_values`."""
        windows = (self._finished_region(0, region) for region in self._diagonal())
        return np.concatenate([pixels[~missing] for pixels, missing in windows])

    def _diagonal(self) -> list[Region]:
        shape = np.minimum(self.grid.shape, 2 * _PROBE_SIDE)
        corners = (np.subtract(self.grid.shape, shape) * sixths // 6 for sixths in (1, 3, 5))
        return list(dict.fromkeys(Region.of(shape.tolist(), corner.tolist()) for corner in corners))

    @functools.cached_property
    def _median(self) -> np.ndarray:
        return np.asarray(np.median(self.sampled_values(), axis=0))

    def _probes(self, level: int) -> list[list[tuple[np.ndarray, np.ndarray]]]:
        """Divides a level into cells, and reads the middle of each. In a small file, that is the whole cell."""
        spans = []
        for length in self.levels[level]:
            edges = np.linspace(0, length, min(_PROBES, math.ceil(length / _PROBE_SIDE)) + 1).astype(int).tolist()
            starts = [(max(start, (start + end - _PROBE_SIDE) // 2), end) for start, end in itertools.pairwise(edges)]
            spans.append([(start, min(end, start + _PROBE_SIDE)) for start, end in starts])
        return [
            [self._finished_region(level, Region((top, left), (bottom, right))) for left, right in spans[1]]
            for top, bottom in spans[0]
        ]

    def _foreground(self, pixels: np.ndarray, missing: np.ndarray) -> float:
        if self.is_slide and pixels.dtype == np.uint8 and not self.has_data_channels and self.channels >= 3:
            return float(np.mean((pixels[..., :3].min(axis=2) < _GLASS) & (pixels[..., :3].max(axis=2) > _BLACK)))
        return float(np.mean(~missing))

    def _finished_region(self, level: int, region: Region) -> tuple[np.ndarray, np.ndarray]:
        self._refuse_to_mix_data()
        self.reading.check_size(region.shape[0], region.shape[1], self.channels)
        with decoding():
            decoded, missing = self._region(level, region)
            if missing is None:
                missing = np.zeros(region.shape, bool)
            elif missing.any():
                decoded = decoded._replace(pixels=np.where(missing[..., None], 0, decoded.pixels))
            return finished(decoded._replace(orientation=1), self.reading.channels), missing

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        yield Decoded(self.read(self.grid).values)

    def result_suffix(self, target: Intensity) -> str | None:
        return ".tif"
