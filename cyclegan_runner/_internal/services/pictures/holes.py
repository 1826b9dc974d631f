"""Pixels of a target that were not measured, as in a depth map from a laser scanner."""

import numpy as np
from scipy import ndimage

_LEAST_SHARE, _GAP = 0.01, 0.02  # Of the pixels; and of the span of the other values.


def lone_value(values: np.ndarray) -> float | None:
    """Finds a common value that stands apart from all others, at either end. It may mean "not measured"."""
    for end in (values.min(), values.max()):
        others = values[values != end].astype(np.float64)
        if _LEAST_SHARE <= 1 - others.size / values.size < 1:
            gap = max(_GAP * np.ptp(others), 3 * (values.dtype.kind != "f"))
            if np.ptp(others) and np.mean(np.abs(others - end) <= gap) < 1e-4:
                return float(end)
    return None


def is_hole(pixels: np.ndarray, no_data: float) -> np.ndarray:
    """Returns the (rows, columns) mask of the pixels whose channels all hold this value."""
    return np.asarray((pixels == (np.float32(no_data) if pixels.dtype == np.float32 else no_data)).all(axis=2))


def filled(pixels: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Gives each hole the nearest measured value, so that resizing and a discriminator see no false edges."""
    if not holes.any() or holes.all():
        return pixels
    return np.asarray(pixels[*ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)])
