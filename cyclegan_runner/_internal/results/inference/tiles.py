"""Cuts a picture into overlapping tiles, and rounds sizes up to those that a network takes."""

import itertools
import math
from collections.abc import Iterator

from cyclegan_runner._internal.services.pictures.grid import Grid, Region, Shape


def tiles(grid: Grid, reach: int, multiple: int, side: int) -> Iterator[tuple[Region, Region]]:
    """Cuts a grid that is too large for one pass into overlapping tiles.

    Yields each tile's region to read, and the region inside that to keep. Every pixel is kept exactly once.
    Tiles come row by row. All regions to read have one shape, so the network is compiled once.

    Args:
        grid: The picture, in the network's pixels. Regions to read may reach into its `padded` rim.
        reach: How far around a pixel the network looks.
        multiple: The network's total stride. Each region to read starts at a multiple of it.
        side: About how much of a tile to keep, along each axis.
    """
    reach, side = round_up(reach, multiple), round_up(side, multiple)
    for spans in itertools.product(*(_spans(length, reach, multiple, side) for length in grid.shape)):
        read_start, read_stop, keep_start, keep_stop = zip(*spans, strict=True)
        yield Region(read_start, read_stop), Region(keep_start, keep_stop)


def padded(shape: Shape, multiple: int) -> Shape:
    """Rounds a shape up to one that a network with this stride takes. Small ones get 2 pixels at its coarsest level."""
    least = multiple if multiple > 32 else max(8, 2 * multiple)
    return tuple(max(least, round_up(length, multiple)) for length in shape)


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def _spans(length: int, reach: int, multiple: int, side: int) -> Iterator[tuple[int, int, int, int]]:
    """Yields, along one axis, the start and stop of what each tile reads, and those of what it keeps."""
    [end] = padded((length,), multiple)
    size, done = min(end, side + 2 * reach), 0
    while done < length:
        start = max(0, min(done - reach, end - size))
        kept_to = length if start + size == end else min(length, start + size - reach)
        yield start, start + size, done, kept_to
        done = kept_to
