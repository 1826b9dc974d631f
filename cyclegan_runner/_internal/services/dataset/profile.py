"""What one domain's files hold: their headers, and a bounded sample of their values."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.log.console import with_progress
from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.dataset.crops import choose_window, count_windows
from cyclegan_runner._internal.services.dataset.files import Files
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.enlarged import Enlarged, Factors, enlarged, times
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.grid import IN_MM, Grid
from cyclegan_runner._internal.services.pictures.halves import Half
from cyclegan_runner._internal.services.pictures.intensity import SPIKE, brightest_neighbour, foreground_range
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader
from cyclegan_runner._internal.services.pictures.scans import is_ct, is_scan
from cyclegan_runner._internal.services.pictures.stacked import Stack
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

_PHOTO_HEADERS = 2000  # Of files that hold a volume, a scene or a video, every header is read.
_SAMPLED_FILES, _SAMPLED_PLANES, _SAMPLED_PIXELS = 16, 12, 2**18
_SCANNED_PIXELS = 2**21  # How many of a volume's pixels are searched for its extremes.
_MOST_CLASSES, _WINDOWS_FOR_CLASSES = 256, 256
_SMALL_PHOTO = (256, 256)  # A large photo is sampled at a resolution that just covers this.
_MEASURING = ("CT", "MR", "PT")  # Their files are no label maps, however flat a phantom is.
_SAME_SPACING = 1.02


@dataclass(frozen=True)
class Sampled:
    """Some of one file's values."""

    reader: Reader
    values: np.ndarray  # (pixels, channels), without transparency.
    extremes: tuple[float, float]  # Over more planes than `values` has, since a bright spot may lie in a few.
    peaks: np.ndarray  # Each channel's highest value in those planes that is not a hot pixel.
    is_flat: bool  # Whether it is made of flat regions with sharp edges, as a label map is.
    margin: float = 0  # Of a single picture: the share of its area that is a plain margin.

    @functools.cached_property
    def range(self) -> np.ndarray:
        """Each channel's low and high, as two rows."""
        return np.array(foreground_range(self.values), float)

    @functools.cached_property
    def is_ct(self) -> bool:
        return is_ct(self.reader, self.values)


