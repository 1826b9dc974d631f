"""Writes a tiled TIFF, with or without a pyramid, from bands of rows. It holds no more than a band."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.images.decoded import cast
from cyclegan_runner._internal.services.images.formats.reader import Size

TILE = 256  # Each band but the last has a multiple of this many rows.
_SHRINK, _SMALLEST_SIDE = 4, 512


def write_tiled(
    path: Path, bands: Iterable[np.ndarray], size: Size, channels: int, dtype: Any, pyramid: bool, **tags: Any
) -> None:
    """`tags` go to tifffile. Levels follow as further pages, where OpenSlide and QuPath look for them."""
    sizes = [size]
    while pyramid and max(sizes[-1]) > _SMALLEST_SIDE:
        sizes.append((-(-sizes[-1][0] // _SHRINK), -(-sizes[-1][1] // _SHRINK)))
    shared = {
        "dtype": dtype,
        "tile": (TILE, TILE),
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
    """Also appends each band, shrunk, to the file `smaller`."""
    for band in bands:
        for rows in (band[top : top + TILE] for top in range(0, len(band), TILE)):
            if smaller:
                smaller.write(_shrunk(rows).tobytes())
            yield from (rows[:, left : left + TILE].copy() for left in range(0, rows.shape[1], TILE))


def _shrunk(rows: np.ndarray) -> np.ndarray:
    padded = np.pad(rows, [*((0, -side % _SHRINK) for side in rows.shape[:2]), (0, 0)], mode="edge")
    parts = (padded[y::_SHRINK, x::_SHRINK].astype(np.float32) for y, x in np.ndindex(_SHRINK, _SHRINK))
    return cast(np.asarray(sum(parts)) / _SHRINK**2, rows.dtype)


def _read_back(file: IO[bytes], width: int, channels: int, dtype: Any) -> Iterator[np.ndarray]:
    file.seek(0)
    while data := file.read(TILE * width * channels * np.dtype(dtype).itemsize):
        yield np.frombuffer(data, dtype).reshape(-1, width, channels)


def slide_tags(microns: float | None) -> dict[str, Any]:
    return {"resolution": (1e4 / microns, 1e4 / microns), "resolutionunit": "CENTIMETER"} if microns else {}
