"""What a TIFF's tags, OME-XML and ImageJ's description say: pixel sizes, channel names and calibration."""

import math
import re
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from cyclegan_runner._internal.services.pictures.grid import Grid, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.vocabulary import storable

# ImageJ has no signed pixels. It stores 16-bit ones as unsigned, with this calibration.
SIGNED = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
_POLYNOMIALS = range(4)  # ImageJ's numbers for its curves of degree 1 to 4.
_MICRONS = {"nm": 1e-3, "mm": 1e3, "cm": 1e4} | dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1.0)
_MICRONS_BY_TAG = {2: 25_400, 3: 10_000}  # An inch and a centimetre.
_COARSEST_SCAN = 25  # In µm, about 1000 dpi. Anything coarser is a program's default, such as 72 or 300 dpi.
_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "spacing", "finterval", "tunit", "fps", "xorigin", "yorigin", "zorigin")


@dataclass(frozen=True)
class Calibration:
    """ImageJ's polynomial from stored numbers to real values."""

    coefficients: tuple[float, ...]  # The constant first.
    clips_at_zero: bool

    @classmethod
    def of(cls, tiff: Any) -> "Calibration | None":
        stated = tiff.imagej_metadata or {}
        if stated.get("cf") not in _POLYNOMIALS or tiff.series[0].dtype.kind != "u":
            return None
        coefficients = tuple(float(stated.get(f"c{power}", 0)) for power in range(int(stated["cf"]) + 2))
        return cls(coefficients, bool(stated.get("zeroclip"))) if any(coefficients[1:]) else None

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        values = np.polyval(self.coefficients[::-1], stored.astype(float))
        is_signed = self.coefficients == (SIGNED["c0"], SIGNED["c1"])
        return (values.clip(0) if self.clips_at_zero else values).astype(np.int16 if is_signed else np.float32)


def meaning_of(tiff: Any, channels: int) -> dict[str, Any]:
    """Returns a TIFF's `Reader.meaning`: its channels' names, if OME or ImageJ gives them."""
    names = []
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        names = [] if pixels is None else [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
    elif tiff.is_imagej and tiff.imagej_metadata.get("channels") == channels:
        labels = list(tiff.imagej_metadata.get("Labels", ()))  # One for each channel of each slice.
        if labels == labels[:channels] * (len(labels) // channels):
            names = labels[:channels]
    return storable({"channel_names": names}) if len(names) == channels else {}


def names_of(target: Intensity) -> list[str]:
    """Returns the names of a result's channels, or none unless each has one."""
    names = list(target.meaning.get("channel_names", ()))
    return names if len(names) == target.channels else []


def names_for_ome(target: Intensity) -> dict[str, Any]:
    """Returns a result's channel names, in the form of tifffile's `metadata` argument."""
    return {"Channel": {"Name": names}} if (names := names_of(target)) else {}


@dataclass(frozen=True)
class Scales:
    """What a TIFF says of its pixels' size: in ImageJ's description, in OME-XML, or in its resolution tags."""

    tags: dict[str, Any]  # Keyword arguments with which `tifffile.imwrite` states the same sizes.
    metadata: dict[str, Any]  # The same, for its `metadata` argument.
    microns: list[float]  # A pixel's depth, height and width. 0 where the file does not say.

    @classmethod
    def of(cls, tiff: Any, is_slide: bool = False) -> "Scales":
        """Reads a TIFF's pixel size.

        Resolution tags usually give a size in print. They count as a real size only if the file `is_slide`.
        """
        page, metadata = tiff.series[0].keyframe, {}
        x, y = (page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution"))
        tags = {"resolution": (x, y), "resolutionunit": page.resolutionunit} if all((*x, *y)) else {}
        sides = [y[1] / y[0], x[1] / x[0]] if tags else [0, 0]
        per_unit = _MICRONS_BY_TAG.get(page.resolutionunit, 0) if is_slide else 0
        microns = [0, *(if_microscopic(side * per_unit) for side in sides)]
        if tiff.is_ome:
            metadata = next(iter(ome_sizes(tiff)), {})
            for axis, key in enumerate(f"PhysicalSize{letter}" for letter in "ZYX"):
                size = float(metadata.get(key, 0)) * _MICRONS.get(metadata.get(f"{key}Unit", "µm"), 0)
                microns[axis] = size or microns[axis]
        elif tiff.is_imagej:
            metadata = {
                key: re.sub("[µμ]", "u", value) if isinstance(value, str) else value  # The description must be ASCII.
                for key, value in tiff.imagej_metadata.items()
                if key in _IMAGEJ_KEYS
            }
            units = (metadata.get(key, metadata.get("unit", "")) for key in ("zunit", "yunit", "unit"))
            sizes = zip([float(metadata.get("spacing", 1)), *sides], units, strict=True)
            microns = [abs(size) * _MICRONS.get(unit, 0) for size, unit in sizes]
        return cls(tags, metadata, microns)

    def finer(self, z: float, y: float, x: float) -> "Scales":
        """Returns the scales of the same picture with so many times the slices, rows and columns."""
        sizes = {"PhysicalSizeZ": z, "PhysicalSizeY": y, "PhysicalSizeX": x, "spacing": z}
        changes = {key: 1 / factor for key, factor in sizes.items()} | {"zorigin": z, "yorigin": y, "xorigin": x}
        metadata = {key: float(value) * changes[key] for key, value in self.metadata.items() if key in changes}
        if "unit" in self.metadata and z != 1:  # ImageJ takes slices to be one unit apart, unless it is told.
            metadata.setdefault("spacing", 1 / z)
        stated = zip(self.tags.get("resolution", ()), (x, y), strict=False)
        resolution = tuple(factor * count / length for (count, length), factor in stated)
        microns = [size / factor for size, factor in zip(self.microns, (z, y, x), strict=True)]
        return Scales(self.tags | ({"resolution": resolution} if resolution else {}), self.metadata | metadata, microns)

    def grid(self, shape: Shape) -> Grid:
        return grid_in_microns(shape, self.microns[-len(shape) :])


def ome_sizes(tiff: Any) -> list[dict[str, Any]]:
    """Returns what each image of an OME-TIFF states of its pixels' size and its frames' interval."""
    return [
        {key: value for key, value in pixels.items() if key.startswith(("PhysicalSize", "TimeIncrement"))}
        for pixels in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels")
    ]


def if_microscopic(microns: float) -> float:
    """Returns a slide's pixel size, or 0 if it is too coarse to be meant as one."""
    return microns if microns < _COARSEST_SCAN else 0


def grid_in_microns(shape: Shape, microns: list[float]) -> Grid:
    """Makes a grid with this pixel size.

    A side that is not stated is taken to equal the pixel's width. Without a width, the grid has no unit.
    """
    if not 0 < microns[-1] < math.inf:
        return Grid.plain(shape)
    return Grid.plain(shape, [side if 0 < side < math.inf else microns[-1] for side in microns], "µm")
