"""How the networks will see a domain, given its profile and the `dataset` keys, and where those do not suit it."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.dataset.cases import Cases
from cyclegan_runner._internal.services.dataset.crops import intensity_of, scene_view, view_of
from cyclegan_runner._internal.services.dataset.items import from_first_to_last
from cyclegan_runner._internal.services.dataset.profile import Profile, Sampled
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.intensity import Intensity, Range
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner._internal.services.pictures.view import View
from cyclegan_runner.utils.errors import some_of
from cyclegan_runner.utils.schema import DatasetConfig

_FILES_FOR_RANGE = 16
_CLEAR_MARGIN = 0.15


def intensity_for(profile: Profile, training: Cases) -> Intensity:
    """Returns what the domain's values mean. A result gets the pixel type and range of a typical training file."""
    settings, samples = training.settings, profile.samples
    intensity = intensity_of(settings, profile.letter)
    if not samples:  # No file can be read, as training is about to say.
        return intensity
    readers = [sample.reader for sample in samples]
    found_to_be = {"modality": "CT"} if 2 * sum(sample.is_ct for sample in samples) > len(samples) else {}
    return replace(
        intensity,
        dtype=Counter(sample.values.dtype.name for sample in samples).most_common(1)[0][0],
        value_range=_typical_range(training, profile.letter, intensity)
        if intensity.own_range
        else intensity.value_range,
        classes=profile.classes(settings) if profile.letter in settings.labels else None,
        data_channels=all(reader.has_data_channels for reader in readers),
        meaning=found_to_be | _shared_meaning(readers),
    )


