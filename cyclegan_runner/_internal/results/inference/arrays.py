"""Turns a PIL image or an array from a Python program into a picture whose black and white are known."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cyclegan_runner._internal.services.pictures.decoded import ImageError, decoding, type_range
from cyclegan_runner._internal.services.pictures.formats.pillow import decode_pillow
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.single import picture_of
from cyclegan_runner.utils.errors import UsageError


def picture_from(image: Any, trained_on: Intensity) -> Picture:
    """Turns a PIL image or an array into a `Picture`. Raises a UsageError if it is unclear what the values mean."""
    if isinstance(image, Image.Image):
        with decoding():
            decoded = decode_pillow(image)
        if image.mode not in ("I", "F"):  # These two may hold any range.
            return picture_of(decoded, trained_on.channels)
        image = picture_of(decoded, 1).values
    return picture_of(_with_known_range(_with_three_axes(image, trained_on), trained_on), trained_on.channels)


def images_in(batch: Any) -> list[Any] | None:
    """Returns a batch's images, or None if it is one image. A list of PIL images of one size is a batch too."""
    if isinstance(batch, list | tuple) and all(isinstance(each, Image.Image) for each in batch):
        images, sizes = list(batch), {each.size for each in batch}
    elif isinstance(batch, list | tuple) and all(hasattr(each, "shape") and len(each.shape) == 3 for each in batch):
        images, sizes = list(batch), {tuple(each.shape[:2]) for each in batch}
    elif len(getattr(batch, "shape", ())) == 4:
        images, sizes = list(np.asarray(batch)), {tuple(batch.shape[1:3])}
    else:
        return None
    if not images or len(sizes) > 1:
        raise UsageError("a batch needs one or more images, all of one size. Translate others one by one.")
    return images


def masks_in(mask: Any, count: int) -> list[Any]:
    """Returns a mask for each of a batch's images. An array of (count, height, width) has one for each already."""
    is_list = isinstance(mask, list | tuple)
    if not is_list and len(getattr(mask, "shape", ())) < 3:
        return [mask] * count
    if len(mask) != count:
        raise UsageError(
            f"a batch of {count} takes one mask of (height, width), or {count} masks, and not {len(mask)}."
        )
    return list(mask if is_list else np.asarray(mask))


def _with_three_axes(picture: ArrayLike, trained_on: Intensity) -> np.ndarray:
    array = np.asarray(picture)
    if array.dtype.kind not in "buif":
        raise UsageError(f"the image is a {type(picture).__name__}. Pass a path, a PIL image or an array of numbers.")
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > max(4, trained_on.channels)):
        raise UsageError(
            f"the image's shape is {array.shape}. Pass (height, width) or (height, width, {trained_on.channels}), or "
            "a batch of the latter: channels come last."
        )
    return np.atleast_3d(array)


def _with_known_range(array: np.ndarray, trained_on: Intensity) -> np.ndarray:
    if array.dtype == bool:
        return array * np.uint8(255)
    is_float, trained_type = array.dtype.kind == "f", np.dtype(trained_on.dtype)
    if trained_on.value_range or array.dtype in (np.uint8, np.uint16, trained_type) or not array.size:
        return array
    low, high = array.min().item(), array.max().item()
    if not np.isfinite([low, high]).all():
        raise ImageError("holds NaN or infinite values")
    if is_float and (trained_type.kind == "f" or _runs_from_0_to_1(array)):
        return array
    black, white = type_range(trained_type)
    is_whole = trained_type.kind != "f" and (not is_float or np.array_equal(array, np.rint(array)))
    # For a 16-bit model, values up to 255 could be a dark picture or an 8-bit one.
    if is_whole and black <= low and high <= white and (white <= 255 or high > 255):
        return array.astype(trained_type)
    own_black, own_white = type_range(array.dtype)
    if not is_float and high - low > (own_white - own_black) / 10:  # The values span much of their own type's range.
        return array
    raise UsageError(
        f"the image's {array.dtype} values run from {low:g} to {high:g}, so it is unclear which are black and white. "
        "Pass uint8 (0 to 255), uint16 (0 to 65535) or floats from 0 to 1: such as image / 255, or (image + 1) / 2."
    )


def _runs_from_0_to_1(array: np.ndarray) -> bool:
    """Whether the values lie roughly in 0…1.

    Resizing or sharpening takes a picture a little outside that range, and its sharpest edges further.
    """
    outside = np.abs(array - 0.5) - 0.5
    return bool(outside.max() <= 0.25 and np.mean(outside > 0.1) < 0.02)
