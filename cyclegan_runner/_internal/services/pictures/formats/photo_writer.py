"""Writes a single picture, in the format that its suffix names."""

import struct
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image
from PIL.PngImagePlugin import putchunk

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded, finished
from cyclegan_runner._internal.services.pictures.formats.table import suffix_of
from cyclegan_runner._internal.services.pictures.intensity import Intensity

Dpi = tuple[float, float] | None
SOFTWARE = "cyclegan-runner"
_PNG_HEADER_BYTES = 33  # The signature and the first chunk, which no other may precede.
# Pillow's options for the formats that it writes, all in 8 bits.
_BY_PILLOW: dict[str, dict[str, Any]] = {
    **{suffix: {"format": "JPEG", "quality": 95, "subsampling": 0} for suffix in (".jpg", ".jpeg", ".jpe", ".jfif")},
    **{suffix: {"format": "HEIF", "quality": 80} for suffix in (".heic", ".heif")},
    ".webp": {"format": "WEBP", "quality": 95},
    ".avif": {"format": "AVIF", "quality": 90},
    ".bmp": {"format": "BMP"},
}
_Tag = ExifTags.Base
# These describe the input's pixels, or can hold a preview of them.
_STALE_TAGS = (
    _Tag.Orientation,
    _Tag.Gamma,
    _Tag.InterColorProfile,
    _Tag.MakerNote,
    _Tag.XMLPacket,
    _Tag.ImageResources,
)


def can_hold(suffix: str, target: Intensity) -> bool:
    """Whether the format keeps a result's depth and channels. Lossy ones are only for pictures to look at."""
    if suffix == ".png":
        fits = target.channels in (1, 3) or (target.channels == 4 and not target.data_channels)
        return fits and target.dtype in ("uint8", "uint16")
    is_picture = target.dtype == "uint8" and not (target.data_channels or target.is_labels or target.value_range)
    return suffix == ".tif" or (suffix in _BY_PILLOW and is_picture and target.channels in (1, 3))


def format_of(suffix: str) -> str | None:
    """Returns pillow's name for a format other than PNG and TIFF."""
    return _BY_PILLOW.get(suffix, {}).get("format")


def write_image(
    path: Path,
    pixels: np.ndarray,
    dpi: Dpi = None,
    data_channels: bool = False,
    has_alpha: bool = False,
    exif: bytes = b"",
) -> None:
    """Writes (height, width, channels) pixels atomically, in the format that the path's extension names.

    `exif` is the input's. A TIFF or a BMP does not get it.
    """
    pixels, suffix = np.ascontiguousarray(pixels), suffix_of(path.name)
    dpi = (float(dpi[0]), float(dpi[1])) if dpi and all(0 < value < 1e7 for value in dpi) else None
    tags = _updated(exif, path, *pixels.shape[:2]) if exif else b""
    with atomically(path) as partial:
        if suffix == ".tif":
            _write_tiff(partial, pixels, dpi, data_channels, has_alpha)
        elif suffix == ".png":
            _write_png(partial, pixels, dpi, tags)
        else:
            _write_by_pillow(partial, pixels, _BY_PILLOW[suffix] | {"exif": tags} | ({"dpi": dpi} if dpi else {}))


def _updated(stored: bytes, path: Path, height: int, width: int) -> bytes:
    """Returns the input's EXIF as it suits a result, which is upright and in sRGB. Pillow leaves out the thumbnail."""
    now = {_Tag.ImageWidth: width, _Tag.ImageLength: height, _Tag.ColorSpace: 1}
    now |= {_Tag.ExifImageWidth: width, _Tag.ExifImageHeight: height}
    try:
        exif = Image.Exif()
        exif.load(stored)
        for tags in (exif, exif.get_ifd(ExifTags.IFD.Exif)):
            for tag in _STALE_TAGS:
                tags.pop(tag, None)
            tags.update({tag: value for tag, value in now.items() if tag in tags})
        exif[_Tag.Software] = SOFTWARE
        return exif.tobytes()
    except Exception:  # Pillow raises all sorts of errors for a malformed tag.
        log.warning("%s gets no EXIF, since its input's is damaged.", path.name)
        return b""


def _write_tiff(path: Path, pixels: np.ndarray, dpi: Dpi, is_data: bool, has_alpha: bool) -> None:
    count = pixels.shape[2]
    layout: dict[str, Any] = {"photometric": "rgb" if count in (3, 4) and not is_data else "minisblack"}
    if count > 1:
        layout["planarconfig"] = "contig"
    if has_alpha:
        layout["extrasamples"] = ["unassalpha"]
    image = pixels[..., 0] if count == 1 else pixels
    tifffile.imwrite(path, image, compression="zlib", software=SOFTWARE, resolution=dpi, **layout)


def _write_png(path: Path, pixels: np.ndarray, dpi: Dpi, exif: bytes) -> None:
    """Writes a PNG with imagecodecs. Pillow cannot encode 16-bit colour, so it only adds the metadata."""
    png = imagecodecs.png_encode(pixels, level=3)
    with path.open("wb") as file:
        file.write(png[:_PNG_HEADER_BYTES])
        putchunk(file, b"tEXt", f"Software\0{SOFTWARE}".encode())
        if dpi:
            putchunk(file, b"pHYs", struct.pack(">IIB", *(round(value / 0.0254) for value in dpi), 1))
        if exif:
            putchunk(file, b"eXIf", exif.removeprefix(b"Exif\0\0"))
        file.write(png[_PNG_HEADER_BYTES:])


def _write_by_pillow(path: Path, pixels: np.ndarray, options: dict[str, Any]) -> None:
    if options["format"] == "HEIF":
        need("pillow_heif", "heic", "Writing HEIC").register_heif_opener()
    if pixels.shape[2] in (2, 4) and options["format"] in ("JPEG", "BMP"):  # They have no transparency.
        pixels = finished(Decoded(pixels, "straight"), pixels.shape[2] - 1)
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(path, **options)
