"""What the `dataset` keys make of a picture: its scale, its range of values, and a crop or a scene's window."""

import itertools
import math
from dataclasses import replace

import numpy as np

from cyclegan_runner._internal.services.dataset.files import naming
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.grid import Grid, Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable, Reader
from cyclegan_runner._internal.services.pictures.scans import CT_WINDOW
from cyclegan_runner._internal.services.pictures.view import View, network_input
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import MAX_CLASSES, DatasetConfig

WIDTHS_BELOW, WIDTHS_ABOVE = 1, 11  # How far unclipped values may lie beyond their range, in the range's widths.
_OF_CLASSES = Intensity(1, value_range=(-MAX_CLASSES, MAX_CLASSES), classes=((0,),))  # Never blended.
_TRIES = 20
_ENOUGH_TISSUE = 0.5


def view_of(settings: DatasetConfig, source: Readable) -> View:
    """Returns the view that the keys give a picture.

    It leaves the windows of a scene as they are, since those are read at the network's scale.
    """
    spacing = None if source.is_scene else settings.spacing
    slab = settings.depth, settings.slice_spacing
    return View(settings.crop, settings.data_loader.fit_resize, 1, spacing, "mm", *slab)


def intensity_of(settings: DatasetConfig, domain: str) -> Intensity:
    """Returns what the keys alone say of a domain's values."""
    channels, fixed = settings.channels_of(domain), settings.range_of(domain)
    if fixed and not isinstance(fixed[0], float):
        if len(fixed) != channels:
            raise UsageError(
                f"dataset.value_range has {len(fixed)} ranges for {domain.upper()}'s {channels} channel(s)."
            )
        fixed = tuple(zip(*fixed, strict=True))
    is_per_channel = settings.range_choice(domain) == "per_channel"
    scaled = Intensity(
        channels, value_range=fixed, own_range=settings.has_auto_range(domain), per_channel=is_per_channel
    )
    if domain not in settings.unclipped:
        return scaled
    # Below 0, below CT's air, and below a file's own range there is nothing but noise and padding.
    has_floor = not fixed or fixed == CT_WINDOW or not np.any(fixed[0])
    return replace(scaled, open_ended=True, bounds=(-1 if has_floor else -1 - 2 * WIDTHS_BELOW, 1 + 2 * WIDTHS_ABOVE))


def plain_crop(
    picture: Picture, intensity: Intensity, settings: DatasetConfig, place: tuple[float, ...] = (0.5, 0.5)
) -> np.ndarray:
    """Returns a crop in −1…1, without augmentation. Along each axis, `place` runs from 0 to 1 between the edges."""
    return cut_crop(picture, *place_crop(picture, settings, settings.patch, 1, place), intensity)


def place_crop(
    picture: Picture, settings: DatasetConfig, patch: Shape, zoom: float, place: tuple[float, ...]
) -> tuple[Shape, Region]:
    """Returns the picture's shape in the network's pixels, and the crop's region in that."""
    shape, content = view_of(settings, picture).grid_for(picture, zoom).shape, picture.content or Region.of((1, 1))
    corner = tuple(map(_start, place, shape[-2:], patch[-2:], content.start, content.stop))
    return shape, Region.of(patch, (0, *corner)[-len(patch) :])


def cut_crop(picture: Picture, shape: Shape, region: Region, intensity: Intensity) -> np.ndarray:
    """Returns the crop that `place_crop` has placed, in −1…1."""
    with naming(str(picture.reader.path)):  # A file's own range needs all of the file, and reading that may fail.
        return network_input(picture, shape, region, intensity)


def cut_labels(labels: Picture, shape: Shape, region: Region) -> np.ndarray:
    """Returns the same crop of a picture's class numbers, as int32."""
    return np.rint(network_input(labels, shape, region, _OF_CLASSES) * MAX_CLASSES).astype(np.int32)


def _start(place: float, side: int, patch: int, first: float, last: float) -> int:
    """Returns where a crop starts on one axis: inside the content or, if that is the smaller, around all of it."""
    low, high = (
        min(max(0, end), max(0, side - patch)) for end in sorted([round(first * side), round(last * side) - patch])
    )
    return low + int(place * (high - low + 1))


def most_zoom(settings: DatasetConfig, picture: Picture) -> float:
    """Returns the largest zoom that augmentation may apply.

    A picture with a physical scale keeps it, unless `random_fit` asks for more.
    """
    is_fixed = view_of(settings, picture).spacing_for(picture.grid) and not settings.data_loader.random_fit
    return 1 if is_fixed else settings.data_loader.random_fit_max_ratio


def content_of(values: np.ndarray) -> Region:
    """Returns the box around what is brighter than a slice's mean, in shares of its sides. Outside it is only air."""
    shade = values.max(axis=2)
    rows, columns = (np.flatnonzero((shade >= min(shade.mean(), shade.max())).any(axis=axis)) for axis in (1, 0))
    box = np.divide([[rows[0], columns[0]], [rows[-1] + 1, columns[-1] + 1]], shade.shape).tolist()
    return Region(*map(tuple, box))


def scene_view(scene: Reader, settings: DatasetConfig) -> View:
    """Returns the view of a scene or slide: at `dataset.pixel_size` if that is set, and otherwise at its own scale."""
    if settings.pixel_size and scene.grid.unit not in ("µm", "m"):
        raise ImageError("does not state its pixel size in µm or metres, which dataset.pixel_size needs")
    return View(settings.crop, spacing=settings.pixel_size, unit=scene.grid.unit)


def count_windows(canvas: Canvas, settings: DatasetConfig) -> int:
    """Counts how many windows would cover the file's foreground."""
    factor = scene_view(canvas, settings).factor_for(canvas)
    fitting = math.prod(canvas.grid.shape) * factor**2 / math.prod(settings.crop)
    return 1 if fitting < 2 else max(1, round(fitting * canvas.coverage.mean()))


def tiles_of(canvas: Canvas, settings: DatasetConfig) -> list[Grid]:
    """Divides a scene into tiles of at least the crop's size, in the network's pixels. Empty ones are left out."""
    seen = canvas.grid.scaled(scene_view(canvas, settings).factor_for(canvas))
    sides = zip(seen.shape, settings.crop, strict=True)
    edges = (
        itertools.pairwise(np.linspace(0, side, max(1, side // crop) + 1).astype(int).tolist()) for side, crop in sides
    )
    regions = [Region(*zip(*box, strict=True)) for box in itertools.product(*edges)]
    coverage = canvas.coverage
    shown = [each for each in regions if coverage[each.resized(seen.shape, coverage.shape).slices].any()]
    return list(map(seen.part, shown or regions))


def choose_window(canvas: Canvas, settings: DatasetConfig, rng: np.random.Generator, nearest: bool) -> Picture:
    """Chooses a training window in a scene or slide, away from glass and no-data.

    It takes the first random window that is free of no-data, or is half tissue. Failing that, it takes the best one
    tried.
    """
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