class Profile:
    """Examines a domain's files once, for the survey's choices, the model's card and the warnings of `check`.

    It does not depend on the crop, the channels or the range in the config, since those are chosen from it.
    """

    def __init__(self, letter: str, files: Files, is_right_half: bool | None = None, enlarge: Factors = 1) -> None:
        """Takes the files of domain "a" or "b".

        `is_right_half` is for pairs side by side, and None for whole pictures. `enlarge` is the key's, for inputs.
        """
        self.letter, self.name, self.files, self._is_right_half = letter, letter.upper(), files, is_right_half
        self._enlarge = enlarge
        self._classes: dict[int, tuple[tuple[float, ...], ...]] = {}
        photos = [number for number, name in enumerate(files.names) if name not in files.kept]
        self._numbers = np.array(files.numbers_of_many + spread_over(photos, _PHOTO_HEADERS))

    @functools.cached_property
    def readers(self) -> list[Reader]:
        """The headers of every volume, scene and video, and of many photos. Only the survey needs so many."""
        readers, numbers = [], self._numbers.tolist()
        for number in with_progress(numbers, len(numbers), "Surveying") if len(numbers) > 1000 else numbers:
            with contextlib.suppress(ImageError):  # Training names bad files.
                readers.append(self.reader(number))
        return readers

    def reader(self, number: int) -> Reader:
        """Opens the domain's part of a file. Raises an ImageError for a bad one."""
        reader = self.files.reader(number)
        if self._enlarge != 1:
            return enlarged(reader, times(reader.grid.shape, self._enlarge))
        return reader if self._is_right_half is None else Half(reader, self._is_right_half)

    @functools.cached_property
    def samples(self) -> list[Sampled]:
        """Some values from each of a few files, evenly spread."""
        samples, numbers = [], spread_over(self._numbers.tolist(), _SAMPLED_FILES)
        for number in with_progress(numbers, len(numbers), "Surveying"):
            with contextlib.suppress(ImageError):
                samples.append(sample_of(self.reader(number)))
        return samples

    @functools.cached_property
    def usual_samples(self) -> list[Sampled]:
        """The samples of the commonest pixel type. Scenes may differ in that, since an offset makes floats."""
        types = Counter(sample.values.dtype for sample in self.samples).most_common(1)
        return [sample for sample in self.samples if sample.reader.is_scene or sample.values.dtype == types[0][0]]

    @property
    def is_grey(self) -> bool:
        """Whether the pictures have no colour, however many channels they are stored in."""
        colours = [each.values.std(axis=1).mean() / (each.values.std() + 1e-30) for each in self.usual_samples]
        return bool(np.median(colours or [0]) < 0.02)

    @property
    def is_photos(self) -> bool:
        """Whether most files are pictures made for the eye: photos, drawings and video."""
        return self.most(reader.format.is_video or _is_photo(reader) for reader in self.readers)

    @property
    def is_scenes(self) -> bool:
        return self.most(reader.is_scene for reader in self.readers)

    @property
    def is_scans(self) -> bool:
        return self.most(map(is_scan, self.readers))

    @property
    def fewest_slices(self) -> int:
        """The number of slices in the thinnest volume. 0 unless every file is a volume."""
        return min(reader.grid.shape[0] if len(reader.grid.shape) == 3 else 0 for reader in self.readers)

    @property
    def typical_slices(self) -> float:
        return float(np.median([reader.grid.shape[0] for reader in self.readers]))

    @property
    def is_microscopy(self) -> bool:
        """Whether most files are fields of view, whose edges mean nothing, and not pictures of one whole thing."""
        return self.most(
            not reader.is_scene
            and reader.grid.unit != "mm"
            and (reader.has_data_channels or reader.is_microscopy)
            and not _is_photo(reader)
            for reader in self.readers
        )

    @property
    def short_side(self) -> float:
        """The median length of a picture's shorter side, in its own pixels."""
        return float(np.median([min(reader.plane_shape) for reader in self.readers]))

    def count_groups(self, by_name: bool) -> int:
        """Counts the patients or, if the headers name fewer than two, the groups that can be held out."""
        files, patients = self.files, {reader.patient for reader in self.readers if reader.patient}
        return (
            len(patients)
            if len(patients) > 1
            else len({files.group(name, by_name) or files.stem(name) for name in files.names})
        )

    def most(self, facts: Iterable[bool]) -> bool:
        """Whether a fact, given for each of `readers`, holds for over half of them."""
        return 2 * sum(facts) > len(self.readers)

    @property
    def picture_count(self) -> int:
        """The number of pictures, counting each slice and frame. A scene is one picture."""
        return len(self.files.names) + sum(reader.plane_count - 1 for reader in self.files.kept.values())

    @property
    def measured_grids(self) -> list[Grid]:
        """The grids of the files that state their pixels' size."""
        return [reader.grid for reader in self.readers if reader.grid.unit in IN_MM]

    @property
    def typical_pixel(self) -> float | None:
        """The median pixel size in mm. None unless most files state one."""
        return self._median([min(grid.spacing[-2:]) * IN_MM[grid.unit] for grid in self.measured_grids])

    @property
    def typical_slice(self) -> float | None:
        """The median distance in mm between a volume's slices. None unless most files state one."""
        return self._median(
            [grid.spacing[0] * IN_MM[grid.unit] for grid in self.measured_grids if len(grid.shape) == 3]
        )

    @property
    def shared_spacing(self) -> list[float | None]:
        """The size in mm of slices, rows and columns: None for each that the files do not all state alike."""
        grids = self.measured_grids
        sizes = np.array([[math.nan, *grid.spacing][-3:] for grid in grids] or [[math.nan] * 3])
        sizes *= [[IN_MM[grid.unit]] for grid in grids] or 1
        return [float(np.median(each)) if each.max() < _SAME_SPACING * each.min() else None for each in sizes.T]

    @property
    def margin(self) -> float:
        """The share of a typical picture's area that is a plain margin."""
        return float(np.median([sample.margin for sample in self.samples] or [0]))

    def classes(self, settings: DatasetConfig) -> tuple[tuple[float, ...], ...]:
        """Finds the classes of label maps. It reads every map, since a missed class could never be a result."""
        if (channels := settings.channels_of(self.letter)) not in self._classes:
            classes: set[tuple[float, ...]] = set()
            for picture in self._every_picture(settings):
                pixels = picture.values.reshape(-1, channels)
                changes = np.append(True, (pixels[1:] != pixels[:-1]).any(axis=1))  # Only these need sorting.
                classes.update(map(tuple, np.unique(pixels[changes], axis=0).tolist()))
                if len(classes) > _MOST_CLASSES:
                    raise UsageError(
                        f"dataset.labels names {self.letter}, but {picture.reader.path} brings it to over "
                        f"{_MOST_CLASSES} values. JPEG and smooth resizing blend labels: save the maps as PNG, or "
                        "leave dataset.labels out."
                    )
            self._classes[channels] = tuple(sorted(classes))
        return self._classes[channels]

    def facts(self) -> dict[str, Any]:
        """Returns the commonest values of each property, for `survey.json` and the log."""
        readers, samples = [each.source if isinstance(each, Enlarged) else each for each in self.readers], self.samples
        found = {
            "kinds": (reader.label for reader in readers),
            "sizes": (_times([*r.plane_shape[::-1], *(n for _, n in r.stack[::-1] if n > 1)]) for r in readers),
            "axes": (reader.axes for reader in readers if reader.axes not in ("YX", "YXS")),
            "channels": (str(reader.own_channels) for reader in readers),
            "types": (sample.values.dtype.name for sample in samples),
            "pixel sizes": (f"{_times(r.grid.spacing[::-1], '.4g')} {r.grid.unit}" for r in readers if r.grid.unit),
            "values": [f"{min(s.extremes[0] for s in samples):g} to {max(s.extremes[1] for s in samples):g}"]
            if samples
            else [],
        }
        counted = {name: Counter(values).most_common() for name, values in found.items()}
        described = {
            name: some_of((value for value, _ in values), limit=2) for name, values in counted.items() if values
        }
        return {"files": len(self.files.names), **described}

    def _median(self, sizes: list[float]) -> float | None:
        return float(np.median(sizes)) if 2 * len(sizes) > len(self.readers) else None

    def _every_picture(self, settings: DatasetConfig) -> Iterator[Picture]:
        """Yields every plane at full size, and many windows of each scene."""
        count, rng = len(self.files.names), np.random.default_rng(0)
        for number in with_progress(range(count), count, "Finding classes"):
            with contextlib.suppress(ImageError):  # Training names bad files.
                reader = self.reader(number).with_channels(settings.channels_of(self.letter))
                if not isinstance(reader, Canvas):
                    yield from reader.pictures()
                    continue
                for _ in range(min(count_windows(reader, settings), _WINDOWS_FOR_CLASSES)):
                    yield choose_window(reader, settings, rng, nearest=True)


