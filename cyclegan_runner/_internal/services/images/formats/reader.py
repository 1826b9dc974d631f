"""What every kind of file provides."""

import copy
import dataclasses
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from cyclegan_runner._internal.services.images.cache import Cache
from cyclegan_runner._internal.services.images.decoded import Decoded, ImageError, decoding, finished, wrong_channels
from cyclegan_runner._internal.services.images.pixels import PixelFormat, percentile_range
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

Size = tuple[int, int]  # Height and width.
Planes = Iterator[np.ndarray]
LARGE_PIXELS = 1e6  # Smaller photos decode quickly, and are neither reduced nor cached.
_SAMPLED_PLANES, _SAMPLED_PIXELS = 512, 2**23


class PixelSize(NamedTuple):
    value: float
    unit: str  # "µm", "m" or "°".


class NoImageError(ImageError):
    """The file is sound, but holds no picture, as a DICOMDIR does not."""


@dataclass(frozen=True)
class Reading:
    """How to read. The `dataset` keys of the same names say more."""

    channels: int = 3
    max_megapixels: float = MAX_MEGAPIXELS
    pages: str = "auto"  # Or "fitting": channels, if only that gives the wanted number.
    slice_axis: str | int = "auto"
    first_rules: bool = False  # As release 0.1 did: each file is one picture, and colour profiles are ignored.
    must_cover: Size | None = None  # A large photo may be decoded at a lower resolution that still covers this.
    cache: Cache = field(default_factory=Cache)

    def check_size(self, height: int, width: int, channels: int) -> None:
        """Call it before decoding that much at once."""
        if height * width * max(1, channels / 4) > self.max_megapixels * 1e6:
            raise ImageError(
                f"{width}×{height}×{channels} is over the limit of {self.max_megapixels:g} megapixels "
                "(raise dataset.max_megapixels, or --max-megapixels in translate)"
            )


class Reader(ABC):
    """A file, or a series of files, as numbered planes of one size. Making one reads only headers."""

    kind: str  # For people.
    size: Size
    channels: int  # As stored.
    count = 1
    axes = "YX"
    pixel_size: PixelSize | None = None
    corners: np.ndarray | None = None  # Where its outermost pixels are in the world, in units of `spacing`'s.
    spacing = 1.0
    series: Hashable = None  # The same for all files that make up one volume.
    series_id = patient = ""  # A DICOM header's ids. They keep splits apart, and are never shown or stored.
    is_plain = False  # One picture in one file.
    has_data_channels = False  # Its channels are not red, green, blue and alpha.
    has_absolute_units = False
    skips_empty = False
    run_length = 1  # How many planes in a row cost little more than one of them.

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading
        self.files = [path]
        self.stack: dict[str, int] = {}  # If planes run along named axes: each one's length, the slowest first.

    def planes(self, numbers: Sequence[int] | None = None) -> Planes:
        """All planes, or those of these ascending numbers. Each is upright (height, width, channels)."""
        self._refuse_to_mix_data()
        with decoding():
            for decoded in self._decode(range(self.count) if numbers is None else numbers):
                yield finished(
                    decoded._replace(profile=None) if self.reading.first_rules else decoded, self.reading.channels
                )

    def _refuse_to_mix_data(self) -> None:
        """Three stains or bands are not red, green and blue, so they have no grey."""
        if self.has_data_channels and self.channels != self.reading.channels and not self.reading.first_rules:
            raise wrong_channels(self.channels, self.reading.channels)

    def with_channels(self, channels: int) -> Self:
        other = copy.copy(self)
        for name, _ in inspect.getmembers(type(self), lambda member: isinstance(member, functools.cached_property)):
            vars(other).pop(name, None)
        other.reading = dataclasses.replace(self.reading, channels=channels)
        return other

    def plane(self, number: int = 0) -> np.ndarray:
        [pixels] = self.planes([number])
        return pixels

    def middle(self) -> tuple[int, str]:
        """The number of the plane in the middle, and where that is in words: `slice 3 of 5`."""
        axes = self.stack or {"frame" if "T" in self.axes else "slice": self.count}
        number = np.ravel_multi_index([length // 2 for length in axes.values()], tuple(axes.values()))
        return int(number), ", ".join(f"{name} {n // 2 + 1} of {n}" for name, n in reversed(axes.items()) if n > 1)

    def sampled_values(self) -> np.ndarray:
        """Values from all over the file: every one, unless it is large."""
        numbers = range(0, self.count, -(-self.count // _SAMPLED_PLANES))
        step = (1 + len(numbers) * self.size[0] * self.size[1] // _SAMPLED_PIXELS) | 1  # Odd, to visit all columns.
        return np.concatenate([plane.reshape(-1, plane.shape[2])[::step].flatten() for plane in self.planes(numbers)])

    @functools.cached_property
    def own_range(self) -> tuple[float, float]:
        return percentile_range(self.sampled_values())

    @abstractmethod
    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]: ...

    @abstractmethod
    def result_suffix(self, target: PixelFormat) -> str | None:
        """None if each of `files` has a result of its own name."""

    @abstractmethod
    def write(self, paths: list[Path], planes: Planes, target: PixelFormat) -> None:
        """Writes translated planes in this file's form, with what it says of their place and size."""
