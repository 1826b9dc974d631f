"""From a picture of any size to a training crop."""

import numpy as np

from cyclegan_runner._internal.services.images.pixels import PixelFormat, cover_scale, resize
from cyclegan_runner.data_loader._files import Picture
from cyclegan_runner.utils.schema import DatasetConfig


def random_crop(
    picture: Picture, pixel_format: PixelFormat, settings: DatasetConfig, rng: np.random.Generator, jitter: bool = True
) -> np.ndarray:
    # All are drawn whether or not they are used, so that one switch never changes another's draws.
    zoom, top, left, flip, brightness, contrast = rng.random(6).tolist()
    options, jitter = settings.data_loader, jitter and not pixel_format.classes
    ratio = 1 + (options.random_fit_max_ratio - 1) * (zoom if options.random_fit else 1)
    image = _values(picture, pixel_format, _crop(picture, settings, ratio, top, left, bool(pixel_format.classes)))
    if options.random_flip and flip < 0.5:
        image = image[:, ::-1]
    if options.random_contrast and jitter:
        mean = image.mean(axis=(0, 1))
        image = np.clip(mean + (image - mean) * (0.9 + 0.2 * contrast), -1, 1)
    if options.random_brightness and jitter:
        image = np.clip(image + 0.2 * brightness - 0.1, -1, 1)
    return image


def random_crop_of_mask(mask: Picture, settings: DatasetConfig, rng: np.random.Generator) -> np.ndarray:
    """With the same `rng`, the same window as `random_crop`'s, in 0…1."""
    return random_crop(mask, PixelFormat(1), settings, rng, jitter=False) / 2 + 0.5


def centre_crop(picture: Picture, pixel_format: PixelFormat, settings: DatasetConfig) -> np.ndarray:
    return _values(picture, pixel_format, _crop(picture, settings, 1, 0.5, 0.5, bool(pixel_format.classes)))


def whole(picture: Picture, pixel_format: PixelFormat) -> np.ndarray:
    return _values(picture, pixel_format, picture.pixels)


def _values(picture: Picture, pixel_format: PixelFormat, pixels: np.ndarray) -> np.ndarray:
    if pixel_format.own_range:
        pixel_format = pixel_format.with_range(picture.own_range())
    return pixel_format.to_network(pixels, picture.pixels.dtype)


def _crop(
    picture: Picture, settings: DatasetConfig, ratio: float, top: float, left: float, nearest: bool
) -> np.ndarray:
    """`top` and `left` place the crop, as fractions of the room that it has."""
    pixels, (height, width) = picture.pixels, settings.crop
    rows, columns = pixels.shape[:2]
    fits = settings.data_loader.fit_resize and not picture.is_window
    scale = cover_scale(picture.size, settings.crop) * ratio if fits else 1
    new_rows, new_columns = (round(side * scale) for side in picture.size)
    y, x = int(top * max(1, new_rows - height + 1)), int(left * max(1, new_columns - width + 1))
    if (new_rows, new_columns) != (rows, columns):  # Only the part that the crop shows is resized.
        box = (x * columns / new_columns, y * rows / new_rows)
        end = ((x + width) * columns / new_columns, (y + height) * rows / new_rows)
        return resize(pixels, settings.crop, (*box, *end), nearest)
    window = pixels[y : y + height, x : x + width]
    return np.pad(window, [(0, height - window.shape[0]), (0, width - window.shape[1]), (0, 0)], mode="symmetric")
