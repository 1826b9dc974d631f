"""What a GeoTIFF's numbers and lengths mean, where GDAL does not say: Sentinel-2's offsets, and Mercator's scale."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import ImageError

_OFFSET_TAG = re.compile(r"(?:BOA|RADIO)_ADD_OFFSET(?:_(B\d\d?A?))?", re.IGNORECASE)
_BAND = re.compile(r"(?<![a-z\d])B0?(\d\d?A?)(?![a-z\d])", re.IGNORECASE)
_NO_REFLECTANCE = re.compile("SCL|AOT|WVP|CLD|SNW|MSK|QA", re.IGNORECASE)  # Sentinel-2's other bands.
_RESCALED = 255  # A band with no higher value has become reflectance or a picture, and only kept its tag.
_MERCATOR = re.compile(r'PROJECTION\["Mercator|Pseudo.Mercator')
_EARTH_RADIUS = 6_378_137


def tagged_offsets(file: Any, count: int, sample: Callable[[], np.ndarray]) -> np.ndarray:
    """Returns what Sentinel-2's tags add to the stored numbers of each of the first `count` bands.

    A band that has an offset in GDAL's own field gets none from a tag. `sample` gives some stored (pixels, bands).
    It is called only if there are tags, which outlive the programs that apply them.
    """
    of_file = _offsets_in(file.tags())
    offsets = np.array([0 if file.offsets[band] else _offset_of(file, band, of_file) for band in range(count)], float)
    if offsets.any() and len(values := sample()[:, :count]):
        offsets[values.max(axis=0) <= _RESCALED] = 0
        if ((offsets < 0) & (np.median(values, axis=0) < -offsets / 2)).any():
            raise ImageError(
                f"its tags give an offset of {offsets.min():g}, but its values are too low to still have it. "
                "Set BOA_ADD_OFFSET or RADIO_ADD_OFFSET to 0 in files that have been corrected",
                fix="dataset.calibrate: false takes every file's numbers as they are stored",
            )
    return offsets


def _offset_of(file: Any, band: int, of_file: dict[str, float]) -> float:
    """Returns a band's offset: from its own tag, as GDAL's Sentinel-2 driver writes it, or else from the file's."""
    tags = file.tags(band + 1)
    name = tags.get("BANDNAME") or file.descriptions[band] or ""
    if "" in (own := _offsets_in(tags)):
        return own[""]
    if _NO_REFLECTANCE.search(name) or file.colorinterp[band].name == "alpha":
        return 0
    if (number := _band_number(name)) in of_file:
        return of_file[number]
    return next(iter(of_file.values())) if len(set(of_file.values())) == 1 else of_file.get("", 0)


def _offsets_in(tags: Mapping[str, str]) -> dict[str, float]:
    """Returns the offsets by the band that their tag names, as in `BOA_ADD_OFFSET_B4`, or by "" if it names none."""
    offsets: dict[str, float] = {}
    for key, text in tags.items():
        if found := _OFFSET_TAG.fullmatch(key):
            if len(numbers := set(map(float, re.findall(r"-?\d+\.?\d*", text)))) > 1:
                raise ImageError(f"its tag {key} lists unequal offsets. Give each band a tag of its own")
            offsets |= {_band_number(found[1] or ""): number for number in numbers}
    return offsets


def _band_number(name: str) -> str:
    return found[1].upper() if (found := _BAND.search(name)) else ""


def ground_scale(file: Any) -> float:
    """Returns the length on the ground of one of the map's metres, at the scene's middle.

    It is 1 but for Mercator, which at 60° north draws everything twice as large.
    """
    if not file.crs or not _MERCATOR.search(wkt := file.crs.to_wkt()):
        return 1
    stated = {name: float(value) for name, value in re.findall(r'PARAMETER\["(\w+)",([^],]+)', wkt)}
    at_equator = stated.get("scale_factor", 1) * math.cos(math.radians(stated.get("standard_parallel_1", 0)))
    north = (file.bounds.top + file.bounds.bottom) / 2 - stated.get("false_northing", 0)
    return 1 / (at_equator * math.cosh(north * file.crs.units_factor[1] / (at_equator * _EARTH_RADIUS)))
