"""The two things that pixels can be read from: a `Reader` for a file, and a `Picture` in memory."""

import copy
import functools
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ChannelError, Decoded, ImageError, decoding, finished
from cyclegan_runner._internal.services.pictures.formats.header import Header
from cyclegan_runner._internal.services.pictures.formats.table import FORMATS, Format
from cyclegan_runner._internal.services.pictures.grid import Grid, Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity, Range, foreground_range, percentile_range
from cyclegan_runner._internal.services.pictures.resampling import pixels_needed, resample
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

Slabs = Iterator[np.ndarray]  # A result in parts, in order: each plane or, for a scene, bands of rows from the top.
LARGE_PIXELS = 1e6  # Smaller photos decode quickly, so they are neither decoded at a lower resolution nor cached.
SLICE = "slice"  # The name in `Reader.stack` of a volume's z axis.
SAMPLED_PLANES, SAMPLED_PIXELS = 512, 2**23


class NoImageError(ImageError):
    """The file is to be skipped without complaint, as a DICOMDIR is."""


@dataclass(frozen=True)
class Reading:
    """How to read files. The `dataset` keys of the same names say more."""

    channels: int = 3
    max_megapixels: float = MAX_MEGAPIXELS
    pages: str = "auto"  # Or "fitting": pages are channels if that gives the wanted number, and otherwise slices.
    slice_axis: str | int = "auto"
    skip_formats: tuple[str, ...] = ()
    calibrate: bool = True
    correct_scenes: bool = True
    even_slices: bool = False  # Repeat DICOM slices that lie far apart, so that all slabs are about equally thick.
    seconds: tuple[float, float] | None = None  # Of a video, only the frames from the first time up to the second.
    keep_metadata: bool = False  # Whether a photo's or video's result gets its positions, names and serial numbers.
    must_cover: Shape | None = None  # A large photo may be decoded at a lower resolution that still covers this.
    cache: Cache = field(default_factory=Cache)

    @property
    def of_headers(self) -> Hashable:
        """The options that decide what a file's header is taken to say. The others only change how it is decoded."""
        values = self.calibrate, self.correct_scenes
        return self.max_megapixels, self.pages, self.slice_axis, self.skip_formats, *values, self.seconds

    def check_size(self, height: int, width: int, channels: int) -> None:
        """Raises an ImageError if this size is over `max_megapixels`. Call it before decoding this much at once."""
        if height * width * max(1, channels / 4) > self.max_megapixels * 1e6:
            raise ImageError(
                f"{width}×{height}×{channels} is over the limit of {self.max_megapixels:g} megapixels",
                fix="raise dataset.max_megapixels, or --max-megapixels in translate",
            )


@dataclass(frozen=True)
class Picture:
    """Pixels in memory, and where they lie."""

    values: np.ndarray
    """The pixels, (*axes, channels). They span `grid`, but a large photo's may be decoded at a lower resolution."""
    grid: Grid
    reader: "Reader"
    is_scene: bool = False
    """Whether it is a window of a slide or scene."""
    foreground: float = 1
    """The share of such a window that shows something, and not glass or no-data."""
    content: Region | None = None
    """The part of a scan's slice that training should look at, in shares of its sides."""

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def stored_shape(self) -> Shape:
        return self.values.shape[:-1]

    def pixels_in(self, region: Region) -> np.ndarray:
        return self.values[region.slices]

    @functools.cached_property
    def percentiles(self) -> tuple[float, float]:
        """The low and high percentiles: a photo's own, or the whole file's for a slice, frame or window."""
        return percentile_range(self.values) if self.reader.is_plain and not self.is_scene else self.reader.percentiles

    @functools.cached_property
    def foreground_range(self) -> Range:
        """Each channel's low and high, taken from the same pixels as `percentiles`."""
        is_own = self.reader.is_plain and not self.is_scene
        return foreground_range(self.values) if is_own else self.reader.foreground_range

    def clipped(self, intensity: Intensity) -> "Picture":
        return replace(self, values=intensity.clipped(self.values))

    def read(self, on: Grid, *, nearest: bool = False) -> "Picture":
        """Returns this picture, or a part of it, resampled to the grid `on`. Labels and masks need `nearest`."""
        region = self.grid.resized(self.stored_shape).region_of(on)
        return Picture(resample(self.values, region, on.shape, nearest), on, self.reader, self.is_scene)


