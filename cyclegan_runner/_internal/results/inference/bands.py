"""Translates a scene or slide a band of rows at a time. As with tiles, the result is that of one pass over it all."""

import math
from collections.abc import Iterator

import numpy as np

from cyclegan_runner._internal.ground.log.progress_lines import with_progress
from cyclegan_runner._internal.results.inference.generator import DEFAULT_TILE, MAX_UNTILED_PIXELS, Generator, Scale
from cyclegan_runner._internal.results.inference.geometry import round_up
from cyclegan_runner._internal.results.inference.tiling import Place
from cyclegan_runner._internal.services.images.formats.canvas import Canvas
from cyclegan_runner._internal.services.images.formats.pyramid import TILE

_MAX_BLOCK = 2048
_FILTER_REACH = 2  # Of bicubic resizing.


class _Seen:
    """The canvas as the network sees it, resized and padded. Like an array, but read when it is sliced."""

    def __init__(self, canvas: Canvas, generator: Generator, size: tuple[int, int]) -> None:
        self._canvas, self._generator, self.size = canvas, generator, size
        self.shape = tuple(map(generator.geometry.padded_side, size))

    def __getitem__(self, place: Place) -> np.ndarray:
        pixels, _ = self._window(place)
        return self._generator.format_of(pixels, self._canvas).to_network(pixels)

    def shows_something(self, place: Place) -> bool:
        """Training saw tissue and data, so the norms' statistics must not be those of glass or no-data."""
        return bool(self._window(place)[1].mean() >= 0.5)

    def _window(self, place: Place) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = (
            np.pad(np.arange(side), (0, padded - side), "symmetric")[span]
            for side, padded, span in zip(self.size, self.shape, place, strict=True)
        )
        top, left, bottom, right = int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1
        (height, width), (seen_height, seen_width) = self._canvas.size, self.size
        box = (
            left * width / seen_width,
            top * height / seen_height,
            right * width / seen_width,
            bottom * height / seen_height,
        )
        pixels, shown = self._canvas.window(box, (bottom - top, right - left), bool(self._generator.source.classes))
        if (len(rows), len(columns)) != pixels.shape[:2] or rows[0] != top or columns[0] != left:
            pixels = pixels[np.ix_(rows - top, columns - left)]
        return pixels, shown


def translated_bands(canvas: Canvas, generator: Generator, scale: Scale, tile: int | None) -> Iterator[np.ndarray]:
    """No-data pixels are masked."""
    seen = _Seen(canvas, generator, generator.trained_size(canvas.size, canvas) if scale == "trained" else canvas.size)
    height, width = canvas.size
    if not tile and max(height * width, math.prod(seen.size)) <= MAX_UNTILED_PIXELS:
        pixels, _ = canvas.window((0, 0, width, height), canvas.size, bool(generator.source.classes))
        yield _masked(generator(pixels, scale, None, canvas), canvas.missing(slice(0, height), slice(0, width)))
        return
    tile = tile or DEFAULT_TILE
    statistics = generator.tiler.statistics(seen, tile, seen.shows_something)
    block = min(_MAX_BLOCK, tile * height / seen.size[0])
    spans = [
        _spans(height, round_up(block, TILE), seen, 0, generator),
        _spans(width, math.ceil(block), seen, 1, generator),
    ]
    blocks, band = [(rows, columns) for rows in spans[0] for columns in spans[1]], []
    for (rows, window_y, top, bottom), (columns, window_x, left, right) in with_progress(
        blocks, len(blocks), canvas.path.name
    ):
        output = generator.tiler.apply(seen[window_y, window_x], statistics)
        valid = seen.size[0] - window_y.start, seen.size[1] - window_x.start
        size = rows.stop - rows.start, columns.stop - columns.start
        band.append(
            _masked(
                generator.from_network(output, valid, size, (left, top, right, bottom)), canvas.missing(rows, columns)
            )
        )
        if columns.stop == width:
            yield (np.ma.concatenate if np.ma.isMaskedArray(band[0]) else np.concatenate)(band, axis=1)
            band = []


def _spans(
    length: int, block: int, seen: _Seen, axis: int, generator: Generator
) -> list[tuple[slice, slice, float, float]]:
    """Along one axis: each block of the file, the network's window for it, and where the block lies in that.

    All windows have one size, so that the network is compiled once.
    """
    side, padded, multiple = seen.size[axis], seen.shape[axis], generator.geometry.multiple
    factor = side / length
    rim = generator.geometry.reach + (0 if side == length else math.ceil(_FILTER_REACH * max(1, factor)))
    slack = 0 if side == length and block % multiple == 0 else multiple  # A window starts at a multiple.
    size, spans = min(padded, round_up(block * factor + 2 * rim + slack, multiple)), []
    for first in range(0, length, block):
        end = min(length, first + block)
        start = int(np.clip((first * factor - rim) // multiple * multiple, 0, padded - size))
        spans.append(
            (slice(first, end), slice(start, start + size), first * side / length - start, end * side / length - start)
        )
    return spans


def _masked(pixels: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    return pixels if missing is None else np.ma.array(pixels, mask=np.broadcast_to(missing[..., None], pixels.shape))
