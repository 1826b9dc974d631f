"""Tells the user of results that are nearly their inputs, and finds a scale at which the model does change them."""

import itertools
import logging
import math

import numpy as np

from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.inference.engine import Engine, Scale
from cyclegan_runner._internal.results.inference.sizes import MAX_SCALE
from cyclegan_runner._internal.services.pictures.decoded import cast
from cyclegan_runner._internal.services.pictures.grid import Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.resampling import resample
from cyclegan_runner._internal.services.pictures.single import picture_of

# Mean changes, as shares of the range. One that is little is named only if a larger scale gives `_GAIN` times as much.
_NEARLY_NONE, _LITTLE, _GAIN = 0.005, 0.03, 2.5
_ZOOMS = (2, 4, 8, 16)
_COMPARED_PIXELS, _PROBE_SIDE = 2**16, 256
_MOST_PROBED = 50  # Pictures. A model that changes little on purpose should not pay for the probes with each.


class UnchangedWatch:
    """Measures how much each picture has changed. Several threads may call it."""

    def __init__(self, engine: Engine, log: logging.Logger) -> None:
        self._engine, self._log, self._count = engine, log, itertools.count(1)
        source, target = engine.source, engine.target
        is_alike = source.channels == target.channels and not (source.is_labels or target.is_labels)
        self._is_comparable = is_alike and not (
            engine.makes_maps or engine.card.sharpens or source.value_range or target.value_range
        )

    def check(self, picture: Picture, result: np.ndarray, scale: Scale) -> None:
        """Warns if the result is nearly the picture."""
        if not self._is_comparable or result.shape != picture.values.shape:
            return
        seen = self._engine.grid_for(picture, scale).shape
        change = _change(picture.values, result, seen)
        share = seen[1] / picture.grid.shape[1]
        if change >= (_LITTLE if share < 1 else _NEARLY_NONE) or not np.ptp(picture.values):
            return
        is_probed = next(self._count) <= _MOST_PROBED
        better = self._better_scale(picture, share, max(_GAIN * change, 4 * _NEARLY_NONE)) if is_probed else None
        if better or change < _NEARLY_NONE:
            name = picture.reader.path if picture.reader.path.name else "the image"
            advice = f" What it shows may be too small for the model: try {flag('scale', better)}." if better else ""
            if is_probed and not better:
                advice = f" A larger {flag('scale')} changes it little too."
            self._log.warning("%s comes back nearly unchanged, by %.1f %% of the range.%s", name, 100 * change, advice)

    def _better_scale(self, picture: Picture, share: float, least: float) -> float | None:
        """Translates the picture's middle at larger scales, and returns the one that changes it most, if by `least`."""
        changes = {}
        for scale in {float(f"{share * zoom:.2g}") for zoom in _ZOOMS if share * zoom <= MAX_SCALE}:
            grid = picture.grid.scaled(scale)
            sides = np.minimum(grid.shape, _PROBE_SIDE)
            middle = picture.read(grid.part(Region.of(sides.tolist(), ((grid.shape - sides) // 2).tolist())))
            probe = picture_of(cast(middle.values, picture.dtype), picture.values.shape[2])
            [result] = self._engine([probe], "native", None)
            changes[scale] = (
                _change(probe.values, result, result.shape[:2]) if result.shape == probe.values.shape else 0
            )
        best = max(changes, key=changes.__getitem__, default=None)
        return best if best and changes[best] >= least else None


def _change(before: np.ndarray, after: np.ndarray, seen: Shape) -> float:
    """Returns the mean absolute difference, as a share of the range, in the network's pixels."""
    shrink = before.shape[1] / seen[1]
    step = max(1, int(shrink / 4 if shrink > 1 else (math.prod(before.shape[:2]) / _COMPARED_PIXELS) ** 0.5))
    difference = np.subtract(*(Intensity().to_network(each[::step, ::step]) for each in (after, before))) / 2
    if shrink > 1:  # Or the detail that a result lacks would count as a change.
        difference = resample(difference, Region.of(difference.shape[:2]), seen)
    return float(np.abs(difference).mean())
