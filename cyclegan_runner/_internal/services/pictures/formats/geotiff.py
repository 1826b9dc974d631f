"""GeoTIFFs, through rasterio."""

import contextlib
import functools
import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.pictures.decoded import Decoded, cast, type_range
from cyclegan_runner._internal.services.pictures.formats import gdal, geo_units, tiff_access
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.formats.pyramid import TILE, tile_rows
from cyclegan_runner._internal.services.pictures.formats.tiff_metadata import names_of
from cyclegan_runner._internal.services.pictures.grid import Grid, Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading, Slabs
from cyclegan_runner._internal.services.pictures.vocabulary import storable

# Pixel scale, tie points, transformation, the three of the CRS, no-data, and RPCs.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42113, 50844)
_PLACING_ENDINGS = (".tfw", ".tifw", ".tiffw", ".wld", ".rpb", "_rpc.txt")
_BAND_ROWS = 32
_RGB = ["red", "green", "blue"]

Marked = tuple[np.ndarray, np.ndarray]  # Stored (height, width, bands), and where a mask band hides them.


class GeoTiff(Canvas):
    """Reads a georeferenced TIFF in windows, and writes a result with the same place and no-data pixels."""

    label, has_absolute_units = "GeoTIFF", True
    crs: str  # Equal for files in the same coordinate system. Empty if the file names none.

    def __init__(self, path: Path, reading: Reading, tiff: Any) -> None:
        super().__init__(path, reading)
        tiff_access.refuse_if_truncated(tiff)
        series, page = tiff.series[0], tiff.series[0].keyframe
        self.axes, self._interpreted = series.axes, tiff_access.Interpretation.of(page)
        # GDAL takes further pages for other images, and would make CMYK into RGB with an alpha.
        pages = [f"GTIFF_DIR:off:{each.offset}:" for each in series.pages] if len(series.pages) > 1 else [""]
        self._prefixes = [("GTIFF_RAW:" if self._interpreted.is_cmyk else "") + prefix for prefix in pages]
        with gdal.described(path, page) as file:
            self.channels = page.samplesperpixel * len(pages)
            self._alpha_is_mask = tiff_access.has_alpha(page) and reading.channels != self.channels
            self.channels -= self._alpha_is_mask
            self.grid, self._place = _grid_of(file), _place_of(file)
            self.crs = _name_of(self._place["crs"].to_wkt()) if self._place["crs"] else ""
            self._stored_type, self._no_data = np.dtype(series.dtype), file.nodata
            self._area_or_point = file.tags().get("AREA_OR_POINT", "Area")
            if series.dataoffset is None:
                tiff_access.check_chunk_size(page, reading)
            tagged = np.zeros(self.channels)
            if reading.correct_scenes:
                self.grid = replace(self.grid, ground_scale=geo_units.ground_scale(file))
                if reading.calibrate and len(pages) == 1:
                    tagged = geo_units.tagged_offsets(file, self.channels, self._stored_glimpse)
            if (
                tagged.any() and self._no_data is None
            ):  # Sentinel-2's no-data is 0, which GDAL's driver does not pass on.
                self._no_data = 0
            self.meaning = _meaning_of(file, tagged, reading.calibrate) if len(pages) == 1 else {}
        self.has_data_channels = tiff_access.has_data_channels(page, self.channels + self._alpha_is_mask)
        self._mask_file = Path(f"{path}.msk") if os.path.isfile(f"{path}.msk") else None
        with gdal.alone(path) as file:
            self._has_mask = [flag.name for flag in file.mask_flag_enums[0]] == ["per_dataset"]
            overviews = 0 if self._mask_file or len(pages) > 1 else len(file.overviews(1))
        self.levels = [self.grid.shape, *map(self._shape_of, range(1, 1 + overviews))]
        self._band_rows = 0
        if not page.is_tiled and series.dataoffset is None:
            self._band_rows = page.rowsperstrip * math.ceil(_BAND_ROWS / page.rowsperstrip)
            self.refuse_if_too_wide()

    def _stored_glimpse(self) -> np.ndarray:
        """Returns stored (pixels, bands) from a few windows, without no-data and without pixels that are all 0."""
        with self._level(0) as file:
            windows = (tuple(zip(region.start, region.stop, strict=True)) for region in self._diagonal())
            values = np.concatenate([file.read(window=window).reshape(file.count, -1).T for window in windows])
        return np.asarray(values[values.any(axis=1) & (np.isfinite(values) & (values != self._no_data)).all(axis=1)])

    def _level(self, level: int, prefix: str = "") -> contextlib.AbstractContextManager[Any]:
        return gdal.alone(self.path, prefix, **({"overview_level": level - 1} if level else {}))

    def _shape_of(self, level: int) -> Shape:
        with self._level(level) as file:
            return tuple(file.shape)

    def _region(self, level: int, region: Region) -> tuple[Decoded, np.ndarray]:
        pixels, missing = (self._from_bands if self._band_rows else self._read)(level, *region.slices)
        if pixels.dtype.kind == "f":
            missing = missing | np.isnan(pixels).any(axis=2)
        if self._no_data is not None:
            with np.errstate(over="ignore"):
                value = pixels.dtype.type(self._no_data) if pixels.dtype.kind == "f" else self._no_data
            # Real colours have 0 or 255 in some bands, so those two mean no-data only if all bands have them.
            missing = missing | (np.all if value in (0, 255) else np.any)(pixels == value, axis=2)
        decoded = self._interpreted(pixels)
        if self._alpha_is_mask:
            decoded, missing = Decoded(decoded.pixels[..., :-1]), missing | (pixels[..., -1] == 0)
        if "scales" in self.meaning:
            exact = np.promote_types(pixels.dtype, np.float32)
            decoded = decoded._replace(pixels=decoded.pixels + _shifts(self.meaning).astype(exact))
        return decoded, missing

    def _read(self, level: int, rows: slice, columns: slice) -> Marked:
        window, pages = ((rows.start, rows.stop), (columns.start, columns.stop)), []
        hidden = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
        for prefix in self._prefixes:
            with self._level(level, prefix) as file:
                pages.append(np.moveaxis(file.read(window=window), 0, 2))
                if self._has_mask:
                    hidden |= file.read_masks(1, window=window) == 0
        if self._mask_file:
            with gdal.alone(self._mask_file) as file:
                hidden |= (file.read(window=window) == 0).all(axis=0)
        return np.ascontiguousarray(np.concatenate(pages, axis=2)), hidden

    def _from_bands(self, level: int, rows: slice, columns: slice) -> Marked:
        """Reads a window from cached bands of rows, since a compressed strip is as wide as the file and slow."""
        (height, width), parts = self.levels[level], []
        for top in range(rows.start - rows.start % self._band_rows, rows.stop, self._band_rows):
            if (band := self.reading.cache.get((self, level, top))) is None:
                pixels, hidden = self._read(level, slice(top, min(height, top + self._band_rows)), slice(0, width))
                band = pixels, hidden if hidden.any() else np.broadcast_to(False, hidden.shape)
                self.reading.cache.put((self, level, top), band, pixels.nbytes + hidden.nbytes * bool(hidden.any()))
            parts.append([each[max(0, rows.start - top) : rows.stop - top, columns].copy() for each in band])
        pixels, hidden = map(np.concatenate, zip(*parts, strict=True))
        return pixels, hidden

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        (height, width), meaning = self.grid.shape, target.meaning
        stored_type = meaning.get("stored_type", target.dtype) if "scales" in meaning else target.dtype
        dtype, no_data, needs_mask = self._marking(np.dtype(stored_type))
        colours = self._colours(target)
        profile = {"height": height, "width": width, "count": target.channels, "dtype": dtype, "nodata": no_data}
        profile |= {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "compress": "deflate", "zlevel": 1}
        profile |= {"bigtiff": "IF_SAFER", "photometric": "RGB" if colours[:3] == _RGB else "MINISBLACK"}
        with atomically(paths[0]) as partial:
            with gdal.created(partial, alpha="UNSPECIFIED", **profile, **self._place) as file:
                _describe_bands(file, colours, target)
                file.update_tags(AREA_OR_POINT=self._area_or_point)
                for number, rows in enumerate(tile_rows(slabs)):
                    region = Region.of(rows.shape[:2], (number * TILE, 0))
                    window, missing = tuple(zip(region.start, region.stop, strict=True)), self._region(0, region)[1]
                    stored = cast(rows - _shifts(meaning), stored_type) if "scales" in meaning else rows
                    file.write(np.moveaxis(_marked(stored.astype(dtype), missing, no_data), 2, 0), window=window)
                    if needs_mask:
                        file.write_mask(~missing, window=window)
                    if no_data is None and dtype.kind == "f" and missing.any():
                        file.nodata = math.nan
            _refuse_if_incomplete(partial, 1 + needs_mask)

    def _marking(self, dtype: np.dtype[Any]) -> tuple[np.dtype[Any], float | None, bool]:
        """Chooses how a result marks no-data: its pixel type, its no-data value, and whether it needs a mask band."""
        has_mask = self._has_mask or bool(self._mask_file)
        no_data = 0 if self._no_data is None and self._alpha_is_mask else self._no_data
        if no_data is None:  # Floats may hold NaN without saying so.
            return dtype, None, has_mask or (self._stored_type.kind == "f" and dtype.kind != "f")
        if self._interpreted.palette is not None:  # An index means nothing among the result's colours.
            return dtype, None, True
        low, high = type_range(dtype)
        if not (dtype.kind == "f" or (low <= no_data <= high and no_data % 1 == 0)) or abs(no_data) > 3.5e38:
            dtype = np.promote_types(dtype, self._stored_type)
        return dtype, no_data, has_mask

    def _colours(self, target: Intensity) -> list[str]:
        """Returns what each band of a result shows. If the model does not say, a fourth band follows this file's."""
        if len(colours := target.meaning.get("colours", ())) == target.channels:
            return list(colours)
        own = self.meaning.get("colours", [])
        if not target.is_colour(own[:3] == _RGB):
            return ["gray", *["undefined"] * (target.channels - 1)]
        return [*_RGB, "alpha" if own[3:] == ["alpha"] else "undefined"][: target.channels]


