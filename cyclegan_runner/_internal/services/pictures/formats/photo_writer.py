"""Writes a single picture, in the format that its suffix names."""

import io
import os
import struct
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo, putchunk

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError, cast, finished, rescaled
from cyclegan_runner._internal.services.pictures.formats.original import Original
from cyclegan_runner._internal.services.pictures.formats.table import suffix_of
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader

Dpi = tuple[float, float] | None
SOFTWARE = "cyclegan-runner"
_XMP_TAG, _EXIF_HEADER_BYTES = 700, 14
_PNG_HEADER_BYTES = 33  # The signature and the first chunk, which no other may precede.
# Pillow's options for the formats that are only for pictures to look at.
_BY_PILLOW: dict[str, dict[str, Any]] = {
    **{suffix: {"format": "JPEG", "quality": 95, "subsampling": 0} for suffix in (".jpg", ".jpeg", ".jpe", ".jfif")},
    **{suffix: {"format": "HEIF", "quality": 80} for suffix in (".heic", ".heif")},
    ".webp": {"format": "WEBP", "quality": 95},
    ".avif": {"format": "AVIF", "quality": 90},
    ".bmp": {"format": "BMP"},
}
_LOSSLESS: dict[str, dict[str, Any]] = {
    "WEBP": {"lossless": True, "exact": True, "quality": 50},  # Here the quality is the effort.
    "HEIF": {"quality": -1, "chroma": 444, "matrix_coefficients": 0},
}
_RGB = Intensity()


def is_picture(target: Intensity) -> bool:
    """Whether results are 8-bit grey or colour pictures to look at. Only those may be stored with a loss."""
    is_other = target.data_channels or target.is_labels or target.value_range
    return target.dtype == "uint8" and target.channels in (1, 3) and not is_other


def has_own_alpha(target: Intensity) -> bool:
    """Whether a result's last channel is a transparency that the model has learnt."""
    is_grey_cut_out = target.channels == 2 and bool(target.meaning.get("transparent"))
    return not target.data_channels and (target.channels == 4 or is_grey_cut_out)


def can_hold(suffix: str, target: Intensity) -> bool:
    """Whether the format keeps a result's depth and channels."""
    if suffix == ".png":
        return (target.channels in (1, 3) or has_own_alpha(target)) and target.dtype in ("uint8", "uint16")
    return suffix == ".tif" or (suffix in _BY_PILLOW and is_picture(target))


def palette_indices(target: Intensity) -> list[int] | None:
    """Returns each class's index in the palette of the target's label maps. None unless they share one."""
    if not (target.classes and "palette" in target.meaning and target.channels in (1, 3, 4)):
        return None
    palette = np.array([target.meaning["palette"]], np.uint8)
    colours = finished(Decoded(palette, "straight"), target.channels)[0].tolist()  # As training has read them.
    classes = list(map(list, target.classes))
    return list(map(colours.index, classes)) if all(each in colours for each in classes) else None


def as_image(pixels: np.ndarray, target: Intensity) -> Image.Image:
    """Returns 8-bit pixels as a Pillow image. It has a palette if the target's label maps have."""
    if not (target.classes and (indices := palette_indices(target))):
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    stored, palette = np.zeros(pixels.shape[:2], np.uint8), np.array(target.meaning["palette"], np.uint8)
    for index, colour in zip(indices, target.classes, strict=True):
        stored[(pixels == colour).all(axis=2)] = index
    image = Image.fromarray(stored)
    image.putpalette(palette[:, :3].tobytes())
    if palette[:, 3].min() < 255:
        image.info["transparency"] = palette[:, 3].tobytes()
    return image


def format_of(suffix: str) -> str | None:
    """Returns pillow's name for a format other than PNG and TIFF."""
    return _BY_PILLOW.get(suffix, {}).get("format")


def write_image(
    path: Path, pixels: np.ndarray, target: Intensity = _RGB, like: Reader | None = None, has_alpha: bool = False
) -> None:
    """Writes (height, width, channels) pixels atomically, in the format that the path's extension names.

    Args:
        path: The file to write.
        pixels: A result of `target`. If they are deeper than the format, they are rounded to its depth.
        target: What the values mean.
        like: The input, whose precision and metadata the file gets. For a TIFF, see `add_tiff_metadata`.
        has_alpha: Whether the input's transparency has been added as a last channel.
    """
    pixels, suffix, original = np.ascontiguousarray(pixels), suffix_of(path.name), Original.of(like)
    exif = original.exif(path, pixels.shape[0], pixels.shape[1], SOFTWARE)
    with atomically(path) as partial:
        if suffix == ".tif":
            _write_tiff(partial, pixels, _dpi_of(original), target.data_channels, has_alpha or has_own_alpha(target))
        elif suffix == ".png":
            _write_png(partial, pixels, target, original, exif)
        else:
            _write_photo(partial, pixels, _BY_PILLOW[suffix], original, exif)


