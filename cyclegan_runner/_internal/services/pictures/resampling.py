"""Resamples values from one grid to another, in two or three axes."""

import math

import numpy as np
from PIL import Image

from cyclegan_runner._internal.services.pictures.grid import Region, Shape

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
    if len(shape) == 3:
        for axis in (2, 1, 0):
            values = _along(axis, values, region.start[axis], region.stop[axis], shape[axis])
        return values

    def resized(plane: np.ndarray) -> np.ndarray:
        (top, left), (bottom, right) = region.start, region.stop
        size, box = (shape[1], shape[0]), (left, top, right, bottom)
        return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC, box))

    if values.dtype == np.uint8 and values.shape[2] == 3:
        return resized(values)
    planes = [resized(values[..., channel].astype(np.float32, copy=False)) for channel in range(values.shape[2])]
    return np.stack(planes, axis=2)


def _along(axis: int, volume: np.ndarray, start: float, stop: float, count: int) -> np.ndarray:
    """Resamples one axis of a volume, as one image whose rows hold all the other axes."""
    moved = volume.swapaxes(0, axis)
    if (span := Region((start,), (stop,))).is_pixels_of_shape((count,)):
        return moved[span.slices].swapaxes(0, axis)
    rows = moved.reshape(len(moved), -1, moved.shape[-1])
    rows = resample(rows, Region((start, 0), (stop, rows.shape[1])), (count, rows.shape[1]))
    return rows.reshape(count, *moved.shape[1:]).swapaxes(0, axis)


def in_square(plane: np.ndarray, shares: np.ndarray, side: int) -> np.ndarray:
    """Centres a plane in −1…1 on a black square. `shares` say how much of the square's height and width it fills."""
    shape = np.maximum(1, np.round(side * shares)).astype(int)
    square = np.full((side, side, plane.shape[2]), -1, np.float32)
    place = Region.of(shape.tolist(), ((side - shape) // 2).tolist())
    square[place.slices] = resample(plane, Region.of(plane.shape[:2]), place.shape)
    return square


def pixels_needed(region: Region, shape: Shape, stored: Shape) -> Region:
    """Returns the pixels that are needed to resample a region to `shape`, in a picture of the shape `stored`."""
    start, stop = [], []
    for first, last, count in zip(region.start, region.stop, shape, strict=True):
        is_sliced = last - first == count and first % 1 == 0
        rim = 0 if is_sliced else math.ceil(FILTER_REACH * max(1, (last - first) / count))
        start.append(math.floor(first) - rim)
        stop.append(math.ceil(last) + rim)
    return Region(tuple(start), tuple(stop)).within(stored)
