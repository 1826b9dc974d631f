"""Opens and decodes pictures with Pillow."""

from typing import BinaryIO, Literal

import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    WebPImagePlugin,
)

from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import ORIENTATION_TAG, Decoded
from cyclegan_runner._internal.services.pictures.formats.colour_tags import tagged
from cyclegan_runner._internal.services.pictures.formats.table import formats_of

_FORMATS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    WebPImagePlugin.WebPImageFile,
    GifImagePlugin.GifImageFile,
    PpmImagePlugin.PpmImageFile,
    AvifImagePlugin.AvifImageFile,
)


def open_any_size(file: BinaryIO) -> Image.Image:
    """Reads a picture's header, and leaves checking its size to the caller.

    `Image.open` refuses over 179 megapixels, and the only way to raise that would lift the guard for the whole process.
    """
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    if formats_of(start) == ["heic"]:
        heif: Image.Image = need("pillow_heif", "heic", "Reading HEIC").HeifImageFile(file, "")
        return heif
    for kind in _FORMATS:
        factory, accepts = Image.OPEN[str(kind.format)]
        if accepts and accepts(start[:16]) is True:
            try:
                return factory(file, "")
            except SyntaxError:  # Pillow's word for a damaged header.
                break
    raise Image.UnidentifiedImageError


def decode_pillow(image: Image.Image) -> Decoded:
    image.load()
    if image.mode.startswith(("I", "F")):
        pixels = np.atleast_3d(np.asarray(image, np.uint16 if image.mode.startswith("I;16") else None))
    else:
        pixels = np.atleast_3d(np.asarray(image if image.mode == (mode := usual_mode(image)) else image.convert(mode)))
    return with_metadata(pixels, image)


def with_metadata(pixels: np.ndarray, image: Image.Image) -> Decoded:
    """Returns these pixels, with what the picture's header says of its orientation and colours."""
    orientation, profile = image.getexif().get(ORIENTATION_TAG, 1), image.info.get("icc_profile")
    decoded, tags = Decoded(pixels, usual_alpha(pixels), orientation, profile), image.info.get("nclx_profile")
    return tagged(decoded, tags["color_primaries"], tags["transfer_characteristics"]) if tags else decoded


def usual_alpha(pixels: np.ndarray) -> Literal["straight"] | None:
    """Returns "straight" for two or four channels, whose last is taken to be alpha, and otherwise None."""
    return "straight" if pixels.shape[2] in (2, 4) else None


def usual_mode(image: Image.Image) -> str:
    """Returns the Pillow mode that keeps what the picture holds: grey or RGB, with or without alpha."""
    is_grey = image.mode.startswith(("1", "I", "F")) or image.mode in ("L", "LA")
    return ("L" if is_grey else "RGB") + ("A" if image.has_transparency_data else "")
