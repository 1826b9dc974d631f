"""Scanners' whole slides, through OpenSlide."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.images.decoded import Decoded
from cyclegan_runner._internal.services.images.formats.canvas import Canvas
from cyclegan_runner._internal.services.images.formats.pyramid import slide_tags, write_tiled
from cyclegan_runner._internal.services.images.formats.reader import PixelSize, Planes, Reading
from cyclegan_runner._internal.services.images.pixels import PixelFormat


class Slide(Canvas):
    kind, channels, is_slide = "slide", 3, True

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        slide = _opened(self)
        self.levels = [(height, width) for width, height in slide.level_dimensions]
        self.size = self.levels[0]
        if (microns := float(slide.properties.get("openslide.mpp-x", 0))) > 0:
            self.pixel_size = PixelSize(microns, "µm")

    def _region(self, level: int, rows: slice, columns: slice) -> tuple[Decoded, None]:
        try:
            slide = _opened(self)
            corner = [round(span.start * slide.level_downsamples[level]) for span in (columns, rows)]
            region = slide.read_region(corner, level, (columns.stop - columns.start, rows.stop - rows.start))
        except Exception:
            _opened.cache_clear()  # After one error, OpenSlide refuses every read through that handle.
            raise
        pixels = np.asarray(region)
        return (Decoded(pixels[..., :3]) if pixels[..., 3].min() == 255 else Decoded(pixels, "straight")), None

    def write(self, paths: list[Path], planes: Planes, target: PixelFormat) -> None:
        tags = slide_tags(self.pixel_size.value if self.pixel_size else None)
        photometric = "rgb" if target.is_colour(True) else "minisblack"
        write_tiled(paths[0], planes, self.size, target.channels, target.dtype, True, photometric=photometric, **tags)


@functools.lru_cache(maxsize=32)  # Each open slide keeps up to 32 MB of tiles.
def _opened(reader: Slide) -> Any:
    return need("openslide", "slides", "Reading slides").OpenSlide(reader.path)
