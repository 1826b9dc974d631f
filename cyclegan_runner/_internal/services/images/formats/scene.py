"""TIFFs that are read in windows: GeoTIFFs, pyramids, and very large tiled ones. Through tifffile."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.images.decoded import Decoded, decoding, type_range
from cyclegan_runner._internal.services.images.formats import tiff_access
from cyclegan_runner._internal.services.images.formats.canvas import Canvas
from cyclegan_runner._internal.services.images.formats.pyramid import slide_tags, write_tiled
from cyclegan_runner._internal.services.images.formats.reader import PixelSize, Planes, Reading
from cyclegan_runner._internal.services.images.formats.tiff_scales import Scales
from cyclegan_runner._internal.services.images.pixels import PixelFormat

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORM, _NO_DATA = 33550, 33922, 34264, 42113
_RPC = 50844
GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORM, 34735, 34736, 34737, _RPC, _NO_DATA)
_METRES = {9002: 0.3048, 9003: 1200 / 3937}  # By the code of the map's unit: two kinds of foot.
_BAND_ROWS = 32


class Scene(Canvas):
    def __init__(self, path: Path, reading: Reading, tiff: Any) -> None:
        super().__init__(path, reading)
        series, page = tiff.series[0], tiff.series[0].keyframe
        tiff_access.refuse_if_truncated(tiff)
        self.axes = series.axes
        self.levels = [(level.keyframe.imagelength, level.keyframe.imagewidth) for level in series.levels]
        self.size = self.levels[0]
        self.channels = series.size // math.prod(self.size)
        self._dtype, self._is_colour = series.dtype, tiff_access.is_colour(page)
        self.has_data_channels = self.channels > 1 + tiff_access.has_alpha(page) and not self._is_colour
        is_striped = not page.is_tiled and series.dataoffset is None
        self._band_rows = page.rowsperstrip * math.ceil(_BAND_ROWS / page.rowsperstrip) if is_striped else 0
        if is_striped:
            self.refuse_if_too_wide()
        self._geo = {code: page.tags[code] for code in GEO_TAGS if code in page.tags}
        self._tags = [(code, tag.dtype, tag.count, tag.value) for code, tag in self._geo.items() if code != _NO_DATA]
        # tifffile's own `nodata` is 0 for a value that it takes to be out of range.
        self._no_data = float(self._geo[_NO_DATA].value.replace(",", ".")) if _NO_DATA in self._geo else None
        self._alpha_is_mask = bool(self._geo) and tiff_access.has_alpha(page) and reading.channels != self.channels
        self.channels -= self._alpha_is_mask
        self.is_slide = not self._geo
        self.kind = "GeoTIFF" if self._geo else "pyramidal TIFF" if len(self.levels) > 1 else "tiled TIFF"
        self.pixel_size = self._locate(page) if self._geo else Scales.of(tiff, is_slide=True).pixel_size

    def _locate(self, page: Any) -> PixelSize | None:
        if _TRANSFORM in self._geo:
            transform = np.reshape(self._geo[_TRANSFORM].value, (4, 4))[:2, [0, 1, 3]]
        elif _PIXEL_SCALE in self._geo and _TIE_POINTS in self._geo:
            (dx, dy, _), (column, row, _, x, y) = self._geo[_PIXEL_SCALE].value, self._geo[_TIE_POINTS].value[:5]
            transform = np.array([[dx, 0, x - column * dx], [0, -dy, y + row * dy]])
        else:
            return None
        self.corners = np.array([[0, 0, 1], [self.size[1], 0, 1], [0, self.size[0], 1]]) @ transform.T
        self.spacing = float(np.hypot(*transform[:, 0]))
        keys = page.geotiff_tags or {}
        if keys.get("GTModelTypeGeoKey") == 2:
            return PixelSize(self.spacing, "°")
        return PixelSize(self.spacing * _METRES.get(keys.get("ProjLinearUnitsGeoKey", 0), 1), "m")

    def _region(self, level: int, rows: slice, columns: slice) -> tuple[Decoded, np.ndarray | None]:
        decoded = self._from_bands(level, rows, columns) if self._band_rows else self._read(level, rows, columns)
        pixels, missing = decoded.pixels, None
        if self._no_data is not None:
            with np.errstate(over="ignore"):
                value = pixels.dtype.type(self._no_data) if pixels.dtype.kind == "f" else self._no_data
            # Black or white in only some bands is a colour.
            missing = (np.all if value in (0, 255) else np.any)((pixels == value) | np.isnan(pixels), axis=2)
        if self._alpha_is_mask:
            missing = (pixels[..., -1] == 0) | (False if missing is None else missing)
            decoded = Decoded(pixels[..., :-1])
        return decoded, missing

    def _read(self, level: int, rows: slice, columns: slice) -> Decoded:
        return tiff_access.read_part(self, {self.axes.index("Y"): rows, self.axes.index("X"): columns}, level)

    def _from_bands(self, level: int, rows: slice, columns: slice) -> Decoded:
        """A compressed strip is as wide as the file, so what has been decoded is kept."""
        parts = []
        for top in range(rows.start - rows.start % self._band_rows, rows.stop, self._band_rows):
            if (band := self.reading.cache.get((self, level, top))) is None:
                band = self._read(level, slice(top, top + self._band_rows), slice(None))
                self.reading.cache.put((self, level, top), band, band.pixels.nbytes)
            parts.append(band.pixels[max(0, rows.start - top) : rows.stop - top, columns])
        return Decoded(np.concatenate(parts), *band[1:])

    def missing(self, rows: slice, columns: slice) -> np.ndarray | None:
        with decoding():
            return self._region(0, rows, columns)[1] if self._no_data is not None or self._alpha_is_mask else None

    def write(self, paths: list[Path], planes: Planes, target: PixelFormat) -> None:
        dtype, tags = np.dtype(target.dtype), list(self._tags)
        no_data = 0 if self._no_data is None and self._alpha_is_mask else self._no_data
        if no_data is not None:
            low, high = type_range(dtype)
            if not (dtype.kind == "f" or low <= no_data <= high) or abs(no_data) > 3.5e38:
                dtype = np.promote_types(dtype, self._dtype)
            tags.append((_NO_DATA, "s", 0, self._geo[_NO_DATA].value if _NO_DATA in self._geo else "0"))
            planes = (_with_no_data(band, dtype, no_data) for band in planes)
        placed = {"extratags": tags} if self._geo else slide_tags(self.pixel_size.value if self.pixel_size else None)
        photometric = "rgb" if target.is_colour(self._is_colour) else "minisblack"
        write_tiled(
            paths[0], planes, self.size, target.channels, dtype, self.is_slide, photometric=photometric, **placed
        )


def _with_no_data(band: np.ndarray, dtype: np.dtype[Any], no_data: float) -> np.ndarray:
    """Masked pixels get the value, and any others that happen to have it get the next one."""
    pixels, value = np.ma.getdata(band).astype(dtype), dtype.type(no_data)
    towards_middle = -1 if no_data > 0 else 1
    beside = np.nextafter(value, dtype.type(towards_middle)) if dtype.kind == "f" else int(no_data) + towards_middle
    pixels[pixels == value] = beside
    pixels[np.ma.getmaskarray(band)] = value
    return pixels
