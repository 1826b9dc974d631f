"""Scanners' whole slides, through OpenSlide."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.formats.header import Header
from cyclegan_runner._internal.services.pictures.formats.pyramid import slide_tags, write_tiled
from cyclegan_runner._internal.services.pictures.formats.table import has_suffix, suffix_of
from cyclegan_runner._internal.services.pictures.formats.tiff import is_stack
from cyclegan_runner._internal.services.pictures.formats.tiff_access import refuse_if_truncated
from cyclegan_runner._internal.services.pictures.formats.tiff_scales import grid_in_microns
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading, Slabs


class Slide(Canvas):
    kind, channels, is_slide = "slide", 3, True

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        slide = _opened(self)
        self.levels = [(height, width) for width, height in slide.level_dimensions]
        microns = [float(slide.properties.get(f"openslide.mpp-{axis}", 0)) for axis in "yx"]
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
            pixels = np.asarray(slide.read_region(corner, level, region.shape[::-1]))
        except Exception:
            _opened.cache_clear()  # After one error, OpenSlide refuses every read through that handle.
            raise
        return (Decoded(pixels[..., :3]) if pixels[..., 3].min() == 255 else Decoded(pixels, "straight")), None

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        tags = slide_tags(self.grid)
        photometric = "rgb" if target.is_colour(True) else "minisblack"
        write_tiled(
            paths[0], slabs, self.grid.shape, target.channels, target.dtype, True, photometric=photometric, **tags
        )


def is_from_a_scanner(tiff: Any) -> bool:
    return bool(tiff.is_svs or tiff.is_philips)


@functools.lru_cache(maxsize=32)  # Each open slide keeps up to 32 MB of tiles.
def _opened(reader: Slide) -> Any:
    return need("openslide", "slides", "Reading slides").OpenSlide(reader.path)
