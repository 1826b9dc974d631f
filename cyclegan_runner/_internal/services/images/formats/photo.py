"""Photos and drawings, through Pillow."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal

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
from cyclegan_runner._internal.services.images.decoded import ORIENTATION_TAG, Decoded, cast
from cyclegan_runner._internal.services.images.formats.reader import LARGE_PIXELS, Planes, Reader, Reading
from cyclegan_runner._internal.services.images.kinds import kind_of
from cyclegan_runner._internal.services.images.pixels import PixelFormat, cover_scale
from cyclegan_runner._internal.services.images.results import write_image

_FORMATS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    WebPImagePlugin.WebPImageFile,
    GifImagePlugin.GifImageFile,
    PpmImagePlugin.PpmImageFile,
    AvifImagePlugin.AvifImageFile,
)


class Photo(Reader):
    is_plain = True

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        with path.open("rb") as file:
            image = open_any_size(file)
            self.kind, self.channels = str(image.format), Image.getmodebands(_usual_mode(image))
            reading.check_size(image.height, image.width, len(image.getbands()))
            is_turned = self.kind == "JPEG" and image.getexif().get(ORIENTATION_TAG, 1) in (5, 6, 7, 8)
            self.size = image.size if is_turned else image.size[::-1]
            self.frames = getattr(image, "n_frames", 1) if self.kind in ("GIF", "PNG", "WEBP") else 1
            self._dpi = image.info.get("dpi")

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        with self.path.open("rb") as file:
            header = file.read(26)
            image = open_any_size(file)
            if self.reading.must_cover and math.prod(self.size) > LARGE_PIXELS:
                # Twice what is needed, which leaves the last step to a better filter.
                scale = 2 * cover_scale(self.size, self.reading.must_cover)
                image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            if self.kind == "PPM" and (deep := _deep_ppm(file, image)):
                yield deep
                return
            decoded = decode_pillow(image)
            # Pillow drops the low byte of 16-bit colour, and misses the transparent shade in grey of few bits.
            if self.kind == "PNG" and (header[24] == 16 or (header[25] == 0 and "transparency" in image.info)):
                import imagecodecs

                file.seek(0)
                pixels = np.atleast_3d(imagecodecs.png_decode(file.read()))
                decoded = decoded._replace(pixels=pixels, alpha=usual_alpha(pixels))
            elif image.mode == "I":  # How Pillow holds a 16-bit PNM.
                decoded = decoded._replace(pixels=decoded.pixels.astype(np.uint16))
        yield decoded

    def result_suffix(self, target: PixelFormat) -> str:
        fits_png = target.channels in (1, 3) or (target.channels == 4 and not target.data_channels)
        return ".png" if fits_png and target.dtype in ("uint8", "uint16") else ".tif"

    def write(self, paths: list[Path], planes: Planes, target: PixelFormat) -> None:
        write_image(paths[0], next(planes), self._dpi, target.data_channels)


def open_any_size(file: BinaryIO) -> Image.Image:
    """Reads a picture's header, and leaves checking its size to the caller.

    `Image.open` refuses over 179 megapixels, and the only way to raise that would lift the guard for the whole process.
    """
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    if kind_of(start, "") == "heic":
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
        pixels = np.atleast_3d(np.asarray(image if image.mode == (mode := _usual_mode(image)) else image.convert(mode)))
    return Decoded(pixels, usual_alpha(pixels), image.getexif().get(ORIENTATION_TAG, 1), image.info.get("icc_profile"))


def usual_alpha(pixels: np.ndarray) -> Literal["straight"] | None:
    return "straight" if pixels.shape[2] in (2, 4) else None


def _usual_mode(image: Image.Image) -> str:
    is_grey = image.mode.startswith(("1", "I", "F")) or image.mode in ("L", "LA")
    return ("L" if is_grey else "RGB") + ("A" if image.has_transparency_data else "")


def _deep_ppm(file: BinaryIO, image: Any) -> Decoded | None:
    """A colour PPM of over 8 bits, which Pillow would cut to 8. As in its grey ones, the file's white becomes 65535."""
    tile = image.tile[0]
    if image.mode != "RGB" or isinstance(tile.args, str) or (white := tile.args[-1]) < 256:
        return None
    file.seek(tile.offset)
    values = np.array(file.read().split(), int) if tile.codec_name == "ppm_plain" else np.frombuffer(file.read(), ">u2")
    return Decoded(
        cast(values[: 3 * image.width * image.height] * (65535 / white), "uint16").reshape(image.height, image.width, 3)
    )
