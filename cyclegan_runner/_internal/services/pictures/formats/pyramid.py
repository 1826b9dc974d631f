"""Writes a tiled TIFF, with or without a pyramid, from bands of rows. It holds no more than a band."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.pictures.decoded import cast
from cyclegan_runner._internal.services.pictures.grid import Grid, Shape

_TILE = 256
_SHRINK, _SMALLEST_SIDE = 4, 512


def write_tiled(
    path: Path, bands: Iterable[np.ndarray], size: Shape, channels: int, dtype: Any, pyramid: bool, **tags: Any
) -> None:
    """`tags` go to tifffile. Levels follow as further pages, where OpenSlide and QuPath look for them."""
    sizes = [size]
    while pyramid and max(sizes[-1]) > _SMALLEST_SIDE:
        sizes.append((-(-sizes[-1][0] // _SHRINK), -(-sizes[-1][1] // _SHRINK)))
    shared = {
        "dtype": dtype,
        "tile": (_TILE, _TILE),
        "compression": "zlib",
        "compressionargs": {"level": 1},
        "photometric": tags.pop("photometric"),
        "planarconfig": "contig" if channels > 1 else None,
        "metadata": None,
        "buffersize": 2**24,
    }
    is_big = size[0] * size[1] * channels * np.dtype(dtype).itemsize > 2**31
    with (
        atomically(path) as partial,
        tifffile.TiffWriter(partial, bigtiff=is_big, ome=False) as writer,
        contextlib.ExitStack() as files,
    ):
        for level, shape in enumerate(sizes):
            smaller = files.enter_context(tempfile.TemporaryFile(dir=path.parent)) if shape != sizes[-1] else None
            options = shared | ({"subfiletype": 1} if level else tags)
            writer.write(_tiles(bands, smaller), shape=(*shape, channels)[: 2 + (channels > 1)], **options)
            if smaller:
                bands = _read_back(smaller, sizes[level + 1][1], channels, dtype)


def _tiles(bands: Iterable[np.ndarray], smaller: IO[bytes] | None) -> Iterator[np.ndarray]:
    """Cuts the bands into tiles. On the way it writes the pyramid's next level to the file `smaller`."""
    for rows in _tile_rows(bands):
        if smaller:
            smaller.write(_shrunk(rows).tobytes())
        yield from (rows[:, left : left + _TILE].copy() for left in range(0, rows.shape[1], _TILE))


def _tile_rows(bands: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Regroups bands of any height into bands of one tile's height."""
    parts: list[np.ndarray] = []
    for band in bands:
        while len(band) >= (lacking := _TILE - sum(map(len, parts))):
            yield np.concatenate([*parts, band[:lacking]])
            parts, band = [], band[lacking:]
        parts.append(band := band.copy())  # A view would keep the whole band in memory.
    if sum(map(len, parts)):
        yield np.concatenate(parts)


def _shrunk(rows: np.ndarray) -> np.ndarray:
    padded = np.pad(rows, [*((0, -side % _SHRINK) for side in rows.shape[:2]), (0, 0)], mode="edge")
    parts = (padded[y::_SHRINK, x::_SHRINK].astype(np.float32) for y, x in np.ndindex(_SHRINK, _SHRINK))
    return cast(np.asarray(sum(parts)) / _SHRINK**2, rows.dtype)


def _read_back(file: IO[bytes], width: int, channels: int, dtype: Any) -> Iterator[np.ndarray]:
    file.seek(0)
    while data := file.read(_TILE * width * channels * np.dtype(dtype).itemsize):
        yield np.frombuffer(data, dtype).reshape(-1, width, channels)


def slide_tags(grid: Grid) -> dict[str, Any]:
    if grid.unit != "µm":
        return {}
    return {"resolution": tuple(1e4 / microns for microns in grid.spacing[::-1]), "resolutionunit": "CENTIMETER"}
