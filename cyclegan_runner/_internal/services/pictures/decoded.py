"""Turns what a decoder gives into an upright picture with the wanted channels. Pixels keep their type."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from cyclegan_runner._internal.services.pictures.formats.table import FORMAT_LABELS
from cyclegan_runner.utils.errors import UsageError

ORIENTATION_TAG = 274
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

_VERBS = ("is", "has", "holds", "lacks", "names", "keeps", "does", "cannot")


class ImageError(Exception):
    """A file cannot be used as an image. The message says why, without naming the file.

    Args:
        cause: What is wrong with the file.
        fix: The key or flag that would help, if any. The message gives it in brackets.

    Example:
        try:
            pixels = cr.read_image(path)
        except cr.ImageError as error:
            print(f"{path}: {error}")
    """

    file: Path | None = None
    """The file that has the fault, if it is one of a series."""

    def __init__(self, cause: str, fix: str = "") -> None:
        """Makes the message from a cause and an optional `fix`, which names a key or a flag.

        The cause is also kept alone for the page of `serve`, whose visitors can set neither.
        """
        super().__init__(f"{cause} ({fix})" if fix else cause)
        self.cause = cause

    @property
    def clause(self) -> str:
        """The cause with a subject. Many begin with their verb, since they usually follow the file's name."""
        return f"it {self.cause}" if self.cause.partition(" ")[0] in _VERBS else self.cause


class UnknownFormatError(ImageError):
    """No decoder recognises the file."""


class ChannelError(ImageError):
    """A picture cannot be converted to the wanted number of channels."""

    def __init__(self, found: int, wanted: int) -> None:
        super().__init__(f"has {found} channel(s), but {wanted} are expected (dataset.channels)")


class Decoded(NamedTuple):
    """Pixels as a decoder gives them, with what the file says about how to show them."""

    pixels: np.ndarray  # (height, width, channels)
    alpha: Literal["straight", "premultiplied"] | None = None  # If the last channel is transparency: which kind.
    orientation: int = 1  # As EXIF numbers it.
    profile: bytes | None = None  # An ICC colour profile.


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Turns whatever a decoder raises for a damaged file into an ImageError."""
    try:
        yield
    except (ImageError, UsageError):
        raise
    except Image.UnidentifiedImageError:
        raise UnknownFormatError(f"damaged, or not one of {FORMAT_LABELS}") from None
    except Exception as error:
        raise ImageError(getattr(error, "strerror", None) or str(error) or type(error).__name__) from None


def finished(decoded: Decoded, channels: int) -> np.ndarray:
    """Returns the pixels in sRGB, upright, and with this many channels."""
    if decoded.pixels.size == 0:
        raise ImageError("has no pixels")
    if decoded.pixels.dtype.kind not in "uif":
        raise ImageError(f"has {decoded.pixels.dtype} pixels")
    if decoded.pixels.dtype.kind == "f" and not np.isfinite(decoded.pixels).all():
        raise ImageError("holds NaN or infinite values")
    return upright(_with_channels(_in_srgb(decoded), channels), decoded.orientation)


@functools.cache
def type_range(dtype: np.dtype[Any] | str) -> tuple[float, float]:
    """Returns the values of black and white in a pixel type."""
    return (0, 1) if np.dtype(dtype).kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def cast(values: np.ndarray, dtype: np.dtype[Any] | str) -> np.ndarray:
    """Converts to a pixel type, with rounding and clipping if it holds whole numbers."""
    if np.dtype(dtype).kind == "f" or values.dtype == dtype:
        return values.astype(dtype)
    exact = values.astype(np.float64) if np.dtype(dtype).itemsize > 2 else values
    return np.clip(np.rint(exact), *type_range(dtype)).astype(dtype)


def rescaled(values: np.ndarray, dtype: np.dtype[Any] | str) -> np.ndarray:
    """Converts to a pixel type, so that 0 stays 0 and white stays white."""
    return (
        values if values.dtype == dtype else cast(values * (type_range(dtype)[1] / type_range(values.dtype)[1]), dtype)
    )


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Undoes the eight EXIF orientations."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def transparency(decoded: Decoded) -> np.ndarray | None:
    """Returns the alpha channel, upright, or None if the picture is opaque."""
    alpha = decoded.pixels[..., -1:]
    return upright(alpha, decoded.orientation) if decoded.alpha and alpha.min() < type_range(alpha.dtype)[1] else None


def _in_srgb(decoded: Decoded) -> Decoded:
    pixels, profile = decoded.pixels, decoded.profile
    if not profile or profile[16:20] != b"RGB " or pixels.shape[2] < 3 or pixels.dtype not in (np.uint8, np.uint16):
        return decoded
    if not _differs_from_srgb(profile):
        return decoded
    return decoded._replace(pixels=np.dstack([_converted(pixels[..., :3], profile), pixels[..., 3:]]))


@functools.lru_cache(maxsize=16)
def _differs_from_srgb(profile: bytes) -> bool:
    """Whether an ICC profile's colours differ visibly from sRGB's.

    It converts some test colours, since names mislead: "sRGB EOTF with DCI-P3 Color Gamut" is Display P3.
    """
    import imagecodecs

    colours = np.array([list(itertools.product(range(0, 256, 51), repeat=3))], np.uint8)
    try:
        return bool(np.abs(_converted(colours, profile) - colours.astype(int)).max() > 2)
    except imagecodecs.CmsError:  # Viewers ignore a damaged profile too.
        return False


def _converted(colours: np.ndarray, profile: bytes) -> np.ndarray:
    import imagecodecs

    srgb = imagecodecs.cms_profile("srgb")
    return np.asarray(
        imagecodecs.cms_transform(np.ascontiguousarray(colours), profile, srgb, colorspace="rgb", outcolorspace="rgb")
    )


def _with_channels(decoded: Decoded, wanted: int) -> np.ndarray:
    pixels, dtype = decoded.pixels, decoded.pixels.dtype
    found = pixels.shape[2]
    if found == wanted:
        return pixels
    colour, alpha = (pixels[..., :-1], pixels[..., -1:]) if decoded.alpha else (pixels, None)
    if colour.shape[2] not in (1, 3) or wanted not in (1, 3, 4):
        raise ChannelError(found, wanted)
    white = type_range(dtype)[1]
    if wanted == 4:
        opaque = np.full_like(colour[..., :1], white)
        return np.concatenate([np.broadcast_to(colour, (*colour.shape[:2], 3)), opaque if alpha is None else alpha], 2)
    if alpha is not None:
        # GDAL writes an alpha of 0 to 255 even into a 16-bit file.
        is_narrow = dtype.kind != "f" and alpha.max() == 255
        opacity = alpha / np.float32(255 if is_narrow else white)
        colour = cast(colour * (opacity if decoded.alpha == "straight" else 1) + white * (1 - opacity), dtype)
    if colour.shape[2] == wanted:
        return colour
    return np.repeat(colour, 3, axis=2) if wanted == 3 else cast((colour @ _LUMA)[..., None], dtype)
