"""Tells the body in a scan's slice from the air around it."""

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader

_TISSUE = -0.8  # A tenth of the way up the range. In CT that is about −600 HU.
_SAME_BODY = 0.7  # Of two outlines: the least Dice coefficient.


def is_scan(reader: Reader) -> bool:
    return reader.grid.unit == "mm" and not reader.is_scene


def body_of(picture: Picture, intensity: Intensity) -> np.ndarray:
    """(rows, columns): what is brighter than air, and what that encloses."""
    return body_in(intensity.fitted_to(picture).to_network(picture.values))


def body_in(image: np.ndarray) -> np.ndarray:
    """The same for an image in −1…1."""
    return np.asarray(ndimage.binary_fill_holes(image.max(axis=2) > _TISSUE))


def are_the_same_body(one: np.ndarray, other: np.ndarray) -> bool:
    """False if one scan shows only some parts, as PET, a dose and a label map do."""
    return bool(2 * np.sum(one & other) >= _SAME_BODY * (one.sum() + other.sum()))
