"""Tells pairs side by side from single pictures, file by file. A picture's shape alone is no evidence."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.likeness import Thumbnail, likeness
from cyclegan_runner._internal.services.pictures.reader import Reader

_NARROWEST = 1.3  # A pair's width over its height: two portraits of 2:3.
_SAMPLED, _ENOUGH, _MOST = 16, 10, 0.8  # Of ten or more files of one folder and size, this share speaks for all.
# Of each sign of a pair: the strength that counts if the other sign is there too, and that which is enough alone.
_SEAM, _LIKENESS = (1.3, 2.5), (0.08, 0.3)


def pairs_among(readers: Sequence[Reader]) -> Iterator[Reader]:
    """Yields the files that hold a pair side by side."""
    groups = defaultdict(list)
    for reader in readers:
        height, width = reader.plane_shape
        if reader.is_plain and not reader.other_files and width >= max(16, _NARROWEST * height):
            groups[reader.path.parent, height, width].append(reader)
    for group in groups.values():
        known = {reader: _is_pair(reader) for reader in spread_over(group, _SAMPLED)}
        are_all = len(known) >= _ENOUGH and sum(known.values()) >= _MOST * len(known)
        yield from (reader for reader in group if are_all or (known[reader] if reader in known else _is_pair(reader)))


def _is_pair(reader: Reader) -> bool:
    with contextlib.suppress(ImageError):  # Translating it will say what is wrong.
        pixels = reader.with_reading(replace(reader.reading, must_cover=(256, 512))).picture().values.astype(np.float32)
        seam, alike = _seam(pixels), _likeness(pixels)
        return seam > _SEAM[1] or alike > _LIKENESS[1] or (seam > _SEAM[0] and alike > _LIKENESS[0])
    return False


def _seam(pixels: np.ndarray) -> float:
    """Returns the step between the middle columns, over the largest steps elsewhere."""
    steps, width = np.median(np.abs(np.diff(pixels, axis=1)).max(axis=2), axis=0), pixels.shape[1]
    others = np.delete(steps, range(width // 2 - 3, width // 2 + 3))
    return float(
        steps[width // 2 - 1 : (width + 1) // 2].max() / (np.quantile(others, 0.98) + np.ptp(pixels) / 100 + 1e-9)
    )


def _likeness(pixels: np.ndarray) -> float:
    """Returns how much more alike the two halves are than they are when one is shifted along a horizon."""
    half = pixels.shape[1] // 2
    left, right = Thumbnail([pixels[:, :half]]), Thumbnail([pixels[:, -half:]])
    return likeness(left, right) - likeness(left, Thumbnail(np.roll(right.values, 8, axis=2)))