class Reader(ABC):
    """Reads a file, or a series of files. Making one reads only headers.

    A file has one or more frames, such as time points, and each frame lies on `grid`. A plane is one slice of one
    frame. A subclass describes its file in the attributes, decodes planes, and writes a result in the file's form.
    """

    format: Format = FORMATS["photo"]  # Set by `open_file`.
    label: str  # What kind of file it is, for messages. No code depends on it.
    grid: Grid
    channels: int  # As stored.
    stack: Sequence[tuple[str, int]] = ()  # The name and length of each axis that numbers planes, the slowest first.
    axes = "YX"  # The axes' letters, for messages.
    series: Hashable = None  # The same for all files that `join` into one volume.
    series_id = patient = ""  # A DICOM header's ids. They keep splits apart, and are never shown or stored.
    # What the values are, as JSON: a modality, channel names. Models store it, so it holds nothing personal.
    meaning: Mapping[str, Any] = MappingProxyType({})

    is_plain = False  # One picture in one file.
    is_scene = False  # A slide or map, which is read in windows.
    is_microscopy = False  # Its metadata is that of a microscope's software.
    is_lossy = False  # Compression has left noise on its flat areas.
    has_data_channels = False  # Its channels are not red, green, blue and alpha.
    has_absolute_units = False
    other_files: Sequence[Path] = ()  # Files that are read besides `files`, and have no result of their own.
    run_length = 1  # How many planes in a row cost little more to decode than one.

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading
        self.files = [path]

    @classmethod
    def open(cls, header: Header, reading: Reading) -> "Reader | None":
        """Returns a reader for a file with this format's signature, or None to pass the file to the next format."""
        return cls(header.path, reading)

    def join(self, others: list[Self]) -> None:
        """Adds the other files of the same volume, such as the slices of a DICOM series, to this reader."""
        raise NotImplementedError

    @abstractmethod
    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        """Decodes the planes of these ascending numbers."""

    @abstractmethod
    def result_suffix(self, target: Intensity) -> str | None:
        """Returns the extension of the result's file. None if each of `files` has a result of its own name."""

    @abstractmethod
    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        """Writes a translation of this file in the same form, and with the same geometry."""

    def as_stored(self, slabs: Slabs) -> Slabs:
        """Takes a result for each plane, and yields one for each plane that the file stores, in the file's order."""
        return slabs

    @property
    def in_place_of_nan(self) -> np.ndarray | float | None:
        """What the file's NaNs are read as, if it has any: its lowest value, or each channel's."""
        return None

    def for_results_of(self, shape: Shape) -> Self:
        """Returns a reader that writes results whose grid has this shape, and states their pixels' size."""
        return self

    @property
    def skips_empty(self) -> bool:
        """Whether training leaves out its planes of one flat value."""
        return self.format.is_volume

    @property
    def plane_shape(self) -> Shape:
        return self.grid.shape[-2:]

    @property
    def plane_count(self) -> int:
        return math.prod(length for _, length in self.stack)

    def read(self, on: Grid, frame: int = 0, *, nearest: bool = False) -> Picture:
        """Reads one frame, or a part of it, resampled to the grid `on`. Only the slices that are needed are decoded."""
        if len(self.grid.shape) == 2:
            return self.picture(frame).read(on, nearest=nearest)
        slices = pixels_needed(self.grid.region_of(on), on.shape, self.grid.shape).slices[0]
        values = np.stack([picture.values for picture in self.pictures(self.plane_numbers[frame, slices].tolist())])
        stored = self.grid.part(Region.of(values.shape[:-1], (slices.start, 0, 0)))
        return Picture(values, stored, self).read(on, nearest=nearest)

    def pictures(self, numbers: Sequence[int] | None = None) -> Iterator[Picture]:
        """Yields all planes, or those of these ascending numbers, in one pass over the file.

        Each is 2-D and upright.
        """
        numbers = range(self.plane_count) if numbers is None else numbers
        self._refuse_to_mix_data()
        with decoding():
            for number, decoded in zip(numbers, self._decode(numbers), strict=True):
                values, grid = finished(decoded, self.reading.channels), self._grid_of_plane(number)
                # A PNG may state its orientation only after its pixels, so the header can have the sides swapped.
                is_turned = (values.shape[0] - values.shape[1]) * (grid.shape[0] - grid.shape[1]) < 0
                yield Picture(values, grid.transposed() if is_turned else grid, self, self.is_scene)

    def picture(self, number: int = 0) -> Picture:
        [picture] = self.pictures([number])
        return picture

    def middle(self) -> tuple[int, str]:
        """Returns the number of the plane in the middle, and where that is in words: `slice 3 of 5`."""
        number = functools.reduce(lambda number, axis: number * axis[1] + axis[1] // 2, self.stack, 0)
        return number, ", ".join(f"{name} {n // 2 + 1} of {n}" for name, n in reversed(self.stack) if n > 1)

    def sampled_values(self) -> np.ndarray:
        """Returns (pixels, channels) from all over the file: every pixel, unless the file is large."""
        numbers = range(0, self.plane_count, math.ceil(self.plane_count / SAMPLED_PLANES))
        step = (1 + len(numbers) * math.prod(self.plane_shape) // SAMPLED_PIXELS) | 1  # Odd, to visit all columns.
        planes = (picture.values for picture in self.pictures(numbers))
        return np.concatenate([plane.reshape(-1, plane.shape[2])[::step].copy() for plane in planes])

    @functools.cached_property
    def percentiles(self) -> tuple[float, float]:
        return percentile_range(self.sampled_values())

    @functools.cached_property
    def foreground_range(self) -> Range:
        return foreground_range(self.sampled_values())

    @functools.cached_property
    def dtype(self) -> np.dtype:
        """The type of the decoded pixels, which is not always the type in the header."""
        return self.read(self.grid.part(Region.of([1] * len(self.grid.shape)))).dtype

    @property
    def own_channels(self) -> int:
        """The number of stored channels, not counting transparency."""
        return self.channels - (self.channels in (2, 4) and not self.has_data_channels)

    def with_channels(self, channels: int) -> Self:
        """Returns a reader of the same file that converts to another number of channels."""
        return self.with_reading(replace(self.reading, channels=channels))

    def with_reading(self, reading: Reading) -> Self:
        """Returns a reader of the same file. The options in `Reading.of_headers` must be the same."""
        other = copy.copy(self)
        for name, _ in inspect.getmembers(type(self), lambda member: isinstance(member, functools.cached_property)):
            vars(other).pop(name, None)
        other.reading = reading
        return other

    @functools.cached_property
    def plane_numbers(self) -> np.ndarray:
        """The numbers of a volume's planes, as a (frames, slices) array."""
        names, lengths = zip(*self.stack, strict=True)
        numbers = np.arange(self.plane_count).reshape(lengths)
        return np.moveaxis(numbers, names.index(SLICE), -1).reshape(-1, self.grid.shape[0])

    def _grid_of_plane(self, number: int) -> Grid:
        if len(self.grid.shape) == 2:
            return self.grid
        names, lengths = zip(*self.stack, strict=True)
        return self.grid.slice(int(np.unravel_index(number, lengths)[names.index(SLICE)]))

    def _refuse_to_mix_data(self) -> None:
        """Refuses to convert data channels: stains or bands are not red, green and blue, so they have no grey."""
        if self.has_data_channels and self.channels != self.reading.channels:
            raise ChannelError(self.channels, self.reading.channels)


Readable = Reader | Picture


class Derived(Reader):
    """Shows another reader's file in another way. It is described as that file is, and results take its form."""

    def __init__(self, source: Reader) -> None:
        super().__init__(source.path, source.reading)
        self.source = source
        described = (
            "format label grid channels stack axes meaning files other_files series series_id patient run_length"
        )
        flags = "is_scene is_microscopy is_lossy has_data_channels has_absolute_units"
        for name in f"{described} {flags}".split():
            setattr(self, name, getattr(source, name))

    @property
    def skips_empty(self) -> bool:
        return self.source.skips_empty

    def as_stored(self, slabs: Slabs) -> Slabs:
        return self.source.as_stored(slabs)

    def result_suffix(self, target: Intensity) -> str | None:
        return self.source.result_suffix(target)

    @property
    def in_place_of_nan(self) -> np.ndarray | float | None:
        return self.source.in_place_of_nan

    def for_results_of(self, shape: Shape) -> Self:
        other = copy.copy(self)
        other.source = self.source.for_results_of(shape)
        return other

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        self.source.write(paths, slabs, target)


class Slab(Picture):
    """Neighbouring slices of a volume, as one picture of three axes.

    It stacks only the pixels that are asked for, since a training crop is a small part of its slices.
    """

    slices: Sequence[Picture]

    def __init__(self, slices: Sequence[Picture], grid: Grid, content: Region | None) -> None:
        vars(self).update(slices=slices, grid=grid, reader=slices[0].reader, content=content)  # `Picture` is frozen.

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.stack([each.values for each in self.slices])

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{each.dtype for each in self.slices})

    @property
    def stored_shape(self) -> Shape:
        return len(self.slices), *self.slices[0].stored_shape

    def pixels_in(self, region: Region) -> np.ndarray:
        depth, rows, columns = region.slices
        return np.array([each.values[rows, columns] for each in self.slices[depth]])
