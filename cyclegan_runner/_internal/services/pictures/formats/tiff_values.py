"""What OME-XML and ImageJ's description say of a TIFF's values: the channels' names, and a calibration."""

import re
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from cyclegan_runner._internal.services.pictures.intensity import Intensity

# ImageJ has no signed pixels. It stores 16-bit ones as unsigned, with this calibration.
SIGNED = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
_POLYNOMIALS = range(4)  # ImageJ's numbers for its curves of degree 1 to 4.
# ImageJ also labels planes with a DICOM header, a position or a file's name. Those may name a person.
_NO_NAME = re.compile(r"\n|\b[czt]:\d|\.[a-z]\w{1,3}$", re.IGNORECASE)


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
    """For `Reader.meaning`."""
    names = []
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        names = [] if pixels is None else [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
    elif tiff.is_imagej and tiff.imagej_metadata.get("channels") == channels:
        labels = list(tiff.imagej_metadata.get("Labels", ()))  # One for each channel of each slice.
        if labels == labels[:channels] * (len(labels) // channels) and not any(map(_NO_NAME.search, labels)):
            names = labels[:channels]
    return {"channel_names": names} if len(names) == channels and any(names) else {}


def names_of(target: Intensity) -> list[str]:
    names = list(target.meaning.get("channel_names", ()))
    return names if len(names) == target.channels else []


def names_for_ome(target: Intensity) -> dict[str, Any]:
    """For tifffile's `metadata`."""
    return {"Channel": {"Name": names}} if (names := names_of(target)) else {}
