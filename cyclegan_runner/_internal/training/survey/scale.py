"""Chooses one physical scale for both domains, and an epoch that covers the data."""

import math

import numpy as np

from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.formats.table import FORMATS
from cyclegan_runner._internal.services.pictures.grid import IN_MM
from cyclegan_runner._internal.services.pictures.view import View
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner.utils.schema import DatasetConfig

_SAME_SIZE = 1.02  # Pixel sizes within this factor count as equal.


def choose_scale(choices: Choices, a: Profile, b: Profile) -> None:
    """Chooses the size of the pixels and slices that the networks see, and the number of crops for each image."""
    # A pair is read on its input's grid.
    domains = [a] if choices.config.dataset.data_loader.type == "paired" else [a, b]
    _refuse_scales_far_apart(choices, domains)
    if any(reader.is_scene for domain in domains for reader in domain.readers):
        _choose_for_scenes(choices, domains)
        return
    if any(domain.is_microscopy for domain in (a, b)):
        choices.choose("Microscopy keeps its resolution", {"dataset.data_loader.fit_resize": False})
    elif any(domain.most(reader.format is FORMATS["numpy"] for reader in domain.readers) for domain in (a, b)):
        choices.choose("Arrays keep their resolution", {"dataset.data_loader.fit_resize": False})
    if not any(domain.is_photos for domain in domains):
        _choose_spacing(choices, domains)
    if choices.config.dataset.depth and all(thickness := [domain.typical_slice or 0 for domain in domains]):
        choices.choose("Slices get one distance", {"dataset.slice_spacing": float(f"{max(thickness):.4g}")})
    if not (a.is_photos and b.is_photos):
        _choose_crops(choices, domains)


def _refuse_scales_far_apart(choices: Choices, domains: list[Profile]) -> None:
    """Refuses domains whose pixel sizes are too far apart for one scale.

    The usual cause is a header with the wrong unit.
    """
    key = "dataset.pixel_size" if domains[0].is_scenes else "dataset.spacing"
    pixels = [domain.typical_pixel or 0 for domain in domains]
    if not (all(pixels) and choices.is_open(key)):
        return
    for domain, pixel in zip(domains, pixels, strict=True):
        if max(pixels) > 4 * pixel and domain.short_side * pixel < 8 * max(pixels):
            raise undecided(
                f"{domain.name}'s headers give pixels of {pixel:.3g} mm, and the other domain's of {max(pixels):.3g} "
                "mm. At one scale next to nothing would be left of its pictures. Correct the headers, or ignore them.",
                {key: None},
            )


def _choose_for_scenes(choices: Choices, domains: list[Profile]) -> None:
    grids = [[reader.grid for reader in domain.readers if reader.is_scene] for domain in domains]
    sizes = [size for each in grids for grid in each for size in grid.spacing]
    units = {grid.unit for each in grids for grid in each}
    if units in ({"µm"}, {"m"}) and max(sizes) > _SAME_SIZE * min(sizes):
        coarser = max(np.median([max(grid.spacing) for grid in each]) for each in grids if each)
        why = f"Pixels measure from {min(sizes):.3g} to {max(sizes):.3g} {units.pop()}"
        choices.choose(why, {"dataset.pixel_size": float(f"{coarser:.4g}")})


def _choose_spacing(choices: Choices, domains: list[Profile]) -> None:
    settings, typical = choices.config.dataset, [domain.typical_pixel for domain in domains]
    if None in typical:
        return
    grids = [grid for domain in domains for grid in domain.measured_grids]
    sizes = [size * IN_MM[grid.unit] for grid in grids for size in grid.spacing[-2:]]
    if settings.data_loader.fit_resize:
        spacing = min(map(_fitting_spacing, domains, [settings] * 2))
        why = "Scans get one scale, at which the smaller field of view covers the crop"
    else:
        if all(grid.unit == "µm" for grid in grids) and max(sizes) <= _SAME_SIZE * min(sizes):
            return
        spacing = max(filter(None, typical))
        why = (
            f"All pixels are brought to the size in mm of {'the inputs' if len(domains) == 1 else 'the coarser domain'}"
        )
    choices.choose(why, {"dataset.spacing": float(f"{spacing:.4g}")})


def _fitting_spacing(domain: Profile, settings: DatasetConfig) -> float:
    """Returns the pixel size in mm at which a typical picture is as much larger than the crop as a photo would be."""
    extents = [np.multiply(grid.shape, grid.spacing)[-2:] * IN_MM[grid.unit] for grid in domain.measured_grids]
    return float(
        np.median(np.min(np.divide(extents, settings.crop), axis=1)) / settings.data_loader.random_fit_max_ratio
    )


def _choose_crops(choices: Choices, domains: list[Profile]) -> None:
    settings = choices.config.dataset
    if settings.data_loader.fit_resize and choices.is_open("dataset.spacing"):
        return
    view = View(settings.crop, settings.data_loader.fit_resize, spacing=settings.spacing, unit="mm")
    areas = ([math.prod(view.grid_for(reader).shape[-2:]) for reader in domain.readers] for domain in domains)
    count = int(max(map(np.median, areas)) / math.prod(settings.crop))
    choices.choose(f"It takes {count} crops to cover a picture", {"dataset.crops_per_image": max(1, count)})