def sample_of(reader: Reader) -> Sampled:
    """Reads some of a file's values."""
    own = reader.with_reading(replace(reader.reading, channels=reader.own_channels, must_cover=_SMALL_PHOTO))
    if reader.is_scene:
        values = own.sampled_values()
        peaks = np.partition(values, max(0, len(values) - 2), axis=0)[-2:].min(axis=0)  # One alone may be hot.
        is_flat = values.shape[1] == 1 and np.isin(values, range(32)).all()  # Its sample has no neighbours.
        return Sampled(reader, values, (float(values.min()), float(values.max())), peaks, bool(is_flat))
    area, planes = math.prod(reader.plane_shape), reader.plane_count
    count = 1 if reader.format.is_video else min(_SAMPLED_PLANES, planes)
    kept = {(2 * part + 1) * planes // (2 * count) for part in range(count)}
    numbers = sorted(kept.union([] if reader.format.is_video else spread_over(range(planes), _SCANNED_PIXELS // area)))
    step, found, ends, margin = count * area // _SAMPLED_PIXELS | 1, [], [], 0.0
    peaks, is_flat = (
        np.full(own.own_channels, -np.inf),
        not reader.is_lossy and reader.meaning.get("modality") not in _MEASURING,
    )
    for number, picture in zip(numbers, own.pictures(numbers), strict=True):
        values = picture.values
        ends += [float(values.min()), float(values.max())]
        if values.dtype != np.uint8 and ends[-1] > peaks.min():
            peaks = np.maximum(peaks, _peaks(values))
        if number in kept:
            found.append(values.reshape(-1, values.shape[2])[::step].copy())
            margin = _margin(values) if reader.is_plain else 0
            is_flat = is_flat and _is_flat(values)
    return Sampled(reader, np.concatenate(found), (min(ends), max(ends)), peaks, is_flat, margin)


def _peaks(pixels: np.ndarray) -> np.ndarray:
    floor = np.median(pixels[::4, ::4], axis=(0, 1))
    above = pixels.astype(np.float32) - floor
    return np.asarray(floor + above.max(axis=(0, 1), where=above <= SPIKE * brightest_neighbour(above), initial=0))


def _is_flat(pixels: np.ndarray) -> bool:
    """Whether nearly every value fills a region. Those of a dark photo or of a smooth edge stand alone."""
    numbers = pixels @ 256.0 ** np.arange(pixels.shape[2])
    corner = numbers[:-1, :-1]
    is_inside = (corner == numbers[1:, :-1]) & (corner == numbers[:-1, 1:]) & (corner == numbers[1:, 1:])
    if not is_inside.any() or pixels.min() < 0 or (pixels % 1).any():
        return False
    values, counts = np.unique(numbers, return_counts=True)
    is_foreground = corner != values[counts.argmax()]
    has_regions = (
        len(np.unique(corner[is_inside])) >= 0.8 * len(values)
        and is_inside[is_foreground].sum() >= 0.4 * is_foreground.sum()
    )
    is_binary = len(values) <= 2 and counts.min() > 3  # Even if its lines are one pixel wide.
    return bool(is_binary) or (len(values) <= _MOST_CLASSES and bool(has_regions))


def _margin(pixels: np.ndarray) -> float:
    """Returns the share of the image that lies outside the box around all that differs from its corner."""
    small = pixels[:: 1 + len(pixels) // 256, :: 1 + pixels.shape[1] // 256].astype(np.float32)
    differs = np.abs(small - small[0, 0]).max(axis=2) > 0.04 * np.ptp(small)  # Above a JPEG's noise.
    rows, columns = (np.flatnonzero(differs.any(axis=axis)) for axis in (1, 0))
    return float(1 - (np.ptp(rows) + 1) * (np.ptp(columns) + 1) / differs.size) if rows.size else 0


def _is_photo(reader: Reader) -> bool:
    if isinstance(reader, Stack):  # A colour photo stays one when a mask or a depth map is added to it.
        return any(_is_photo(part) and part.own_channels == 3 for part in reader.parts)
    return reader.format.is_photo and reader.is_plain and not (reader.has_data_channels or reader.is_microscopy)


def _times(sides: Iterable[float], style: str = "") -> str:
    return "×".join(format(side, style) for side in sides)
