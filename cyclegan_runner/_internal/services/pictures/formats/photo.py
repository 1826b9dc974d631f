"""Photos and drawings, through Pillow."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import netpbmfile
import numpy as np
from PIL import Image

from cyclegan_runner._internal.services.pictures.decoded import (
    ORIENTATION_TAG,
    Decoded,
    cast,
    decoding,
    rescaled,
    transparency,
)
from cyclegan_runner._internal.services.pictures.formats.header import Header
from cyclegan_runner._internal.services.pictures.formats.heif import decode_avif, decode_heic, refuse_if_truncated
from cyclegan_runner._internal.services.pictures.formats.original import Original
from cyclegan_runner._internal.services.pictures.formats.photo_writer import (
    can_hold,
    format_of,
    palette_indices,
    write_image,
)
from cyclegan_runner._internal.services.pictures.formats.pillow import (
    decode_pillow,
    open_any_size,
    usual_alpha,
    usual_mode,
)
from cyclegan_runner._internal.services.pictures.formats.table import suffix_of
from cyclegan_runner._internal.services.pictures.grid import Grid, Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import LARGE_PIXELS, Derived, Reader, Reading, Slabs
from cyclegan_runner._internal.services.pictures.resampling import resample
from cyclegan_runner._internal.services.pictures.view import cover_factor


class Photo(Reader):
    """Reads and writes a single picture in an everyday format, such as PNG or JPEG."""

    is_plain = True
    _has_alpha = False
    _palette: bytes = b""  # Red, green, blue and alpha for each index.
    unread_pictures = 0  # Those that a HEIC or AVIF holds besides its main one.

    def __init__(self, path: Path, reading: Reading, image: Image.Image) -> None:
        super().__init__(path, reading)
        self.label = self.codec = str(image.format)  # Pillow's name for it.
        self.channels, self.is_lossy = Image.getmodebands(usual_mode(image)), self.codec in ("JPEG", "MPO")
        reading.check_size(image.height, image.width, len(image.getbands()))
        # Asking a PNG for its orientation would decode the whole picture.
        is_turned = self.codec != "PNG" and image.getexif().get(ORIENTATION_TAG, 1) in (5, 6, 7, 8)
        self.grid = Grid.plain(image.size if is_turned else image.size[::-1])
        self._has_alpha = image.has_transparency_data
        if self.codec == "PNG" and image.mode == "P":
            self._palette = _palette_of(image)
        if self.codec in ("HEIF", "AVIF"):
            self.unread_pictures = getattr(image, "n_frames", 1) - 1
            with path.open("rb") as file:
                refuse_if_truncated(file)

    @classmethod
    def open(cls, header: Header, reading: Reading) -> Reader | None:
        return cls(header.path, reading, header.image)

    @functools.cached_property
    def meaning(self) -> Mapping[str, Any]:  # type: ignore[override]
        """`transparent`, if any pixel is; and a PNG's `palette`, as red, green, blue and alpha.

        The header can only rule transparency out: screenshots, for one, have an alpha channel that is all opaque.
        """
        with decoding():
            is_transparent = self._has_alpha and transparency(next(self._decode([0]))) is not None
        palette = np.frombuffer(self._palette, np.uint8).reshape(-1, 4).tolist()
        return {key: value for key, value in {"transparent": is_transparent, "palette": palette}.items() if value}

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        with self.path.open("rb") as file:
            header = file.read(26)
            image = open_any_size(file)
            if self.reading.must_cover and math.prod(self.grid.shape) > LARGE_PIXELS:
                # JPEG can decode at a lower resolution. Ask for twice what is needed: our own filter is the better one.
                scale = 2 * cover_factor(self.grid.shape, self.reading.must_cover)
                image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            if self.codec == "PPM" and image.mode == "RGB" and (deep := _deep_ppm(self.path)):
                yield deep
                return
            if self.codec in ("HEIF", "AVIF"):
                yield (decode_heic if self.codec == "HEIF" else decode_avif)(file, image)
                return
            decoded = decode_pillow(image)
            # Pillow drops the low byte of 16-bit colour, and misses the transparency of grey PNGs under 8 bits.
            if self.codec == "PNG" and (header[24] == 16 or (header[25] == 0 and "transparency" in image.info)):
                import imagecodecs

                file.seek(0)
                pixels = np.atleast_3d(imagecodecs.png_decode(file.read()))
                decoded = decoded._replace(pixels=pixels, alpha=usual_alpha(pixels))
            elif image.mode == "I":  # How Pillow holds a 16-bit PNM.
                decoded = decoded._replace(pixels=decoded.pixels.astype(np.uint16))
        yield decoded

    def result_suffix(self, target: Intensity) -> str:
        """Returns the file's own extension, as typed, if that names its format and can hold the result.

        Otherwise it is `.png` or, if PNG cannot hold the result either, `.tif`.
        """
        own = suffix_of(self.path.name)
        if format_of(own) == self.codec.replace("MPO", "JPEG") and can_hold(own, target) and not self._needs_png():
            return self.path.suffix
        return ".png" if can_hold(".png", target) else ".tif"

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        pixels, [alpha] = next(slabs), self._alphas_for(target)
        if alpha is not None:
            alpha = cast(resample(alpha, Region.of(alpha.shape[:2]), pixels.shape[:2]), alpha.dtype)  # If enlarged.
            pixels = np.dstack([pixels, rescaled(alpha, pixels.dtype)])
        write_image(paths[0], pixels, target, self, alpha is not None)

    def _needs_png(self) -> bool:
        """Whether it is an AVIF whose result needs both precision and metadata. No encoder at hand gives both."""
        original = Original.of(self if self.codec == "AVIF" else None)
        return original.needs_metadata and (original.is_lossless or original.bits > 8)

    def _alphas_for(self, target: Intensity) -> list[np.ndarray | None]:
        """Returns, for each plane, the transparency that its result takes over, if any."""
        is_picture = target.channels in (1, 3) and not (target.data_channels or target.is_labels)
        # A model that sees alpha, or has learnt from cut-outs on white, may draw outside the input's shape.
        decides_shape = self.reading.channels == 4 or target.meaning.get("transparent")
        if not self._has_alpha or not is_picture or decides_shape:
            return [None] * self.plane_count
        with decoding():
            return [transparency(decoded) for decoded in self._decode(range(self.plane_count))]


def _palette_of(image: Any) -> bytes:
    """Returns a PNG's palette, with an alpha for each colour. Pillow's `getpalette` would decode the picture."""
    stored, alphas = bytes(image.palette.palette if image.palette else b""), image.info.get("transparency", b"")
    alphas = b"\xff" * alphas + b"\0" if isinstance(alphas, int) else alphas
    return b"".join(stored[3 * n : 3 * n + 3] + (alphas[n : n + 1] or b"\xff") for n in range(len(stored) // 3))


def _deep_ppm(path: Path) -> Decoded | None:
    """Decodes a colour PPM of over 8 bits, which Pillow would cut to 8. The file's white becomes 65535."""
    with netpbmfile.NetpbmFile(path) as file:
        return Decoded(cast(file.asarray() * (65535 / file.maxval), "uint16")) if file.maxval > 255 else None


class Converted(Derived):
    """Writes a single picture's result in another format than its own: `translate --format`."""

    is_plain = True

    def __init__(self, source: Reader, suffix: str) -> None:
        super().__init__(source)
        self._suffix = suffix

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        return (Decoded(picture.values) for picture in self.source.pictures(numbers))

    def result_suffix(self, target: Intensity) -> str:
        return self._suffix

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        if isinstance(self.source, Photo) or self.source.result_suffix(target) == self._suffix:
            self.source.write(paths, slabs, target)  # It keeps the file's metadata.
        else:
            write_image(paths[0], next(slabs), target, self)


def in_the_form_of(target: Intensity, reader: Reader) -> Reader:
    """Returns a reader whose result is a PNG, if it is a photo and the target's label maps are PNGs with a palette."""
    is_photo = reader.is_plain and reader.format.is_photo and not reader.is_microscopy
    return Converted(reader, ".png") if is_photo and palette_indices(target) else reader
