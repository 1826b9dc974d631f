"""From a picture of any size to a training crop."""

import numpy as np

from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.view import View, network_input
from cyclegan_runner.data_loader._files import naming
from cyclegan_runner.utils.schema import DatasetConfig


def random_crop(
    picture: Picture, intensity: Intensity, settings: DatasetConfig, rng: np.random.Generator, jitter: bool = True
) -> np.ndarray:
    # All six numbers are always drawn, so that switching one augmentation never changes another's.
    zoom, top, left, flip, brightness, contrast = rng.random(6).tolist()
    options, jitter = settings.data_loader, jitter and not intensity.is_labels
    zoom = 1 + (options.random_fit_max_ratio - 1) * (zoom if options.random_fit else 1)
    image = crop(picture, intensity, settings, zoom, (top, left))
    if options.random_flip and flip < 0.5:
        image = image[:, ::-1]
    if options.random_contrast and jitter:
        mean = image.mean(axis=(0, 1))
        image = np.clip(mean + (image - mean) * (0.9 + 0.2 * contrast), -1, 1)
    if options.random_brightness and jitter:
        image = np.clip(image + 0.2 * brightness - 0.1, -1, 1)
    return image


def random_crop_of_mask(mask: Picture, settings: DatasetConfig, rng: np.random.Generator) -> np.ndarray:
    """In 0…1. Given an equal `rng`, it is the region that `random_crop` takes of the mask's image."""
    return random_crop(mask, Intensity(1), settings, rng, jitter=False) / 2 + 0.5


def crop(
    picture: Picture,
    intensity: Intensity,
    settings: DatasetConfig,
    zoom: float = 1,
    place: tuple[float, ...] = (0.5, 0.5),
) -> np.ndarray:
    """In −1…1. `place` runs from 0 to 1 along each axis, so the default is the centre crop."""
    grid = view_of(settings).grid_for(picture, zoom)
    room = (max(0, side - patch) for side, patch in zip(grid.shape, settings.crop, strict=True))
    start = (int(share * (spare + 1)) for share, spare in zip(place, room, strict=True))
    with naming(str(picture.reader.path)):  # `value_range: auto` reads the whole file, which may fail.
        return network_input(picture, grid, Region.of(settings.crop, start), intensity)


def view_of(settings: DatasetConfig) -> View:
    """It leaves the windows of a scene as they are, since those are read at the network's scale."""
    return View(settings.crop, settings.data_loader.fit_resize)
