"""TIFFs that are read in windows: pyramids and very large tiled ones, through tifffile. It hands GeoTIFFs on."""

import math
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.services.pictures.decoded import Decoded
from cyclegan_runner._internal.services.pictures.formats import tiff_access
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.formats.geotiff import GeoTiff, has_geo_tags, is_placed_by_a_sidecar
from cyclegan_runner._internal.services.pictures.formats.header import Header
from cyclegan_runner._internal.services.pictures.formats.pyramid import write_pyramid
from cyclegan_runner._internal.services.pictures.formats.slide import is_from_a_scanner
from cyclegan_runner._internal.services.pictures.formats.tiff import is_stack
from cyclegan_runner._internal.services.pictures.formats.tiff_metadata import Scales, meaning_of, names_for_ome
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading, Slabs

_SLIDE_MEGAPIXELS = 50  # A tiled TIFF over this is a slide, even without a pyramid.


class Scene(Canvas):
    """Reads a pyramidal or very large tiled TIFF in windows, and writes its result as a pyramid."""

    is_slide = True

    def __init__(self, path: Path, reading: Reading, tiff: Any) -> None:
        super().__init__(path, reading)
        series, page = tiff.series[0], tiff.series[0].keyframe
        tiff_access.refuse_if_truncated(tiff)
        self.axes, self._is_ome, self._scales = series.axes, tiff.is_ome, Scales.of(tiff, is_slide=True)
        self.levels = [(level.keyframe.imagelength, level.keyframe.imagewidth) for level in series.levels]
        self.grid = self._scales.grid(self.levels[0])
        self.channels = series.size // math.prod(self.grid.shape)
        self.has_data_channels = tiff_access.has_data_channels(page, self.channels)
        self._is_colour = tiff_access.is_colour(page) and not self.has_data_channels
        self.meaning = meaning_of(tiff, self.channels)
        self.label = "pyramidal TIFF" if len(self.levels) > 1 else "tiled TIFF"

    @classmethod
    def open(cls, header: Header, reading: Reading) -> Reader | None:
        tiff = header.tiff
        if is_stack(tiff, reading):
            return None
        # Without `calibrate`, a TIFF with a world file is an ordinary picture, as some stored runs expect.
        if has_geo_tags(tiff) or (reading.calibrate and is_placed_by_a_sidecar(header.path)):
            return GeoTiff(header.path, reading, tiff)
        is_large = _is_tiled_and_large(tiff, min(_SLIDE_MEGAPIXELS, reading.max_megapixels))
        return cls(header.path, reading, tiff) if is_large else None

    def _region(self, level: int, region: Region) -> tuple[Decoded, None]:
        rows, columns = region.slices
        return tiff_access.read_part(self, {self.axes.index("Y"): rows, self.axes.index("X"): columns}, level), None

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        is_rgb = target.is_colour(self._is_colour)
        ome = self._scales.metadata | ({} if is_rgb else names_for_ome(target)) if self._is_ome else None
        write_pyramid(paths[0], slabs, self.grid, target, is_rgb, ome)


def is_slide(tiff: Any) -> bool:
    """Whether a TIFF is a whole slide: from a scanner, or tiled and large with no place on a map."""
    return is_from_a_scanner(tiff) or (_is_tiled_and_large(tiff, _SLIDE_MEGAPIXELS) and not has_geo_tags(tiff))


def _is_tiled_and_large(tiff: Any, megapixels: float) -> bool:
    """Whether a TIFF is tiled, and either has a pyramid or is over `megapixels`."""
    page = tiff.pages.first
    return page.is_tiled and (page.imagelength * page.imagewidth > 1e6 * megapixels or len(tiff.series[0].levels) > 1)
