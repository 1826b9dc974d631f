"""Chooses training windows in a scene or slide, away from glass and no-data."""

import math

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader
from cyclegan_runner._internal.services.pictures.view import View
from cyclegan_runner.utils.schema import DatasetConfig

_TRIES = 20
_ENOUGH_TISSUE = 0.5


def scene_view(scene: Reader, settings: DatasetConfig) -> View:
    if settings.pixel_size and scene.grid.unit not in ("µm", "m"):
        raise ImageError("does not state its pixel size in µm or metres, which dataset.pixel_size needs")
    return View(settings.crop, spacing=settings.pixel_size, unit=scene.grid.unit)


def count_windows(canvas: Canvas, settings: DatasetConfig) -> int:
    """How many windows would cover the file's foreground."""
    factor = scene_view(canvas, settings).factor_for(canvas)
    fitting = math.prod(canvas.grid.shape) * factor**2 / math.prod(settings.crop)
    return 1 if fitting < 2 else max(1, round(fitting * canvas.coverage.mean()))


def choose_window(canvas: Canvas, settings: DatasetConfig, rng: np.random.Generator, nearest: bool) -> Picture:
    """The first random window that is free of no-data, or is half tissue. Failing that, the best one tried."""
    factor, whole = scene_view(canvas, settings).factor_for(canvas), canvas.grid.shape
    extent = np.clip(np.rint(np.divide(settings.crop, factor)), 1, whole).astype(int)  # In the file's pixels.
    shape = np.where(extent < whole, settings.crop, np.clip(np.rint(extent * factor), 1, settings.crop)).astype(int)
    tried = []
    for _ in range(_TRIES):
        region = Region.of(extent.tolist(), _random_corner(canvas, extent, rng))
        window = canvas.read(canvas.grid.part(region, tuple(shape.tolist())), nearest=nearest)
        tried.append(window)
        if window.foreground >= (_ENOUGH_TISSUE if canvas.is_slide else 1) or region.shape == whole:
            break
    return max(tried, key=lambda window: window.foreground)


def _random_corner(canvas: Canvas, extent: np.ndarray, rng: np.random.Generator) -> list[int]:
    room = np.subtract(canvas.grid.shape, extent)
    if (room <= extent).all():
        return list(rng.integers(room + 1).tolist())
    weights = canvas.coverage + 0.002  # The coverage is an estimate, so no cell is ruled out.
    cell = np.unravel_index(rng.choice(weights.size, p=weights.ravel() / weights.sum()), weights.shape)
    middle = (cell + rng.random(2)) / weights.shape * canvas.grid.shape
    return list(np.clip(middle - extent / 2, 0, room).astype(int).tolist())
