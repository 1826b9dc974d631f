"""What is particular to medical scans: the body among the air around it, and CT's Hounsfield units."""

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader

TISSUE = -0.8  # A tenth of the way up the range. In CT that is about −600 HU.
_SAME_BODY = 0.7  # The least Dice coefficient at which two body masks count as the same.
CT_WINDOW = (-1024, 3071)  # All that a scanner's twelve bits hold.


def is_scan(reader: Reader) -> bool:
    """Whether the file counts as a medical scan: it states its pixel size in mm, and is not a scene."""
    return reader.grid.unit == "mm" and not reader.is_scene


def body_of(picture: Picture, intensity: Intensity) -> np.ndarray:
    """Returns a slice's body mask, (rows, columns): what is brighter than air, and what that encloses."""
    return body_in(intensity.fitted_to(picture).to_network(picture.values))


def body_in(image: np.ndarray) -> np.ndarray:
    """Returns the body mask of an image in −1…1."""
    return np.asarray(ndimage.binary_fill_holes(image.max(axis=2) > TISSUE))


def are_the_same_body(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two body masks mostly agree.

    They do not if one scan shows only some parts, as PET, a dose and a label map do.
    """
    return bool(2 * np.sum(one & other) >= _SAME_BODY * (one.sum() + other.sum()))


def is_ct(reader: Reader, values: np.ndarray) -> bool:
    """Whether the values, which are (…, channels), are CT's Hounsfield units. Only DICOM states its modality."""
    if modality := reader.meaning.get("modality"):
        return modality == "CT" and values.dtype != np.uint8  # Eight bits are a picture of a CT, without its units.
    return not reader.is_scene and look_like_hounsfield_units(values)


def is_shifted_ct(values: np.ndarray) -> bool:
    """Whether the values are a CT's plus about 1000, as scanners store them.

    MR has a dark background too, so most of the tissue must be in the narrow band around water.
    """
    tissue = values[values > 200].astype(np.float32)
    return look_like_hounsfield_units(values - np.float32(1024)) and bool(np.mean(np.abs(tissue - 1010) < 160) > 0.6)


def why_not_ct(values: np.ndarray) -> str:
    """Says why these values cannot be Hounsfield units. It is empty if they can, as in a CT that shows no air."""
    low, high = np.percentile(values, [0, 90]).tolist()
    if look_like_hounsfield_units(values) or not np.ptp(values):
        return ""
    if is_shifted_ct(values):
        return "is a CT whose values are about 1024 too high"
    is_unlike = (low > -20 and high > 300) or np.abs(values).max() < 20
    return f"has values from {low:g} to {values.max():g}, which are not Hounsfield units" if is_unlike else ""


def look_like_hounsfield_units(values: np.ndarray) -> bool:
    """Whether the values are distributed as in CT.

    Air makes a peak near −1000, unless padding has replaced it. Most tissue is near 0, and fat a little below.
    """

    def share(low: float, high: float) -> float:
        return float(np.mean((low <= values) & (values < high) & (values != 0)))

    if values.shape[-1] > 1 or values.min() >= 0:
        return False
    lowest, body = float(values.min()), share(-500, np.inf)
    padding = float(np.mean(values == lowest)) if lowest < -1100 else 0
    has_air = share(-1100, -850) > max(0.005, share(-850, -600) / 2, share(-np.inf, -1100) - padding)
    has_fat, is_mostly_soft = share(-500, -20) > body / 50, share(-300, 200) > body / 2
    return (has_fat or is_mostly_soft) if has_air else (padding > 0.005 and has_fat and is_mostly_soft)
