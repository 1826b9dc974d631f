"""What scenes and slides share: one picture that may be too large to load, and is read in windows."""

import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from cyclegan_runner._internal.services.images.decoded import Decoded, cast, decoding, finished
from cyclegan_runner._internal.services.images.formats.reader import Reader, Size
from cyclegan_runner._internal.services.images.pixels import Box, PixelFormat, resize

_PROBES, _PROBE_SIDE = 16, 64  # A grid of so many probes each way samples a large file.
_BAND_ROWS = 512
_GLASS, _BLACK = 220, 15  # In 8 bits. Tissue is darker than the first in some colour, and brighter than the second.


class Canvas(Reader):
    """Its `write` takes bands of rows, from the top, in place of planes. No-data pixels in them are masked."""

    levels: list[Size]  # The pyramid, from full size down.
    is_slide = False

    @abstractmethod
    def _region(self, level: int, rows: slice, columns: slice) -> tuple[Decoded, np.ndarray | None]:
        """The stored pixels, and which of them are no-data."""

    def window(self, box: Box, size: Size, nearest: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The box, resized, in the file's pixel type; and which of its pixels show something, and not glass or no-data.

        No-data pixels take the file's median, so that they disturb neither resizing nor a network. In labels
        and masks, which are resized by `nearest` neighbour, they are 0.
        """
        shrink = min((box[3] - box[1]) / size[0], (box[2] - box[0]) / size[1])
        fine_enough = [n for n, (height, _) in enumerate(self.levels) if self.size[0] / height <= 1.01 * shrink]
        level = 0 if nearest else max(fine_enough, default=0)
        height, width = self.levels[level]
        left, top, right, bottom = np.multiply(box, [width / self.size[1], height / self.size[0]] * 2).tolist()
        is_exact = (bottom - top, right - left) == size and top % 1 == left % 1 == 0
        rim = 0 if is_exact else math.ceil(2 * max(1, (bottom - top) / size[0]))  # What the bicubic filter sees.
        rows = slice(max(0, int(top) - rim), min(height, math.ceil(bottom) + rim))
        columns = slice(max(0, int(left) - rim), min(width, math.ceil(right) + rim))
        pixels, missing = self._finished_region(level, rows, columns)
        if missing.any() and not nearest:
            pixels = np.where(missing[..., None], self._median.astype(pixels.dtype), pixels)
        if not is_exact:
            inner = (
                left - columns.start,
                top - rows.start,
                min(right, width) - columns.start,
                min(bottom, height) - rows.start,
            )
            pixels = cast(resize(pixels, size, inner, nearest), pixels.dtype)
            missing = resize(missing[..., None], size, inner, nearest=True)[..., 0]
        return pixels, self._shows_something(pixels, missing)

    def refuse_if_too_wide(self) -> None:
        """For work that holds a band of the file's whole width: decoding compressed strips, and writing a result."""
        self.reading.check_size(min(self.size[0], _BAND_ROWS), self.size[1], self.channels)

    def missing(self, rows: slice, columns: slice) -> np.ndarray | None:
        """Which of these pixels are no-data. None if the file has no such thing."""
        return None

    @functools.cached_property
    def coverage(self) -> np.ndarray:
        """For each cell of a coarse grid over the file, the share of it that seems to show something."""
        level = len(self.levels) - 1
        return np.array([[self._shows_something(*probe).mean() for probe in row] for row in self._probes(level)])

    def sampled_values(self) -> np.ndarray:
        return self._sampled_pixels().ravel()

    def _sampled_pixels(self) -> np.ndarray:
        found = np.concatenate([pixels[~missing] for row in self._probes(0) for pixels, missing in row])
        return found if found.size else np.zeros((1, self.reading.channels), found.dtype)

    @functools.cached_property
    def _median(self) -> np.ndarray:
        return np.asarray(np.median(self._sampled_pixels(), axis=0))

    def _probes(self, level: int) -> list[list[tuple[np.ndarray, np.ndarray]]]:
        """The middles of a grid's cells. In a small file those are the whole cells."""
        spans = []
        for length in self.levels[level]:
            edges = np.linspace(0, length, min(_PROBES, -(-length // _PROBE_SIDE)) + 1).astype(int).tolist()
            starts = [(max(start, (start + end - _PROBE_SIDE) // 2), end) for start, end in itertools.pairwise(edges)]
            spans.append([slice(start, min(end, start + _PROBE_SIDE)) for start, end in starts])
        return [[self._finished_region(level, rows, columns) for columns in spans[1]] for rows in spans[0]]

    def _shows_something(self, pixels: np.ndarray, missing: np.ndarray) -> np.ndarray:
        if self.is_slide and pixels.dtype == np.uint8 and not self.has_data_channels and self.channels >= 3:
            return np.asarray((pixels[..., :3].min(axis=2) < _GLASS) & (pixels[..., :3].max(axis=2) > _BLACK))
        return ~missing

    def _finished_region(self, level: int, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        self._refuse_to_mix_data()
        self.reading.check_size(rows.stop - rows.start, columns.stop - columns.start, self.channels)
        with decoding():
            decoded, missing = self._region(level, rows, columns)
            if missing is None:
                missing = np.zeros(decoded.pixels.shape[:2], bool)
            elif missing.any():
                decoded = decoded._replace(pixels=np.where(missing[..., None], 0, decoded.pixels))
            return finished(decoded._replace(orientation=1), self.reading.channels), missing

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        yield Decoded(self.window((0, 0, self.size[1], self.size[0]), self.size)[0])

    def result_suffix(self, target: PixelFormat) -> str:
        return ".tif"