def view_for(profile: Profile, settings: DatasetConfig) -> View:
    """Returns the scale at which the networks see the domain, for `translate` to repeat."""
    factors = _factors(profile, settings)
    sizes = _seen_pixel_sizes(factors)
    spacing, unit = sizes[len(sizes) // 2] if 2 * len(sizes) > len(factors) else (None, "")
    if settings.spacing and not any(reader.is_scene for reader in factors):
        spacing, unit = settings.spacing, "mm"
    factor = float(np.median(list(factors.values()) or [1]))
    fits = settings.data_loader.fit_resize
    return View(settings.crop, fits, factor, spacing, unit, settings.depth, settings.slice_spacing)


def unsuited_keys(profile: Profile, training: Cases, intensity: Intensity, name: str) -> Iterator[str]:
    """Yields a warning for each key that does not suit the files. `name` is what the warnings call them."""
    if profile.samples:
        yield from _range_warnings(profile.samples, intensity, name)
    settings, files = training.settings, profile.files
    readers = [*map(profile.reader, profile.files.numbers_of_many), *(sample.reader for sample in profile.samples)]
    videos = [file for file, reader in files.kept.items() if reader.format.is_video]
    if videos and len(videos) < len(files.names) / 2:
        frames, count = sum(files.kept[file].plane_count for file in videos), profile.picture_count
        yield f"{frames} of {name}'s {count} images are frames of {some_of(videos)}. Remove any that is a stray."
    if settings.slice_axis != "auto" and not any(reader.plane_count > 1 for reader in readers):
        yield f"dataset.slice_axis has no effect on {name}, which has no volumes."
    if any(reader.is_scene for reader in readers):
        sizes = _seen_pixel_sizes(_factors(profile, settings))
        if sizes and sizes[-1][0] > 1.5 * sizes[0][0]:
            yield (
                f"{name}'s pixels measure from {sizes[0][0]:.3g} to {sizes[-1][0]:.3g} {sizes[0][1]}. "
                "dataset.pixel_size brings them to one size."
            )
        return
    if settings.pixel_size:
        yield f"dataset.pixel_size has no effect on {name}, which has no slides or scenes."
    if settings.spacing and len(training.domains) == 1 and not any(r.grid.unit in ("mm", "µm") for r in readers):
        yield f"dataset.spacing has no effect on {name}, whose files state no pixel size."
    factor = view_for(profile, settings).scene_factor
    if not settings.spacing and factor * settings.data_loader.random_fit_max_ratio < 1 / 4:
        yield (
            f"{name}'s images are shrunk {1 / factor:.1f}× to reach the crop, which loses fine detail. "
            "dataset.data_loader.fit_resize=false crops them at their own resolution."
        )


def unequal_margins(profiles: Mapping[str, Profile]) -> list[str]:
    """Returns a warning if only one domain has a margin.

    A discriminator can then tell the domains apart by that alone.
    """
    return [
        f"Domain {framed.upper()}'s images have a plain margin ({profiles[framed].margin:.0%} of their area), and "
        f"domain {full.upper()}'s have little or none. A generator will learn to paint and erase it, which cuts off "
        "or stretches what is near the edge. Crop or pad the images so that both domains are framed alike."
        for framed, full in ("ab", "ba")
        if profiles[framed].margin >= max(_CLEAR_MARGIN, 3 * profiles[full].margin)
    ]


def _typical_range(cases: Cases, domain: str, intensity: Intensity) -> Range | None:
    """Returns the median of some files' own ranges. A volume's reader keeps its range, which training needs too."""
    ranges = []
    for number in from_first_to_last(len(cases), _FILES_FOR_RANGE):
        with contextlib.suppress(ImageError):  # Training names bad files.
            reader = cases[number].readers[domain]
            ranges.append(intensity.fitted_to(reader.picture() if reader.is_plain else reader).value_range)
    return tuple(np.median(np.array(ranges), axis=0).tolist()) if ranges else None


def _factors(profile: Profile, settings: DatasetConfig) -> dict[Reader, float]:
    """Returns the factor by which each sampled file is resized for the networks."""
    factors = {}
    for reader in (sample.reader for sample in profile.samples):
        with contextlib.suppress(ImageError):
            view = scene_view(reader, settings) if reader.is_scene else view_of(settings, reader)
            factors[reader] = view.factor_for(reader)
    return factors


def _seen_pixel_sizes(factors: dict[Reader, float]) -> list[tuple[float, str]]:
    """Returns the sorted sizes, with their units, of the pixels that the networks see.

    It leaves out scans in mm: without `dataset.spacing`, `translate` fits them to the crop as training does.
    """
    measured = [reader for reader in factors if reader.grid.unit not in ("", "mm")]
    return sorted((reader.grid.spacing[-1] / factors[reader], reader.grid.unit) for reader in measured)


def _shared_meaning(readers: list[Reader]) -> dict[str, Any]:
    """Returns the entries of `Reader.meaning` that over half of the files agree on."""
    entries = Counter((key, json.dumps(value)) for reader in readers for key, value in reader.meaning.items())
    return {key: json.loads(value) for (key, value), count in entries.items() if 2 * count > len(readers)}


def _range_warnings(samples: list[Sampled], intensity: Intensity, name: str) -> Iterator[str]:
    if intensity.own_range:
        if 2 * sum(sample.is_ct for sample in samples) > len(samples):
            yield (
                f"{name} seems to be CT, whose units are absolute, and a range of each file's own gives those up. "
                "Leave the key out."
            )
        return
    low, high = intensity.limits
    usual = [sample.extremes for sample in samples if sample.values.dtype == intensity.dtype]
    least, most = min(map(min, usual)), max(map(max, usual))
    found = f"{name}'s {intensity.dtype} values run from {least:g} to {most:g} in the images looked at"
    fix = "Set dataset.value_range to the range of your data, or leave it out."
    if any(sample.is_ct for sample in samples) and intensity.value_range and high - low > 10 and low < most:
        return  # A window clips air and padding on purpose.
    if intensity.bounds or (intensity.dtype == "uint8" and not intensity.value_range):  # A dark photo is no mistake.
        return
    if most - least < (high - low) / 10:
        yield f"{found}, a sliver of the range {low:g} to {high:g}. {fix}"
    elif max(low - least, most - high) > (high - low) / 10:
        yield f"{found}, and are clipped to the range {low:g} to {high:g}." + (
            "" if intensity.value_range else f" {fix}"
        )
    if len(types := sorted({sample.values.dtype.name for sample in samples})) > 1 and intensity.value_range:
        yield f"{name} mixes {' and '.join(types)} images, but has one dataset.value_range."