def has_geo_tags(tiff: Any) -> bool:
    return any(code in tiff.series[0].keyframe.tags for code in _GEO_TAGS)


def is_placed_by_a_sidecar(path: Path) -> bool:
    """Whether a file beside the TIFF says where it lies. Most `.aux.xml` files hold only statistics."""
    endings = (case(ending) for ending in _PLACING_ENDINGS for case in (str.lower, str.upper))
    if any(os.path.isfile(path.with_name(path.stem + ending)) for ending in endings):
        return True
    notes = Path(f"{path}.aux.xml")
    return os.path.isfile(notes) and bool(re.search(rb"<(GeoTransform|GCPList)\b", notes.read_bytes()))


def _grid_of(file: Any) -> Grid:
    if file.transform.is_identity:
        return Grid.plain(file.shape)
    is_in_degrees = bool(file.crs) and file.crs.is_geographic
    metres = file.crs.units_factor[1] if file.crs and not is_in_degrees else 1
    across, down, corner = metres * np.pad(file.transform.column_vectors, [(0, 0), (0, 1)])
    return Grid.stated(file.shape, [down, across], corner + (down + across) / 2, "°" if is_in_degrees else "m")


def _place_of(file: Any) -> dict[str, Any]:
    """Returns the arguments with which rasterio puts a new file at the same place."""
    points, their_crs = file.gcps
    place = {"crs": file.crs, "rpcs": file.tags(ns="RPC") or None}
    if not file.transform.is_identity:
        return place | {"transform": file.transform}
    return place | {"gcps": points, "crs": their_crs or _crs()} if points else place


