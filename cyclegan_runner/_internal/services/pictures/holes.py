"""Pixels of a target that were not measured, as in a depth map from a laser scanner."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.services.pictures.reader import Picture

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


def holes_in(picture: Picture, no_data: float | str) -> np.ndarray:
    """Returns the (rows, columns) mask of the pixels whose channels all hold this value, or are NaN in the file."""
    value, pixels = picture.reader.in_place_of_nan if isinstance(no_data, str) else no_data, picture.values
    if value is None:
        return np.zeros(pixels.shape[:2], bool)
    return np.asarray((pixels == (np.asarray(value, pixels.dtype) if pixels.dtype.kind == "f" else value)).all(axis=2))


def filled(picture: Picture, no_data: float | str | None) -> Picture:
    """Gives each hole the nearest measured value, so that resizing, SSIM and a discriminator see no false edges."""
    if no_data is None or not (holes := holes_in(picture, no_data)).any() or holes.all():
        return picture
    nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
    return replace(picture, values=picture.values[*nearest])
