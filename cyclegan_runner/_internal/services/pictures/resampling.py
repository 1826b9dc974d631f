"""Moves values from one grid to another, in two or three axes."""

import math

import numpy as np
from PIL import Image

from cyclegan_runner._internal.services.pictures.grid import Grid, Region, Shape

FILTER_REACH = 2  # In pixels of the coarser grid: how far the bicubic filter looks.


def resample(values: np.ndarray, region: Region, shape: Shape, nearest: bool = False) -> np.ndarray:
    """Resizes a region of `values`, which are (*axes, channels), to `shape`.

    The filter is bicubic and antialiased, unless `nearest`. Bicubic gives float32, except for 8-bit RGB.
    """
    if region.is_pixels_of_shape(shape):
        return values[region.slices]
    if nearest:
        axes = zip(region.start, region.extent, shape, strict=True)
        centres = (start + (np.arange(count) + 0.5) * extent / count for start, extent, count in axes)
        # The nudge decides alike for every centre that lies on an edge, whatever its rounding error.
        return values[np.ix_(*((centre + 1e-9).astype(int) for centre in centres))]
    if len(shape) == 3:  # First inside each slice. Then across the slices, with each of them as one long row.
        in_plane, width = Region(region.start[1:], region.stop[1:]), math.prod(shape[1:])
        rows = np.stack([resample(plane, in_plane, shape[1:]) for plane in values]).reshape(len(values), width, -1)
        across = Region((region.start[0], 0), (region.stop[0], width))
        return resample(rows, across, (shape[0], width)).reshape(*shape, -1)

    def resized(plane: np.ndarray) -> np.ndarray:
        (top, left), (bottom, right) = region.start, region.stop
        size, box = (shape[1], shape[0]), (left, top, right, bottom)
        return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC, box))

    if values.dtype == np.uint8 and values.shape[2] == 3:
        return resized(values)
    return np.stack([resized(values[..., channel].astype(np.float32)) for channel in range(values.shape[2])], axis=2)


def in_square(plane: np.ndarray, shares: np.ndarray, side: int) -> np.ndarray:
    """A plane in −1…1, in the middle of a black square. `shares` say how much of its height and width it fills."""
    shape = np.maximum(1, np.round(side * shares)).astype(int)
    square = np.full((side, side, plane.shape[2]), -1, np.float32)
    place = Region.of(shape.tolist(), ((side - shape) // 2).tolist())
    square[place.slices] = resample(plane, Region.of(plane.shape[:2]), place.shape)
    return square


def pixels_needed(stored: Grid, on: Grid) -> Region:
    """The pixels of `stored` that resampling to the grid `on` looks at."""
    region = stored.region_of(on)
    if region.is_pixels_of_shape(on.shape):
        return region
    rim = np.ceil(FILTER_REACH * np.maximum(1, np.divide(region.extent, on.shape)))
    start, stop = (edge.astype(int).tolist() for edge in (np.floor(region.start) - rim, np.ceil(region.stop) + rim))
    return Region(start, stop).within(stored.shape)
