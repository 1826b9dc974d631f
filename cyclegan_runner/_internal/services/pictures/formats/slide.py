"""Scanners' whole slides, through OpenSlide."""

import functools
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageCms

from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.formats.header import Header
from cyclegan_runner._internal.services.pictures.formats.pyramid import write_pyramid
from cyclegan_runner._internal.services.pictures.formats.table import has_suffix, suffix_of
from cyclegan_runner._internal.services.pictures.formats.tiff import is_stack
from cyclegan_runner._internal.services.pictures.formats.tiff_access import refuse_if_truncated
from cyclegan_runner._internal.services.pictures.formats.tiff_metadata import grid_in_microns, if_microscopic
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading, Slabs


class Slide(Canvas):
    """Reads a scanner's whole slide in windows, and writes its result as a pyramidal TIFF."""

    label, channels, is_slide = "slide", 3, True

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        slide = _opened(self)
        self.levels = [(height, width) for width, height in slide.level_dimensions]
        microns = [if_microscopic(float(slide.properties.get(f"openslide.mpp-{axis}", 0))) for axis in "yx"]
        self.grid = grid_in_microns(self.levels[0], microns)

    @classmethod
    def open(cls, header: Header, reading: Reading) -> Reader | None:
        is_slide = is_from_a_scanner(header.tiff) or has_suffix("slide", suffix_of(header.path.name))
        if not is_slide or is_stack(header.tiff, reading):
            return None
        refuse_if_truncated(header.tiff)
        return cls(header.path, reading)

    def _region(self, level: int, region: Region) -> tuple[Decoded, None]:
        try:
            slide = _opened(self)
            corner = [round(start * slide.level_downsamples[level]) for start in region.start[::-1]]
            image = slide.read_region(corner, level, region.shape[::-1])
        except Exception:
            _opened.cache_clear()  # After one error, OpenSlide refuses every read through that handle.
            raise
        if self.reading.calibrate and (to_srgb := _to_srgb(image.info.get("icc_profile"))):
            ImageCms.applyTransform(image, to_srgb, inPlace=True)
        pixels = np.asarray(image)
        return (Decoded(pixels[..., :3]) if pixels[..., 3].min() == 255 else Decoded(pixels, "straight")), None

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        write_pyramid(paths[0], slabs, self.grid, target, target.is_colour(True))


def is_from_a_scanner(tiff: Any) -> bool:
    return bool(tiff.is_svs or tiff.is_philips)


@functools.lru_cache(maxsize=8)  # A scanner's profile holds large tables, too slow to prepare for each window.
def _to_srgb(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, "RGBA", "RGBA") if profile else None
    except ImageCms.PyCMSError:  # Viewers ignore a damaged profile too.
        return None


@functools.lru_cache(maxsize=32)  # Each open slide keeps up to 32 MB of tiles.
def _opened(reader: Slide) -> Any:
    return need("openslide", "slides", "Reading slides").OpenSlide(reader.path)
