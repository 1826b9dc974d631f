"""Turns the `dataset` keys into the types of the picture model."""

from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Readable, Reading
from cyclegan_runner._internal.services.pictures.view import View
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DatasetConfig


def reading_of(settings: DatasetConfig, channels: int) -> Reading:
    options = settings.max_megapixels, settings.pages, settings.slice_axis, settings.skip_formats, settings.calibrate
    return Reading(channels, *options)


def view_of(settings: DatasetConfig, source: Readable) -> View:
    """It leaves the windows of a scene as they are, since those are read at the network's scale."""
    spacing = None if source.is_scene else settings.spacing
    slab = settings.depth, settings.slice_spacing
    return View(settings.crop, settings.data_loader.fit_resize, 1, spacing, "mm", *slab)


def intensity_of(settings: DatasetConfig, domain: str) -> Intensity:
    """What the keys alone say of a domain's values."""
    channels, fixed = settings.channels_of(domain), settings.range_of(domain)
    if fixed and not isinstance(fixed[0], float):
        if len(fixed) != channels:
            raise UsageError(
                f"dataset.value_range has {len(fixed)} ranges for {domain.upper()}'s {channels} channel(s)."
            )
        fixed = tuple(zip(*fixed, strict=True))
    is_per_channel = settings.range_choice(domain) == "per_channel"
    return Intensity(channels, value_range=fixed, own_range=settings.has_auto_range(domain), per_channel=is_per_channel)