def add_tiff_metadata(path: Path, original: Original) -> None:
    """Adds EXIF and XMP to a TIFF of one picture that has just been written. tifffile cannot write EXIF."""
    with tifffile.TiffFile(path) as tiff:
        if not original.needs_metadata or tiff.is_bigtiff or tiff.byteorder != "<":
            return
        own, height, width = tiff.pages.first.offset, tiff.pages.first.imagelength, tiff.pages.first.imagewidth

    def entries(directory: bytes) -> dict[int, bytes]:
        count = int.from_bytes(directory[:2], "little")
        rows = (directory[start : start + 12] for start in range(2, 2 + 12 * count, 12))
        return {int.from_bytes(row[:2], "little"): row for row in rows}

    def append(data: bytes) -> int:
        start = file.seek(0, os.SEEK_END)
        file.write(data + bytes(len(data) % 2))
        return start

    # The new values go at the end, and then a directory of both the old tags and the new takes the old one's place.
    with path.open("r+b") as file:
        file.seek(own)
        old = entries(directory := file.read(2**16))
        file.write(bytes(file.seek(0, os.SEEK_END) % 2))  # Offsets must be even.
        exif = original.exif(path, height, width, SOFTWARE, file.tell())[_EXIF_HEADER_BYTES:]
        append(exif)
        tags = entries(exif) | old
        if original.xmp:
            tags[_XMP_TAG] = struct.pack("<HHII", _XMP_TAG, 1, len(original.xmp), append(original.xmp))
        next_page = directory[2 + 12 * len(old) :][:4]
        start = append(struct.pack("<H", len(tags)) + b"".join(row for _, row in sorted(tags.items())) + next_page)
        file.seek(4)
        file.write(struct.pack("<I", start))


def png_texts(original: Original) -> PngInfo:
    """Returns the text chunks of a PNG result."""
    texts = PngInfo()
    for key, text in {"Software": SOFTWARE, **original.texts}.items():
        texts.add_text(key, text)
    if original.xmp:
        texts.add_itxt("XML:com.adobe.xmp", original.xmp.decode())
    return texts


def _dpi_of(original: Original) -> Dpi:
    dpi = original.dpi
    return (float(dpi[0]), float(dpi[1])) if dpi and all(0 < value < 1e7 for value in dpi) else None


def _write_tiff(path: Path, pixels: np.ndarray, dpi: Dpi, is_data: bool, has_alpha: bool) -> None:
    count = pixels.shape[2]
    layout: dict[str, Any] = {"photometric": "rgb" if count in (3, 4) and not is_data else "minisblack"}
    if count > 1:
        layout["planarconfig"] = "contig"
    if has_alpha:
        layout["extrasamples"] = ["unassalpha"]
    image = pixels[..., 0] if count == 1 else pixels
    tifffile.imwrite(path, image, compression="zlib", software=SOFTWARE, resolution=dpi, **layout)


def _write_png(path: Path, pixels: np.ndarray, target: Intensity, original: Original, exif: bytes) -> None:
    """Writes a PNG, with imagecodecs unless it has a palette. Pillow cannot encode 16-bit colour."""
    if palette_indices(target):
        as_image(pixels, target).save(encoded := io.BytesIO(), "PNG")
        png = encoded.getvalue()
    else:
        png = bytes(imagecodecs.png_encode(rescaled(pixels, "uint16") if pixels.itemsize > 1 else pixels, level=3))
    with path.open("wb") as file:
        file.write(png[:_PNG_HEADER_BYTES])
        for kind, text, _ in png_texts(original).chunks:
            putchunk(file, kind, text)
        if dpi := _dpi_of(original):
            putchunk(file, b"pHYs", struct.pack(">IIB", *(round(value / 0.0254) for value in dpi), 1))
        if exif:
            putchunk(file, b"eXIf", exif.removeprefix(b"Exif\0\0"))
        file.write(png[_PNG_HEADER_BYTES:])


def _write_photo(path: Path, pixels: np.ndarray, options: dict[str, Any], original: Original, exif: bytes) -> None:
    """Writes one of the formats in `_BY_PILLOW`. An input of the same format passes on its depth and losslessness."""
    codec = options["format"]
    is_lossless = original.is_lossless and codec == original.codec
    bits = original.bits if codec == original.codec and pixels.itemsize > 1 else 8
    pixels = rescaled(pixels, "uint8" if bits == 8 else "uint16")
    options = options | {"exif": exif, "xmp": original.xmp} | (_LOSSLESS.get(codec, {}) if is_lossless else {})
    is_precise_avif = codec == "AVIF" and (is_lossless or bits > 8)
    if original.keeps_all and original.needs_metadata and (codec == "BMP" or is_precise_avif):
        raise ImageError(f"its metadata cannot be kept in this {codec}", fix="choose the format png")
    if codec == "HEIF":
        mode = ["L", "LA", "RGB", "RGBA"][pixels.shape[2] - 1] + (";16" if bits > 8 else "")
        heif = need("pillow_heif", "heic", "Writing HEIC")
        heif.encode(
            mode,
            pixels.shape[1::-1],
            pixels.tobytes(),
            path,
            bit_depth=bits,
            **options | {"exif": exif or None, "xmp": original.xmp or None},
        )
    elif is_precise_avif:  # Pillow cannot write it, and imagecodecs writes no metadata.
        levels = cast(pixels * ((2**bits - 1) / 65535), "uint16") if bits > 8 else pixels
        quality = 100 if is_lossless else options["quality"]
        chroma = "yuv420" if pixels.shape[2] > 2 and not is_lossless else None
        path.write_bytes(imagecodecs.avif_encode(levels, quality, bitspersample=bits, pixelformat=chroma))
    else:
        if pixels.shape[2] in (2, 4) and codec in ("JPEG", "BMP"):  # They have no transparency.
            pixels = finished(Decoded(pixels, "straight"), pixels.shape[2] - 1)
        options |= {"dpi": dpi} if (dpi := _dpi_of(original)) else {}
        options |= {"comment": original.texts.get("Comment"), "extra": _photoshop_segment(original.iptc)}
        as_image(pixels, _RGB).save(path, **options)


def _photoshop_segment(iptc: bytes) -> bytes:
    """Returns the JPEG segment that holds IPTC records, if there are any."""
    body = b"Photoshop 3.0\08BIM\4\4\0\0" + struct.pack(">I", len(iptc)) + iptc + bytes(len(iptc) % 2)
    return b"\xff\xed" + struct.pack(">H", 2 + len(body)) + body if iptc else b""
