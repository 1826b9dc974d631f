"""Writes a pyramidal TIFF from bands of rows. It holds no more than a band."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.pictures.decoded import cast
from cyclegan_runner._internal.services.pictures.grid import Grid
from cyclegan_runner._internal.services.pictures.intensity import Intensity

TILE = 256
_SHRINK, _SMALLEST_SIDE = 4, 512


def write_pyramid(
    path: Path,
    bands: Iterable[np.ndarray],
    grid: Grid,
    target: Intensity,
    is_rgb: bool,
    ome: dict[str, Any] | None = None,
) -> None:
    """Writes bands of rows, from the top, as a tiled TIFF with a pyramid of smaller levels.

    With `ome`, which is metadata for tifffile, it is an OME-TIFF: a page for each channel, with levels below it.
    Otherwise levels follow as further pages, where OpenSlide and QuPath look for them.
    """
    sizes = [grid.shape]
    while max(sizes[-1]) > _SMALLEST_SIDE:
        sizes.append((-(-sizes[-1][0] // _SHRINK), -(-sizes[-1][1] // _SHRINK)))
    pages, samples = (1, target.channels) if ome is None or is_rgb else (target.channels, 1)
    axes = "C" * (pages > 1) + "YX" + "S" * (samples > 1)
    shared: dict[str, Any] = {
        "dtype": target.dtype,
        "tile": (TILE, TILE),
        "compression": "zlib",
        "compressionargs": {"level": 1},
        "photometric": "rgb" if is_rgb else "minisblack",
        "planarconfig": "contig" if samples > 1 else None,
        "metadata": None,
        "buffersize": 2**24,
    }
    first = _resolution(grid) | ({} if ome is None else {"metadata": {"axes": axes, **ome}, "subifds": len(sizes) - 1})
    is_big = grid.shape[0] * grid.shape[1] * target.channels * np.dtype(target.dtype).itemsize > 2**31
    with (
        atomically(path) as partial,
        tifffile.TiffWriter(partial, bigtiff=is_big, ome=ome is not None) as writer,
        contextlib.ExitStack() as files,
    ):

        def spare_files() -> list[IO[bytes]]:
            return [files.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in range(pages)]

        waiting = _by_channel(bands, spare_files()) if pages > 1 else []
        for level, size in enumerate(sizes):
            sources = [_read_back(file, size[1], samples, target.dtype) for file in waiting] or [iter(bands)]
            waiting = spare_files() if size != sizes[-1] else []
            tiles = itertools.chain.from_iterable(itertools.starmap(_tiles, itertools.zip_longest(sources, waiting)))
            shape = (pages,) * (pages > 1) + size + (samples,) * (samples > 1)
            writer.write(tiles, shape=shape, **shared | ({"subfiletype": 1} if level else first))


def _by_channel(bands: Iterable[np.ndarray], files: list[IO[bytes]]) -> list[IO[bytes]]:
    """Writes each channel to a temporary file: channels arrive together, but are stored one after the other."""
    for band in bands:
        for channel, file in enumerate(files):
            file.write(band[..., channel].tobytes())
    return files


def _tiles(bands: Iterable[np.ndarray], smaller: IO[bytes] | None) -> Iterator[np.ndarray]:
    """Cuts the bands into tiles. On the way it writes the pyramid's next level to the file `smaller`."""
    for rows in tile_rows(bands):
        if smaller:
            smaller.write(_shrunk(rows).tobytes())
        yield from (rows[:, left : left + TILE].copy() for left in range(0, rows.shape[1], TILE))


def tile_rows(bands: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Regroups bands of any height into bands of one tile's height."""
    parts: list[np.ndarray] = []
    for band in bands:
        while len(band) >= (lacking := TILE - sum(map(len, parts))):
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
    while data := file.read(TILE * width * channels * np.dtype(dtype).itemsize):
        yield np.frombuffer(data, dtype).reshape(-1, width, channels)


def _resolution(grid: Grid) -> dict[str, Any]:
    if grid.unit != "µm":
        return {}
    return {"resolution": tuple(1e4 / microns for microns in grid.spacing[::-1]), "resolutionunit": "CENTIMETER"}
