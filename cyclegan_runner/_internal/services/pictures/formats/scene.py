"""TIFFs that are read in windows: GeoTIFFs, pyramids, and very large tiled ones. Through tifffile."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import Decoded, type_range
from cyclegan_runner._internal.services.pictures.formats import tiff_access
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.formats.header import Header
from cyclegan_runner._internal.services.pictures.formats.pyramid import slide_tags, write_tiled
from cyclegan_runner._internal.services.pictures.formats.slide import is_from_a_scanner
from cyclegan_runner._internal.services.pictures.formats.tiff import is_stack
from cyclegan_runner._internal.services.pictures.formats.tiff_scales import Scales
from cyclegan_runner._internal.services.pictures.grid import Grid, Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading, Slabs

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORM, _NO_DATA = 33550, 33922, 34264, 42113
_RPC = 50844
_GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORM, 34735, 34736, 34737, _RPC, _NO_DATA)
_METRES = {9002: 0.3048, 9003: 1200 / 3937}  # By the code of the map's unit: two kinds of foot.
_BAND_ROWS, _MASK_ROWS = 32, 256
_SLIDE_MEGAPIXELS = 50  # A tiled TIFF over this is a slide, even without a pyramid.


class Scene(Canvas):
    def __init__(self, path: Path, reading: Reading, tiff: Any) -> None:
        super().__init__(path, reading)
        series, page = tiff.series[0], tiff.series[0].keyframe
        tiff_access.refuse_if_truncated(tiff)
        self.axes = series.axes
        self.levels = [(level.keyframe.imagelength, level.keyframe.imagewidth) for level in series.levels]
        self.grid = Scales.of(tiff, is_slide=True).grid(self.levels[0])
        self.channels = series.size // math.prod(self.grid.shape)
        self._dtype, self._is_colour = series.dtype, tiff_access.is_colour(page)
        self.has_data_channels = self.channels > 1 + tiff_access.has_alpha(page) and not self._is_colour
        is_striped = not page.is_tiled and series.dataoffset is None
        self._band_rows = page.rowsperstrip * math.ceil(_BAND_ROWS / page.rowsperstrip) if is_striped else 0
        if is_striped:
            self.refuse_if_too_wide()
        self._geo = {code: page.tags[code] for code in _GEO_TAGS if code in page.tags}
        self._tags = [(code, tag.dtype, tag.count, tag.value) for code, tag in self._geo.items() if code != _NO_DATA]
        # Parsed here, since tifffile's `page.nodata` gives 0 for a value that it takes to be out of range.
        self._no_data = float(self._geo[_NO_DATA].value.replace(",", ".")) if _NO_DATA in self._geo else None
        self._alpha_is_mask = bool(self._geo) and tiff_access.has_alpha(page) and reading.channels != self.channels
        self.channels -= self._alpha_is_mask
        self.is_slide = not self._geo
        self.kind = "GeoTIFF" if self._geo else "pyramidal TIFF" if len(self.levels) > 1 else "tiled TIFF"
        if self._geo:
            self.grid = self._grid_on_the_map(page.geotiff_tags or {})

    @classmethod
    def open(cls, header: Header, reading: Reading) -> Reader | None:
        tiff = header.tiff
        is_scene = _is_on_a_map(tiff) or _is_tiled_and_large(tiff, min(_SLIDE_MEGAPIXELS, reading.max_megapixels))
        return cls(header.path, reading, tiff) if is_scene and not is_stack(tiff, reading) else None

    def _grid_on_the_map(self, keys: dict[str, Any]) -> Grid:
        if _TRANSFORM in self._geo:
            across, down, _, corner = np.reshape(self._geo[_TRANSFORM].value, (4, 4))[:3].T
        elif _PIXEL_SCALE in self._geo and _TIE_POINTS in self._geo:
            (dx, dy, _), (column, row, _, x, y) = self._geo[_PIXEL_SCALE].value, self._geo[_TIE_POINTS].value[:5]
            across, down, corner = np.array([[dx, 0, 0], [0, -dy, 0], [x - column * dx, y + row * dy, 0]])
        else:
            return Grid.plain(self.levels[0])
        unit = "°" if keys.get("GTModelTypeGeoKey") == 2 else "m"
        scale = _METRES.get(keys.get("ProjLinearUnitsGeoKey", 0), 1)
        return Grid.stated(self.levels[0], [scale * down, scale * across], scale * (corner + (down + across) / 2), unit)

    def _region(self, level: int, region: Region) -> tuple[Decoded, np.ndarray | None]:
        rows, columns = region.slices
        decoded = self._from_bands(level, rows, columns) if self._band_rows else self._read(level, rows, columns)
        pixels, missing = decoded.pixels, None
        if self._no_data is not None:
            with np.errstate(over="ignore"):
                value = pixels.dtype.type(self._no_data) if pixels.dtype.kind == "f" else self._no_data
            # Real colours have 0 or 255 in some bands, so those two mean no-data only if all bands have them.
            missing = (np.all if value in (0, 255) else np.any)((pixels == value) | np.isnan(pixels), axis=2)
        if self._alpha_is_mask:
            missing = (pixels[..., -1] == 0) | (False if missing is None else missing)
            decoded = Decoded(pixels[..., :-1])
        return decoded, missing

    def _read(self, level: int, rows: slice, columns: slice) -> Decoded:
        return tiff_access.read_part(self, {self.axes.index("Y"): rows, self.axes.index("X"): columns}, level)

    def _from_bands(self, level: int, rows: slice, columns: slice) -> Decoded:
        """A compressed strip is as wide as the file and slow to decode, so bands of strips are cached."""
        parts = []
        for top in range(rows.start - rows.start % self._band_rows, rows.stop, self._band_rows):
            if (band := self.reading.cache.get((self, level, top))) is None:
                band = self._read(level, slice(top, top + self._band_rows), slice(None))
                self.reading.cache.put((self, level, top), band, band.pixels.nbytes)
            parts.append(band.pixels[max(0, rows.start - top) : rows.stop - top, columns])
        return Decoded(np.concatenate(parts), *band[1:])

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        dtype, tags = np.dtype(target.dtype), list(self._tags)
        no_data = 0 if self._no_data is None and self._alpha_is_mask else self._no_data
        if no_data is not None:
            low, high = type_range(dtype)
            if not (dtype.kind == "f" or low <= no_data <= high) or abs(no_data) > 3.5e38:
                dtype = np.promote_types(dtype, self._dtype)
            tags.append((_NO_DATA, "s", 0, self._geo[_NO_DATA].value if _NO_DATA in self._geo else "0"))
            slabs = self._with_no_data(slabs, dtype, no_data)
        placed = {"extratags": tags} if self._geo else slide_tags(self.grid)
        photometric = "rgb" if target.is_colour(self._is_colour) else "minisblack"
        write_tiled(
            paths[0], slabs, self.grid.shape, target.channels, dtype, self.is_slide, photometric=photometric, **placed
        )

    def _with_no_data(self, bands: Slabs, dtype: np.dtype[Any], no_data: float) -> Slabs:
        """Marks the pixels that are no-data in this file. Others that happen to have that value get the next one."""
        value, inwards, top = dtype.type(no_data), -1 if no_data > 0 else 1, 0
        beside = np.nextafter(value, dtype.type(inwards)) if dtype.kind == "f" else int(no_data) + inwards
        for band in bands:
            pixels = band.astype(dtype)
            pixels[pixels == value] = beside
            for first in range(0, len(pixels), _MASK_ROWS):
                rows = pixels[first : first + _MASK_ROWS]
                rows[self._region(0, Region.of(rows.shape[:2], (top + first, 0)))[1]] = value
            top += len(pixels)
            yield pixels


def is_slide(tiff: Any) -> bool:
    return is_from_a_scanner(tiff) or (_is_tiled_and_large(tiff, _SLIDE_MEGAPIXELS) and not _is_on_a_map(tiff))


def _is_on_a_map(tiff: Any) -> bool:
    return any(code in tiff.series[0].keyframe.tags for code in _GEO_TAGS)


def _is_tiled_and_large(tiff: Any, megapixels: float) -> bool:
    """A pyramid always counts as large."""
    page = tiff.pages.first
    return page.is_tiled and (page.imagelength * page.imagewidth > 1e6 * megapixels or len(tiff.series[0].levels) > 1)
