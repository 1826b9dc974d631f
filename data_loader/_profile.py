"""What a model's card records of a domain under the final config, and warnings of keys that do not suit it."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.pictures.hounsfield import is_ct
from cyclegan_runner._internal.services.pictures.intensity import Intensity, Range
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader
from cyclegan_runner._internal.services.pictures.view import View
from cyclegan_runner.data_loader._files import naming
from cyclegan_runner.data_loader._labels import classes_of
from cyclegan_runner.data_loader._settings import intensity_of, view_of
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.data_loader._windows import scene_view
from cyclegan_runner.utils.errors import some_of
from cyclegan_runner.utils.schema import DatasetConfig

_IMAGES, _VALUES = 16, 3e8  # It stops at whichever comes first, so that start-up stays quick.
_CLEAR_MARGIN = 0.15


@dataclass(frozen=True)
class Look:
    """What was seen in one picture."""

    reader: Reader
    dtype: str
    low: float
    high: float
    own_range: Range | None
    is_ct: bool
    scale: float  # The factor by which it is resized for the network.
    margin: float  # The share of its area that is a plain margin.


@dataclass(frozen=True)
class Profile:
    """What a domain's pictures are like. Its numbers are those of a typical one."""

    intensity: Intensity
    view: View
    margin: float
    warnings: list[str]


def look_at(source: Source, domain: str) -> list[Look]:
    looks, values = [], 0
    for item in np.unique(np.linspace(0, len(source) - 1, _IMAGES).astype(int)):
        picture = source.read_or_replace(int(item))[1][domain]
        looks.append(_look(picture, source.settings, intensity_of(source.settings, domain)))
        if (values := values + picture.values.size) > _VALUES:
            break
    return looks


