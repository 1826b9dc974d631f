"""What is particular to medical scans: the body among the air around it, and CT's Hounsfield units."""

import re

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader

_TISSUE = -0.8  # A tenth of the way up the range. In CT that is about −600 HU.
_SAME_BODY = 0.7  # The least Dice coefficient at which two body masks count as the same.


_CT_WORDS, _OTHER_WORDS = frozenset("ct cbct sct".split()), frozenset("mr mri t1 t2 pet mask seg".split())


def is_scan(reader: Reader) -> bool:
    """Whether the file counts as a medical scan: it states its pixel size in mm, and is not a scene."""
    return reader.grid.unit == "mm" and not reader.is_scene


def body_of(picture: Picture, intensity: Intensity) -> np.ndarray:
    """Returns a slice's body mask, (rows, columns): what is brighter than air, and what that encloses."""
    return body_in(intensity.fitted_to(picture).to_network(picture.values))


def body_in(image: np.ndarray) -> np.ndarray:
    """Returns the body mask of an image in −1…1."""
    return np.asarray(ndimage.binary_fill_holes(image.max(axis=2) > _TISSUE))


def are_the_same_body(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two body masks mostly agree.

    They do not if one scan shows only some parts, as PET, a dose and a label map do.
    """
    return bool(2 * np.sum(one & other) >= _SAME_BODY * (one.sum() + other.sum()))


def is_ct(reader: Reader, values: np.ndarray) -> bool:
    """Whether the values, which are (…, channels), are CT's Hounsfield units.

    Only DICOM states its modality, so other files go by their names and their values.
    """
    if modality := reader.meaning.get("modality"):
        return modality == "CT" and values.dtype != np.uint8  # Eight bits are a picture of a CT, without its units.
    if reader.is_scene or values.shape[-1] > 1 or values.min() >= 0:
        return False
    return is_named_ct(reader) or _look_like_hounsfield_units(values)


def is_named_ct(reader: Reader) -> bool:
    """Whether the name of the file or its folder says CT, and the file's names no other kind of image."""
    words = set(re.findall("[a-z]+[12]?", reader.path.name.lower()))
    return (bool(words & _CT_WORDS) or reader.path.parent.name.lower() in _CT_WORDS) and not words & _OTHER_WORDS


def _look_like_hounsfield_units(values: np.ndarray) -> bool:
    """Whether the values are distributed as in CT.

    Air makes a peak near −1000, unless padding has replaced it. Most tissue is near 0, and fat a little below.
    """

    def share(low: float, high: float) -> float:
        return float(np.mean((low <= values) & (values < high) & (values != 0)))

    lowest, body = float(values.min()), share(-500, np.inf)
    padding = float(np.mean(values == lowest)) if lowest < -1100 else 0
    has_air = share(-1100, -850) > max(0.005, share(-850, -600) / 2, share(-np.inf, -1100) - padding)
    has_fat, is_mostly_soft = share(-500, -20) > body / 50, share(-300, 200) > body / 2
    return (has_fat or is_mostly_soft) if has_air else (padding > 0.005 and has_fat and is_mostly_soft)
