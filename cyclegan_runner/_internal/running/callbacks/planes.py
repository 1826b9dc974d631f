"""The figure of a paired volume: three planes through its input, its result, its truth and their difference."""

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.running.callbacks.sheet import signed_colours
from cyclegan_runner._internal.services.dataset.held_out import Pair
from cyclegan_runner._internal.services.pictures.resampling import in_square

_SIDE = 300


def three_planes(pair: Pair, result: np.ndarray, expected: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Rows for `draw_sheet`. Result and truth share one window, and so do the error and the `expected` one."""
    region = pair.region if pair.region.any() else np.ones_like(pair.region)
    # Each plane goes through the middle of the region, as its projection on that axis has it.
    others = [(1, 2), (0, 2), (0, 1)]
    centre = [round(ndimage.center_of_mass(region.sum(axis=axes))[0]) for axes in others]

    def cut(volume: np.ndarray) -> list[np.ndarray]:
        return [np.take(volume, place, axis).astype(np.float32) for axis, place in enumerate(centre)]

    def row(planes: list[np.ndarray]) -> np.ndarray:
        return np.stack([_fitted(plane, pair, axis) for axis, plane in enumerate(planes)])

    def windowed(volume: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return row([np.clip(2 * (plane - low) / (high - low) - 1, -1, 1) for plane in cut(volume)])

    window = _window(pair.truth[region])
    scale = float(f"{np.max(window[1] - window[0]) / 2:.1g}")
    errors = [signed_colours((found - true) / scale) for found, true in zip(cut(result), cut(pair.truth), strict=True)]
    return {
        "A": windowed(pair.given, *_window(pair.given[region])),
        "A to B": windowed(result, *window),
        "true B": windowed(pair.truth, *window),
        f"error\n±{scale:g}": row(errors),
        **({} if expected is None else {"uncertainty": row([signed_colours(each / scale) for each in cut(expected)])}),
    }


def _window(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's usual values, with some room below, so that the darkest tissue differs from the air."""
    low, high = np.percentile(values[:: len(values) // 2**20 | 1], [1, 99], axis=0)
    width = np.where(high > low, high - low, 1)
    return low - width / 8, low + width


def _fitted(plane: np.ndarray, pair: Pair, axis: int) -> np.ndarray:
    """All planes have one scale in mm, and the head is at the top."""
    if axis and pair.grid.is_placed and pair.grid.affine[2, 0] > 0:
        plane = plane[::-1]
    extent = np.multiply(pair.grid.shape, pair.grid.spacing)
    return in_square(plane, np.delete(extent, axis) / extent.max(), _SIDE)