def _crs(wkt: str = "") -> Any:
    from rasterio.crs import CRS

    return CRS.from_wkt(wkt) if wkt else CRS()


@functools.lru_cache  # Searching the register for a system without a code is slow.
def _name_of(wkt: str) -> str:
    """Names a coordinate system by its code or else its parameters, since programs give one system different titles."""
    crs = _crs(wkt)
    return ":".join(crs.to_authority() or ()) or crs.to_proj4() or wkt


def _meaning_of(file: Any, tagged: np.ndarray, calibrate: bool) -> dict[str, Any]:
    """Returns `Reader.meaning`: the bands' colours, names, scales and offsets.

    `tagged` has each band's offset from Sentinel-2's tags, in stored numbers.
    """
    count = len(tagged)
    colours = [colour.name for colour in file.colorinterp[:count]]
    scales, offsets = list(file.scales[:count]), (file.offsets[:count] + tagged * file.scales[:count]).tolist()
    if "palette" in colours:
        return {}
    meaning = storable({"colours": colours, "channel_names": [name or "" for name in file.descriptions[:count]]})
    is_usable = all(scales) and np.isfinite([scales, offsets]).all()
    if calibrate and is_usable and (set(scales), set(offsets)) != ({1}, {0}):
        meaning |= {"scales": scales, "offsets": offsets, "stored_type": file.dtypes[0]}
    return meaning


def _shifts(meaning: Any) -> np.ndarray:
    """Returns each band's offset, in stored numbers.

    Adding it makes files of one scale alike, and keeps the usual range.
    """
    return np.asarray(np.divide(meaning.get("offsets", 0), meaning["scales"]))


def _describe_bands(file: Any, colours: list[str], target: Intensity) -> None:
    from rasterio.enums import ColorInterp

    file.colorinterp = [ColorInterp.__members__.get(colour, ColorInterp.undefined) for colour in colours]
    if names := names_of(target):
        file.descriptions = names
    if "scales" in target.meaning:
        file.scales, file.offsets = target.meaning["scales"], target.meaning.get("offsets", [0] * target.channels)


def _marked(pixels: np.ndarray, missing: np.ndarray, no_data: float | None) -> np.ndarray:
    """Gives the `missing` pixels the no-data value. Others that happen to have that value get the next one."""
    number = pixels.dtype.type
    if no_data is None:
        no_data = math.nan if pixels.dtype.kind == "f" else 0
    else:
        inwards = -1 if no_data > 0 else 1
        beside = np.nextafter(number(no_data), number(inwards)) if pixels.dtype.kind == "f" else int(no_data) + inwards
        pixels[pixels == number(no_data)] = beside
    pixels[missing] = number(no_data)
    return pixels


def _refuse_if_incomplete(path: Path, pages: int) -> None:
    """Raises an OSError if a written file lacks pages or tiles.

    GDAL writes the last tiles as it closes a file, and rasterio does not report a failure then.
    """
    with contextlib.suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as tiff:
        ends = [np.add(page.dataoffsets, page.databytecounts) for page in tiff.pages]
        if len(ends) == pages and all(0 < end.min() <= end.max() <= tiff.filehandle.size for end in ends):
            return
    raise OSError("the result could not be written in full. Is the disk full?")
