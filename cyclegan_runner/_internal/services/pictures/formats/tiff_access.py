"""Reads parts of a TIFF, and interprets its pixels."""

import functools
import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from cyclegan_runner._internal.services.pictures.decoded import ORIENTATION_TAG, Decoded, ImageError, cast, type_range
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading

Index = dict[int, int | slice]  # For some of an array's axes, by their position: what to take.


def read_part(reader: Reader, index: Index, level: int = 0, image: int = 0) -> Decoded:
    """Reads part of one of the file's images. The axes that `index` leaves, apart from Y and X, become channels."""
    try:
        series, array = _opened(reader, level, image)
        key = tuple(index.get(position, slice(None)) for position in range(series.ndim))
        if array is None:  # Uncompressed. A new map for each read keeps the file's pages out of this process's memory.
            dtype = series.dtype.newbyteorder(series.parent.byteorder)
            array = np.memmap(series.keyframe.parent.filehandle.path, dtype, "r", series.dataoffset, series.shape)
        part = np.array(array[key], series.dtype)
    except OSError:
        _opened.cache_clear()  # A handle that was open while the disk was away never recovers.
        raise
    left = [axis for axis, item in zip(series.axes, key, strict=True) if isinstance(item, slice)]
    part = np.moveaxis(part, (left.index("Y"), left.index("X")), (0, 1))
    return Interpretation.of(series.keyframe)(part.reshape(*part.shape[:2], -1))


@functools.lru_cache(maxsize=64)  # Opening reads every tile's offset, which takes longer than reading a window.
def _opened(reader: Reader, level: int, image: int) -> tuple[Any, Any]:
    import zarr

    whole = tifffile.TiffFile(reader.path).series[image]
    series = whole.levels[level]
    if series.dataoffset is not None:
        return series, None
    check_chunk_size(series.keyframe, reader.reading)
    return series, zarr.open(whole.aszarr(level=level), mode="r")


def check_chunk_size(page: Any, reading: Reading) -> None:
    """Refuses tiles or strips that are over the size limit. Each is decoded whole, however little of it is wanted."""
    reading.check_size(page.tilelength or page.rowsperstrip, page.tilewidth or page.imagewidth, page.shaped[-1])


def refuse_if_truncated(tiff: Any) -> None:
    series = tiff.series[0]
    # When a stack's description promises more than is there, tifffile falls back on the pages that it finds.
    if (tiff.is_imagej and tiff.imagej_metadata.get("images", 1) > 1 and series.kind != "imagej") or _ends_early(tiff):
        raise ImageError("the file is truncated")
    ends = [(series.parent, series.dataoffset + series.nbytes)] if series.dataoffset is not None else []
    for page in filter(None, (series.keyframe, series.pages[-1])):
        ends.append((page.parent, np.add(page.dataoffsets, page.databytecounts).max(initial=0)))
    for page in (level.keyframe for level in series.levels):
        if not page.is_contiguous and len(page.dataoffsets) < math.prod(page.chunked):  # Missing ones read as zeros.
            raise ImageError(f"is damaged: it holds too few tiles or strips for {page.imagewidth}×{page.imagelength}")
    if any(end > file.filehandle.size for file, end in ends):
        raise ImageError("the file is truncated")


@dataclass(frozen=True)
class Interpretation:
    """Applies a page's tags to its (height, width, samples) values: palette, bit depth, inversion, CMYK, alpha."""

    palette: np.ndarray | None
    bits: int
    is_inverted: bool
    is_cmyk: bool
    last_extra: int | None  # What the last sample is, if it is not a colour.
    orientation: int
    profile: bytes | None

    @classmethod
    def of(cls, page: Any) -> "Interpretation":
        # ImageJ's palettes are for display only: its pixels are measurements.
        kind, palette = None if page.parent.is_imagej else page.photometric, None
        if kind == PHOTOMETRIC.PALETTE:
            palette = (page.colormap >> 8 if page.colormap.max() > 255 else page.colormap).astype(np.uint8).T
        is_inverted, is_cmyk = kind == PHOTOMETRIC.MINISWHITE, kind == PHOTOMETRIC.SEPARATED
        extra = page.extrasamples[-1] if page.extrasamples else None
        orientation = int(page.tags.valueof(ORIENTATION_TAG, 1))
        return cls(palette, page.bitspersample, is_inverted, is_cmyk, extra, orientation, page.iccprofile)

    def __call__(self, pixels: np.ndarray) -> Decoded:
        if self.palette is not None and pixels.shape[2] == 1:
            return Decoded(self.palette[pixels[..., 0].astype(np.intp)], None, self.orientation)
        if self.bits < 8:
            pixels = pixels.astype(np.uint8) * np.uint8(255 // (2**self.bits - 1))
        if self.is_inverted:
            pixels = type_range(pixels.dtype)[1] - pixels
        elif self.is_cmyk and pixels.shape[2] == 4:
            white = type_range(pixels.dtype)[1]
            light = 1 - pixels / np.float32(white)
            pixels = cast(light[..., :3] * light[..., 3:] * white, pixels.dtype)
        extra = self.last_extra if pixels.shape[2] in (2, 4) else None
        if extra == EXTRASAMPLE.ASSOCALPHA:
            return Decoded(pixels, "premultiplied", self.orientation, self.profile)
        return Decoded(pixels, "straight" if extra == EXTRASAMPLE.UNASSALPHA else None, self.orientation, self.profile)


def is_colour(page: Any) -> bool:
    return page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)


def has_alpha(page: Any) -> bool:
    return any(page.extrasamples[-1:]) and page.samplesperpixel in (2, 4)


def has_data_channels(page: Any, channels: int) -> bool:
    """Whether there is more than grey or colours, and an alpha. Near infrared after red, green and blue counts."""
    colours = page.samplesperpixel - len(page.extrasamples) if is_colour(page) else 1
    return bool(channels > colours + has_alpha(page))


def _ends_early(tiff: Any) -> bool:
    """Whether the last page that was found points to another, beyond the file's end."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    return len(link) == tiff.tiff.offsetsize and struct.unpack(tiff.tiff.offsetformat, link)[0] >= tiff.filehandle.size