def profile(source: Source, domain: str, name: str = "", crops: bool = True) -> Profile:
    """`name` is what the warnings call these images. `crops` is false if they will be used whole."""
    settings, looks, name = source.settings, look_at(source, domain), name or f"Domain {domain.upper()}"
    own_ranges = list({look.reader.path: look.own_range for look in looks if look.own_range}.values())
    intensity = intensity_of(settings, domain)
    found_to_be = {"modality": "CT"} if 2 * sum(look.is_ct for look in looks) > len(looks) else {}
    intensity = replace(
        intensity,
        dtype=Counter(look.dtype for look in looks).most_common(1)[0][0],
        value_range=tuple(np.median(own_ranges, axis=0).tolist()) if own_ranges else intensity.value_range,
        classes=classes_of(source, domain) if domain in settings.labels else None,
        data_channels=all(look.reader.has_data_channels for look in looks),
        meaning=found_to_be | _shared_meaning([look.reader for look in looks]),
    )
    scale = float(np.median([look.scale for look in looks]))
    warnings = [*_range_warnings(looks, intensity, name), *_kind_warnings(source, domain, name)]
    is_windows = any(look.reader.is_scene for look in looks)
    if crops and not is_windows and not settings.spacing and scale * settings.data_loader.random_fit_max_ratio < 1 / 4:
        warnings.append(
            f"{name}'s images are shrunk {1 / scale:.1f}× to reach the crop, which loses fine detail. "
            "dataset.data_loader.fit_resize=false crops them at their own resolution."
        )
    # Without `dataset.spacing`, scans in mm are fitted to the crop in `translate` as they are in training.
    measured = [look for look in looks if look.reader.grid.unit not in ("", "mm")]
    sizes = sorted((look.reader.grid.spacing[-1] / look.scale, look.reader.grid.unit) for look in measured)
    if is_windows and sizes and sizes[-1][0] > 1.5 * sizes[0][0]:
        warnings.append(
            f"{name}'s pixels measure from {sizes[0][0]:.3g} to {sizes[-1][0]:.3g} {sizes[0][1]}. "
            "dataset.pixel_size brings them to one size."
        )
    spacing, unit = sizes[len(sizes) // 2] if 2 * len(sizes) > len(looks) else (None, "")
    if settings.spacing and not is_windows:
        spacing, unit = settings.spacing, "mm"
        if not any(look.reader.grid.unit in ("mm", "µm") for look in looks) and not {"a", "b"} <= source.files.keys():
            warnings.append(f"dataset.spacing has no effect on {name}, whose files state no pixel size.")
    view = View(
        settings.crop, settings.data_loader.fit_resize, scale, spacing, unit, settings.depth, settings.slice_spacing
    )
    return Profile(intensity, view, float(np.median([look.margin for look in looks])), warnings)


def _shared_meaning(readers: list[Reader]) -> dict[str, Any]:
    """The entries that over half of the files agree on."""
    entries = Counter((key, json.dumps(value)) for reader in readers for key, value in reader.meaning.items())
    return {key: json.loads(value) for (key, value), count in entries.items() if 2 * count > len(readers)}


def _look(picture: Picture, settings: DatasetConfig, intensity: Intensity) -> Look:
    values, reader = picture.values, picture.reader
    is_window = picture.is_scene and reader.is_scene
    scale = (
        scene_view(reader, settings).factor_for(reader) if is_window else view_of(settings, picture).factor_for(picture)
    )
    with naming(str(reader.path)):
        own_range = intensity.fitted_to(picture).value_range if intensity.own_range else None
    extremes, margin = (float(values.min()), float(values.max())), _margin(values) if reader.is_plain else 0
    return Look(reader, values.dtype.name, *extremes, own_range, is_ct(reader, values), scale, margin)


def _range_warnings(looks: list[Look], intensity: Intensity, name: str) -> Iterator[str]:
    if intensity.own_range:
        if any(look.is_ct for look in looks):
            yield (
                f"{name} seems to be CT, whose units are absolute, and a range of each file's own gives those up. "
                "Leave the key out."
            )
        return
    low, high = intensity.limits
    least = min(look.low for look in looks if look.dtype == intensity.dtype)
    most = max(look.high for look in looks if look.dtype == intensity.dtype)
    found = f"{name}'s {intensity.dtype} values run from {least:g} to {most:g} in the images looked at"
    fix = "Set dataset.value_range to the range of your data, or leave it out."
    if any(look.is_ct for look in looks) and intensity.value_range and high - low > 10 and low < most:
        return  # A window clips air and padding on purpose.
    if most - least < (high - low) / 10:
        yield f"{found}, a sliver of the range {low:g} to {high:g}. {fix}"
    elif max(low - least, most - high) > (high - low) / 10:
        yield f"{found}, and are clipped to the range {low:g} to {high:g}." + (
            "" if intensity.value_range else f" {fix}"
        )
    if len(types := sorted({look.dtype for look in looks})) > 1 and intensity.value_range:
        yield f"{name} mixes {' and '.join(types)} images, but has one dataset.value_range."


def _kind_warnings(source: Source, domain: str, name: str) -> Iterator[str]:
    files = source.files[domain]
    videos = [file for file, reader in files.kept.items() if reader.is_film]
    if videos and len(videos) < len(files.names) / 2:
        frames = sum(files.kept[file].plane_count for file in videos)
        yield f"{frames} of {name}'s {len(source)} images are frames of {some_of(videos)}. Remove any that is a stray."
    if source.settings.pixel_size and not any(reader.is_scene for reader in files.kept.values()):
        yield f"dataset.pixel_size has no effect on {name}, which has no slides or scenes."
    if source.settings.slice_axis != "auto" and not any(reader.plane_count > 1 for reader in files.kept.values()):
        yield f"dataset.slice_axis has no effect on {name}, which has no volumes."


def unequal_margins(profiles: dict[str, Profile]) -> list[str]:
    """A warning if only one domain has a margin. A discriminator can then tell the domains apart by that alone."""
    return [
        f"Domain {framed.upper()}'s images have a plain margin ({profiles[framed].margin:.0%} of their area), and "
        f"domain {full.upper()}'s have little or none. A generator will learn to paint and erase it, which cuts off "
        "or stretches what is near the edge. Crop or pad the images so that both domains are framed alike."
        for framed, full in ("ab", "ba")
        if profiles[framed].margin >= max(_CLEAR_MARGIN, 3 * profiles[full].margin)
    ]


def _margin(pixels: np.ndarray) -> float:
    """The share of the image that lies outside the box around all that differs from its corner."""
    small = pixels[:: 1 + len(pixels) // 256, :: 1 + pixels.shape[1] // 256].astype(np.float32)
    differs = np.abs(small - small[0, 0]).max(axis=2) > 0.04 * np.ptp(small)  # Above a JPEG's noise.
    rows, columns = (np.flatnonzero(differs.any(axis=axis)) for axis in (1, 0))
    return float(1 - (np.ptp(rows) + 1) * (np.ptp(columns) + 1) / differs.size) if rows.size else 0
