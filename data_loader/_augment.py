"""From a picture of any size to a training crop."""

import numpy as np

from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.view import network_input
from cyclegan_runner.data_loader._files import naming
from cyclegan_runner.data_loader._settings import view_of
from cyclegan_runner.utils.schema import DatasetConfig


def random_crop(
    picture: Picture, intensity: Intensity, settings: DatasetConfig, rng: np.random.Generator, jitter: bool = True
) -> np.ndarray:
    # All six numbers are always drawn, so that switching one augmentation never changes another's.
    zoom, top, left, flip, brightness, contrast = rng.random(6).tolist()
    options, jitter = settings.data_loader, jitter and not intensity.is_labels
    zoom = 1 + (most_zoom(settings, picture) - 1) * (zoom if options.random_fit else 1)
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
    grid, content = view_of(settings, picture).grid_for(picture, zoom), picture.content or Region.of((1, 1))
    start = map(_start, place, grid.shape, settings.crop, content.start, content.stop)
    with naming(str(picture.reader.path)):  # A file's own range needs all of the file, and reading that may fail.
        return network_input(picture, grid, Region.of(settings.crop, start), intensity)


def _start(place: float, side: int, patch: int, first: float, last: float) -> int:
    """Along one axis: the crop lies inside the content or, if that is the smaller, holds all of it."""
    low, high = (
        min(max(0, end), max(0, side - patch)) for end in sorted([round(first * side), round(last * side) - patch])
    )
    return low + int(place * (high - low + 1))


def most_zoom(settings: DatasetConfig, picture: Picture) -> float:
    """A picture of a physical scale keeps it, unless `random_fit` asks for more."""
    is_fixed = view_of(settings, picture).spacing_for(picture.grid) and not settings.data_loader.random_fit
    return 1 if is_fixed else settings.data_loader.random_fit_max_ratio


def content_of(values: np.ndarray) -> Region:
    """The box around what is brighter than a slice's mean, in shares of its sides. Around it there is only air."""
    shade = values.max(axis=2)
    rows, columns = (np.flatnonzero((shade >= min(shade.mean(), shade.max())).any(axis=axis)) for axis in (1, 0))
    box = np.divide([[rows[0], columns[0]], [rows[-1] + 1, columns[-1] + 1]], shade.shape).tolist()
    return Region(*map(tuple, box))
