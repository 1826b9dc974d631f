"""Chooses training windows in a scene or slide, where there is something to see."""

import numpy as np

from cyclegan_runner._internal.services.images.decoded import ImageError
from cyclegan_runner._internal.services.images.formats.canvas import Canvas
from cyclegan_runner._internal.services.images.formats.reader import Size
from cyclegan_runner._internal.services.images.pixels import Box
from cyclegan_runner.utils.schema import DatasetConfig

_TRIES = 20
_ENOUGH_TISSUE = 0.5


def window_scale(canvas: Canvas, settings: DatasetConfig) -> float:
    """The factor by which the file is resized for the network."""
    if settings.pixel_size is None:
        return 1
    if canvas.pixel_size is None or canvas.pixel_size.unit == "°":
        raise ImageError("does not state its pixel size in µm or metres, which dataset.pixel_size needs")
    return canvas.pixel_size.value / settings.pixel_size


def count_windows(canvas: Canvas, settings: DatasetConfig) -> int:
    """How many windows would cover what the file shows."""
    fitting = canvas.size[0] * canvas.size[1] * window_scale(canvas, settings) ** 2 / np.prod(settings.crop)
    return 1 if fitting < 2 else max(1, round(fitting * canvas.coverage.mean()))


def choose_window(
    canvas: Canvas, settings: DatasetConfig, rng: np.random.Generator, nearest: bool
) -> tuple[Box, np.ndarray]:
    """A random box and its pixels: the first that is free of no-data, or is half tissue; or else the best tried."""
    scale = window_scale(canvas, settings)
    extent = np.clip(np.rint(np.divide(settings.crop, scale)), 1, canvas.size).astype(int)
    size: Size = tuple(
        np.where(extent < canvas.size, settings.crop, np.clip(np.rint(extent * scale), 1, settings.crop))
        .astype(int)
        .tolist()
    )
    tried = []
    for _ in range(_TRIES):
        top, left = _corner(canvas, extent, rng)
        box = (left, top, left + int(extent[1]), top + int(extent[0]))
        pixels, shown = canvas.window(box, size, nearest)
        tried.append((shown.mean(), box, pixels))
        if shown.mean() >= (_ENOUGH_TISSUE if canvas.is_slide else 1) or tuple(extent) == canvas.size:
            break
    return max(tried, key=lambda attempt: attempt[0])[1:]


def _corner(canvas: Canvas, extent: np.ndarray, rng: np.random.Generator) -> list[int]:
    room = np.subtract(canvas.size, extent)
    if (room <= extent).all():
        return list(rng.integers(room + 1).tolist())
    weights = canvas.coverage + 0.002  # The probes may have missed something.
    cell = np.unravel_index(rng.choice(weights.size, p=weights.ravel() / weights.sum()), weights.shape)
    middle = (cell + rng.random(2)) / weights.shape * canvas.size
    return list(np.clip(middle - extent / 2, 0, room).astype(int).tolist())
