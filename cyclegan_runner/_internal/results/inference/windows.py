"""Runs a 2.5-D or 3-D network over a volume, in overlapping windows of the size that it was trained on.

A window's weight fades to nothing at its edges, so that no seam shows. Only one window's slices are held at a time.
"""

import functools
import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cyclegan_runner._internal.results.inference.passes import Run
from cyclegan_runner._internal.services.pictures.grid import Region, Shape
from cyclegan_runner._internal.services.pictures.resampling import resample

if TYPE_CHECKING:
    import keras

_BATCH_VOXELS, _MOST_WINDOWS = 2**18, 16


class SlidingWindows:
    """Translates a volume's slices in overlapping windows, and blends the results."""

    def __init__(self, network: "keras.Model", patch: Shape, batched: bool) -> None:
        self._patch, self._channels = patch, network.output_shape[-1]
        self._batch = int(np.clip(_BATCH_VOXELS // math.prod(patch), 1, _MOST_WINDOWS)) if batched else 1
        # In 2.5-D a slice's result depends much on its place in the window, so longer steps would leave stripes.
        self._steps_by_one = network.input_shape[1] is not None

    def __call__(self, run: Run, slices: Iterator[np.ndarray], count: int, span: int) -> Iterator[np.ndarray]:
        """Yields the result of each of `count` slices.

        `run` calls the network on a batch of patches. It always gets one size, so it compiles once.
        Each slice is at least as large as the patch, and `span` of them make one window.
        """
        held, depth = min(span, count), self._patch[0]
        seen = max(1, round(held * depth / span))  # A volume that is too thin fills only a part of the window.
        inputs: deque[np.ndarray] = deque(maxlen=held)
        sums: deque[np.ndarray] = deque()
        starts = _starts(count, held, 1 if self._steps_by_one else held / 2)
        totals = _total_weights(count, held, starts)
        for before, start, after in zip([-held, *starts], starts, [*starts[1:], count], strict=False):
            inputs.extend(itertools.islice(slices, start - before))
            slab = np.pad(_with_depth(np.stack(inputs), seen), [(0, depth - seen), *[(0, 0)] * 3], mode="symmetric")
            output = _with_depth(self._across(run, slab)[:seen], held)
            sums.extend(np.zeros_like(output[0]) for _ in range(held - len(sums)))
            for total, plane, weight in zip(sums, output, fade_of(held), strict=True):
                total += weight * plane
            yield from (sums.popleft() / totals[z] for z in range(start, after))

    def _across(self, run: Run, slab: np.ndarray) -> np.ndarray:
        """Blends the windows that cover one slab."""
        sides, crop = slab.shape[1:3], self._patch[1:]
        starts = [_starts(side, size, size / 2) for side, size in zip(sides, crop, strict=True)]
        places = [(slice(None), *Region.of(crop, corner).slices) for corner in itertools.product(*starts)]
        blended, weight = np.zeros((*slab.shape[:3], self._channels), np.float32), np.outer(*map(fade_of, crop))
        for first in range(0, len(places), self._batch):
            batch = np.zeros((self._batch, *self._patch, slab.shape[3]), np.float32)
            some = places[first : first + self._batch]
            batch[: len(some)] = [slab[place] for place in some]
            for place, output in zip(some, np.asarray(run(batch)), strict=False):
                blended[place] += output * weight[..., None]
        blended /= np.outer(*map(_total_weights, sides, crop, starts))[..., None]
        return blended


def _starts(length: int, size: int, step: float) -> list[int]:
    """Returns where the windows start: evenly spread from end to end, and at most `step` apart."""
    count = math.ceil((length - size) / max(1, step)) + 1
    return list(np.linspace(0, length - size, count).round().astype(int).tolist())


@functools.cache
def fade_of(size: int) -> np.ndarray:
    return np.square(np.sin(np.pi * (np.arange(size, dtype=np.float32) + 0.5) / size))


def _total_weights(length: int, size: int, starts: list[int]) -> np.ndarray:
    return np.convolve(np.bincount(starts), fade_of(size))[:length].astype(np.float32)


def _with_depth(slab: np.ndarray, depth: int) -> np.ndarray:
    return resample(slab, Region.of(slab.shape[:3]), (depth, *slab.shape[1:3]))
