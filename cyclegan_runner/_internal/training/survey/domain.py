"""What the survey finds in one domain: its files' headers, and a bounded sample of their values."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.log.console import with_progress
from cyclegan_runner._internal.ground.spread import spread_over
from cyclegan_runner._internal.services.pictures.body import is_scan
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.hounsfield import is_ct
from cyclegan_runner._internal.services.pictures.intensity import foreground_range
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner.data_loader._internal import Files, Location, empty_folder, reading_of
from cyclegan_runner.utils.errors import some_of
from cyclegan_runner.utils.schema import DatasetConfig

_PHOTO_HEADERS = 2000  # Of files that hold a volume, a scene or a video, every header is read.
_SAMPLED_FILES, _SAMPLED_PLANES, _SAMPLED_PIXELS = 16, 12, 2**18
_PHOTO_KINDS = frozenset("JPEG MPO PNG BMP WEBP GIF PPM AVIF HEIF TIFF".split())


@dataclass(frozen=True)
class Sampled:
    reader: Reader
    values: np.ndarray  # (pixels, channels), without transparency.

    @functools.cached_property
    def range(self) -> np.ndarray:
        """Each channel's low and high, as two rows."""
        return np.array(foreground_range(self.values), float)

    @functools.cached_property
    def is_ct(self) -> bool:
        return is_ct(self.reader, self.values)


class Domain:
    def __init__(self, letter: str, location: Location, settings: DatasetConfig, half: int | None = None) -> None:
        """`half` is 0 or 1 if the domain is the left or the right of each picture."""
        self.letter, self.name, self._half = letter, letter.upper(), half
        self.files = Files(location, replace(reading_of(settings, 3), must_cover=(256, 256)))
        if not self.files.names:
            raise empty_folder(*location)
        photos = [file for file, name in enumerate(self.files.names) if name not in self.files.kept]
        looked_at = spread_over(photos, _PHOTO_HEADERS)
        self.readers: list[Reader] = list(self.files.kept.values())
        for file in with_progress(looked_at, len(looked_at), "Surveying") if len(photos) > 1000 else looked_at:
            with contextlib.suppress(ImageError):  # The loader names bad files.
                self.readers.append(self.files.reader(file))

    @functools.cached_property
    def samples(self) -> list[Sampled]:
        samples, readers = [], spread_over(self.readers, _SAMPLED_FILES)
        for reader in with_progress(readers, len(readers), "Surveying"):
            with contextlib.suppress(ImageError):
                samples.append(Sampled(reader, self._values_of(reader.with_channels(reader.own_channels))))
        return samples

    @property
    def is_photos(self) -> bool:
        """Whether most files are pictures made for the eye: photos, drawings and video."""
        return self.most(
            reader.is_film or (reader.kind in _PHOTO_KINDS and _is_one_picture(reader)) for reader in self.readers
        )

    @property
    def is_scenes(self) -> bool:
        return self.most(reader.is_scene for reader in self.readers)

    @property
    def is_scans(self) -> bool:
        return self.most(map(is_scan, self.readers))

    @property
    def fewest_slices(self) -> int:
        """0 unless every file is a volume."""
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
            and (reader.has_data_channels or reader.kind in ("ImageJ TIFF", "OME-TIFF"))
            for reader in self.readers
        )

    @property
    def short_side(self) -> float:
        """A typical picture's, in its own pixels."""
        return float(np.median([min(self.plane_of(reader)) for reader in self.readers]))

    @property
    def case_count(self) -> int:
        patients = {reader.patient for reader in self.readers if reader.patient}
        return len(patients) if len(patients) > 1 else len(set(map(self.files.case, self.files.names)))

    def most(self, facts: Iterable[bool]) -> bool:
        return 2 * sum(facts) > len(self.readers)

    def plane_of(self, reader: Reader) -> tuple[int, int]:
        return reader.plane_shape[0], max(1, reader.plane_shape[1] // (1 if self._half is None else 2))

    def facts(self) -> dict[str, Any]:
        """For `survey.json` and the log: the commonest values of each property."""
        readers, samples = self.readers, self.samples
        found = {
            "kinds": (reader.kind for reader in readers),
            "sizes": (_times([*self.plane_of(r)[::-1], *(n for _, n in r.stack[::-1] if n > 1)]) for r in readers),
            "axes": (reader.axes for reader in readers if reader.axes not in ("YX", "YXS")),
            "channels": (str(reader.own_channels) for reader in readers),
            "types": (sample.values.dtype.name for sample in samples),
            "pixel sizes": (f"{_times(r.grid.spacing[::-1], '.4g')} {r.grid.unit}" for r in readers if r.grid.unit),
            "values": [f"{min(s.values.min() for s in samples):g} to {max(s.values.max() for s in samples):g}"]
            if samples
            else [],
        }
        counted = {name: Counter(values).most_common() for name, values in found.items()}
        described = {
            name: some_of((value for value, _ in values), limit=2) for name, values in counted.items() if values
        }
        return {"files": len(self.files.names), **described}

    def _values_of(self, reader: Reader) -> np.ndarray:
        if reader.is_scene:
            return reader.sampled_values()
        count = 1 if reader.is_film else min(_SAMPLED_PLANES, reader.plane_count)
        numbers = [(2 * part + 1) * reader.plane_count // (2 * count) for part in range(count)]
        step, found = count * math.prod(reader.plane_shape) // _SAMPLED_PIXELS | 1, []
        for picture in reader.pictures(numbers):
            values = picture.values if self._half is None else np.array_split(picture.values, 2, axis=1)[self._half]
            found.append(values.reshape(-1, values.shape[2])[::step].copy())
        if not found[0].size:
            raise ImageError("has no pixels")
        return np.concatenate(found)


def _is_one_picture(reader: Reader) -> bool:
    return reader.is_plain and not reader.has_data_channels


def _times(sides: Iterable[float], style: str = "") -> str:
    return "×".join(format(side, style) for side in sides)
