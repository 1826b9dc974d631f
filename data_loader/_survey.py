"""A look at a few training images, for their pixel type and for settings that do not suit them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cyclegan_runner._internal.services.images.decoded import type_range
from cyclegan_runner._internal.services.images.formats.animation import Animation
from cyclegan_runner._internal.services.images.formats.canvas import Canvas
from cyclegan_runner._internal.services.images.formats.reader import PixelSize, Reader
from cyclegan_runner._internal.services.images.formats.video import Video
from cyclegan_runner._internal.services.images.pixels import PixelFormat, cover_scale
from cyclegan_runner.data_loader._files import Picture
from cyclegan_runner.data_loader._labels import classes_of
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.data_loader._windows import window_scale
from cyclegan_runner.utils.errors import some_of
from cyclegan_runner.utils.schema import DatasetConfig

_IMAGES, _VALUES = 16, 3e8  # Stops at either, so that start-up stays quick.
_CLEAR_MARGIN = 0.15


@dataclass(frozen=True)
class Look:
    """At one picture."""

    reader: Reader
    size: tuple[int, int]
    dtype: str
    low: float
    high: float
    own_range: tuple[float, float] | None
    scale: float  # By how much it is resized for the network.
    margin: float  # The share of it that is a plain margin.


@dataclass(frozen=True)
class Survey:
    """Its numbers are those of a typical image."""

    pixel_format: PixelFormat
    scale: float
    pixel_size: PixelSize | None  # As the network sees it.
    margin: float
    warnings: list[str]


def look_at(source: Source, domain: str) -> list[Look]:
    looks, values = [], 0
    for item in np.unique(np.linspace(0, len(source) - 1, _IMAGES).astype(int)):
        picture = source.read_or_replace(int(item))[1][domain]
        looks.append(_look(picture, source.settings, source.settings.has_auto_range(domain)))
        if (values := values + picture.pixels.size) > _VALUES:
            break
    return looks


def survey(source: Source, domain: str, name: str = "", crops: bool = True) -> Survey:
    """`name` is what the warnings call these images. Unless it `crops`, the reader takes them whole."""
    settings, looks, name = source.settings, look_at(source, domain), name or f"Domain {domain.upper()}"
    own_ranges = list({look.reader.path: look.own_range for look in looks if look.own_range}.values())
    pixel_format = PixelFormat(
        settings.channels_of(domain),
        Counter(look.dtype for look in looks).most_common(1)[0][0],
        tuple(np.median(own_ranges, axis=0).tolist()) if own_ranges else settings.range_of(domain),
        own_range=bool(own_ranges),
        classes=classes_of(source, domain) if domain in settings.labels else None,
        data_channels=all(look.reader.has_data_channels for look in looks),
    )
    scale = float(np.median([look.scale for look in looks]))
    warnings = [*_range_warnings(looks, pixel_format, name), *_kind_warnings(source, domain, name)]
    is_windows = any(isinstance(look.reader, Canvas) for look in looks)
    if crops and not is_windows and scale * settings.data_loader.random_fit_max_ratio < 1 / 4:
        warnings.append(
            f"{name}'s images are shrunk {1 / scale:.1f}× to reach the crop, which loses fine detail. "
            "dataset.data_loader.fit_resize=false crops them at their own resolution."
        )
    sizes = sorted(PixelSize(size.value / look.scale, size.unit) for look in looks if (size := look.reader.pixel_size))
    if is_windows and sizes and sizes[-1].value > 1.5 * sizes[0].value:
        warnings.append(
            f"{name}'s pixels measure from {sizes[0].value:.3g} to {sizes[-1].value:.3g} {sizes[0].unit}. "
            "dataset.pixel_size brings them to one size."
        )
    pixel_size = sizes[len(sizes) // 2] if 2 * len(sizes) > len(looks) else None
    return Survey(pixel_format, scale, pixel_size, float(np.median([look.margin for look in looks])), warnings)


def _look(picture: Picture, settings: DatasetConfig, is_auto: bool) -> Look:
    pixels, reader = picture.pixels, picture.reader
    if picture.is_window:
        scale = window_scale(reader, settings) if isinstance(reader, Canvas) else 1
    else:
        scale = cover_scale(picture.size, settings.crop) if settings.data_loader.fit_resize else 1
    extremes = float(pixels.min()), float(pixels.max())
    own_range, margin = picture.own_range() if is_auto else None, _margin(pixels) * reader.is_plain
    return Look(reader, picture.size, pixels.dtype.name, *extremes, own_range, scale, margin)


def _range_warnings(looks: list[Look], pixel_format: PixelFormat, name: str) -> Iterator[str]:
    if pixel_format.own_range:
        if any(is_ct(look.reader, look.low, look.high) for look in looks):
            yield (
                f"{name} seems to be CT, whose units are absolute, and dataset.value_range: auto gives those up. "
                "Set a window, such as [-1000, 2000]."
            )
        return
    low, high = pixel_format.value_range or type_range(pixel_format.dtype)
    least = min(look.low for look in looks if look.dtype == pixel_format.dtype)
    most = max(look.high for look in looks if look.dtype == pixel_format.dtype)
    found = f"{name}'s {pixel_format.dtype} values run from {least:g} to {most:g} in the images looked at"
    fix = "Set dataset.value_range: [low, high] to the range of your data, or auto for MRI and microscopy."
    if most - least < (high - low) / 10:
        yield f"{found}, a sliver of the range {low:g} to {high:g}. {fix}"
    elif max(low - least, most - high) > (high - low) / 10:
        yield f"{found}, and are clipped to the range {low:g} to {high:g}." + f" {fix}" * (not pixel_format.value_range)
    if len(types := sorted({look.dtype for look in looks})) > 1 and pixel_format.value_range:
        yield f"{name} mixes {' and '.join(types)} images, but has one dataset.value_range."


def is_ct(reader: Reader, low: float, high: float) -> bool:
    """NIfTI does not name its modality, but only CT has air near −1000, or padding below that."""
    return reader.has_absolute_units or (reader.kind == "NIfTI" and -3100 < low < -900 and high < 5000)


def _kind_warnings(source: Source, domain: str, name: str) -> Iterator[str]:
    files = source.files[domain]
    videos = [file for file, reader in files.kept.items() if isinstance(reader, Video | Animation)]
    if videos and len(videos) < len(files.names) / 2:
        frames = sum(files.kept[file].count for file in videos)
        yield f"{frames} of {name}'s {len(source)} images are frames of {some_of(videos)}. Remove any that is a stray."
    if source.settings.pixel_size and not any(isinstance(reader, Canvas) for reader in files.kept.values()):
        yield f"dataset.pixel_size has no effect on {name}, which has no slides or scenes."
    if source.settings.slice_axis != "auto" and not any(reader.count > 1 for reader in files.kept.values()):
        yield f"dataset.slice_axis has no effect on {name}, which has no volumes."


def unequal_margins(surveys: dict[str, Survey]) -> list[str]:
    """A warning if only one domain has a margin. A discriminator can then tell the domains apart by that alone."""
    return [
        f"Domain {framed.upper()}'s images have a plain margin ({surveys[framed].margin:.0%} of their area), and "
        f"domain {full.upper()}'s have little or none. A generator will learn to paint and erase it, which cuts off "
        "or stretches what is near the edge. Crop or pad the images so that both domains are framed alike."
        for framed, full in ("ab", "ba")
        if surveys[framed].margin >= max(_CLEAR_MARGIN, 3 * surveys[full].margin)
    ]


def unlike_pairs(source: Source) -> list[str]:
    """A warning if files that should hold two images side by side are no wider than single ones."""
    sizes = np.array([look.size for look in look_at(source, "a")])
    crop = source.settings.crop
    if np.median(sizes[:, 1] / sizes[:, 0]) > 0.7 * min(1, crop[1] / crop[0]):
        return []
    return [
        f"The files in {source.folders['ab']} do not look like pairs side by side: each half is {sizes[0, 1]} wide and "
        f"{sizes[0, 0]} high. If they are single images, put them in trainA and trainB, under matching names."
    ]


def _margin(pixels: np.ndarray) -> float:
    """The share of the image that lies outside the box around all that differs from its corner."""
    small = pixels[:: 1 + len(pixels) // 256, :: 1 + pixels.shape[1] // 256].astype(np.float32)
    differs = np.abs(small - small[0, 0]).max(axis=2) > 0.04 * np.ptp(small)  # Above a JPEG's noise.
    rows, columns = (np.flatnonzero(differs.any(axis=axis)) for axis in (1, 0))
    return float(1 - (np.ptp(rows) + 1) * (np.ptp(columns) + 1) / differs.size) if rows.size else 0
