"""Draws a training crop from a picture of any size, with random zoom, flips, brightness and contrast."""

import numpy as np

from cyclegan_runner._internal.services.dataset.annotations.annotations import LABELS
from cyclegan_runner._internal.services.dataset.crops import cut_crop, cut_labels, most_zoom, place_crop
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner.utils.schema import DatasetConfig

_OF_MASKS = Intensity(1, value_range=(0, 255))


def random_crops(
    pictures: dict[str, Picture], intensities: dict[str, Intensity], settings: DatasetConfig, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Cuts the same random crop from a picture, its partner, its masks and its labels, and augments it.

    Images come out in −1…1. Masks have no entry in `intensities`, and come out in 0…1.
    """
    # All numbers are always drawn, so that switching one augmentation never changes another's.
    zoom, top, left, flip, brightness, contrast, *turns = rng.random(9).tolist()
    options, lead = settings.data_loader, next(iter(pictures.values()))
    zoom = 1 + (most_zoom(settings, lead) - 1) * (zoom if options.random_fit else 1)
    shape, region = place_crop(lead, settings, settings.training_patch, zoom, (top, left))
    flips, turns = options.random_flip and flip < 0.5, [options.random_turn and each < 0.5 for each in turns]
    contrast = 0.9 + 0.2 * contrast if options.random_contrast else None
    brightness = 0.2 * brightness if options.random_brightness else None
    crops = {}
    for name, picture in pictures.items():
        if name == LABELS:
            crops[name] = _turned(cut_labels(picture, shape, region), flips, *turns)
            continue
        intensity = intensities.get(name, _OF_MASKS)
        image = _turned(cut_crop(picture, shape, region, intensity), flips, *turns)
        if name not in intensities:
            crops[name] = image / 2 + 0.5
        elif intensity.is_labels or (name == "b" and "a" in pictures and settings.range_choice("b")):
            crops[name] = image  # A measured truth stays the same, however bright its input is.
        else:
            crops[name] = _jittered(image, contrast, brightness, intensity)
    return crops


def _turned(image: np.ndarray, columns: bool, rows: bool, slices: bool, swaps_sides: bool) -> np.ndarray:
    """Flips the axes that are asked for. With `swaps_sides`, it also transposes a square crop."""
    image = image[..., :: -1 if rows else 1, :: -1 if columns else 1, :]
    image = image[::-1] if slices and image.ndim == 4 else image
    return image.swapaxes(-3, -2) if swaps_sides and image.shape[-3] == image.shape[-2] else image


def _jittered(image: np.ndarray, contrast: float | None, brightness: float | None, intensity: Intensity) -> np.ndarray:
    if contrast is not None:
        mean = image.mean(axis=tuple(range(image.ndim - 1)))
        image = np.clip(mean + (image - mean) * contrast, *intensity.reach)
    return image if brightness is None else np.clip(image + brightness - 0.1, *intensity.reach)
