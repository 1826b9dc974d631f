"""Warns of inputs that do not suit a model, and refuses those whose values or size it could not see."""

import logging
import threading
from collections.abc import Sequence

import numpy as np

from cyclegan_runner._internal.results.inference.engine import Engine, Scale
from cyclegan_runner._internal.results.inference.sizes import size_problem
from cyclegan_runner._internal.services.pictures.decoded import ImageError, type_range
from cyclegan_runner._internal.services.pictures.familiarity import input_statistics_of
from cyclegan_runner._internal.services.pictures.intensity import foreground_range
from cyclegan_runner._internal.services.pictures.reader import Readable, Reader
from cyclegan_runner._internal.services.pictures.scans import is_ct, why_not_ct
from cyclegan_runner.utils.errors import some_of

_MAX_WARNINGS = 20


def warn_of_shrinking(readers: Sequence[Reader], engine: Engine, scale: Scale, log: logging.Logger) -> None:
    """Logs how many inputs will lose detail at this scale. It is a warning if any shrinks more than fourfold."""
    if scale not in ("full", "trained") or (scale == "full" and engine.keeps_detail):
        return
    readers = [reader for reader in readers if not size_problem(reader, engine.card.view)]
    factors = {reader.path: reader.grid.shape[-2] / engine.grid_for(reader).shape[-2] for reader in readers}
    if drastic := [path for path, factor in factors.items() if factor > 4]:
        log.warning(
            "%d image(s) will be shrunk up to %.0f× to the trained scale and enlarged again, which blurs them: %s. "
            "If the model was trained on tiles of such images, use translate --scale native.",
            *(len(drastic), max(factors.values()), some_of(drastic)),
        )
    elif shrunk := sum(factor > 1 for factor in factors.values()):
        log.info(
            "%d image(s) will be shrunk to the trained scale and enlarged again. --scale native uses every pixel.",
            shrunk,
        )


class InputWatch:
    """Checks each input against the value range and the statistics of the model's training inputs."""

    def __init__(self, engine: Engine, log: logging.Logger) -> None:
        self._trained_on, self._view, self._familiar = engine.source, engine.card.view, engine.card.familiar
        self._log, self._count, self._lock = log, 0, threading.Lock()

    def check(self, source: Readable, scale: Scale, thorough: bool = True) -> None:
        """Unless `thorough`, it does not look whether the source is familiar."""
        if (problem := size_problem(source, self._view)) and scale in ("full", "trained"):
            raise problem
        self._check_range(source)
        if problem or not thorough or not (familiar := self._familiar):
            return
        statistics = input_statistics_of(source, self._view, self._trained_on, familiar.are_scans)
        if len(statistics) and (distance := familiar.distance(statistics)) > familiar.limit:
            path = (source if isinstance(source, Reader) else source.reader).path
            self._log.warning(
                "%s is unlike the model's training inputs (distance %.2f, limit %.2f). Its result may be wrong.",
                *(path if path.name else "the image", distance, familiar.limit),
            )

    def _check_range(self, source: Readable) -> None:
        """Raises an ImageError if the network would see next to nothing of the source, and warns if it sees little."""
        trained_on, reader = self._trained_on, source if isinstance(source, Reader) else source.reader
        if trained_on.own_range or trained_on.is_labels:
            return
        if source.dtype == np.uint8 and not trained_on.value_range:  # A dark photo is no mistake.
            return
        values = source.sampled_values() if isinstance(source, Reader) else source.values
        low, high = trained_on.limits if trained_on.value_range else type_range(source.dtype)
        if low <= values.min() == values.max() <= high:  # A blank picture.
            return
        if trained_on.meaning.get("modality") == "CT" and low < 0 and (problem := why_not_ct(values)):
            raise ImageError(f"{problem}, and the model takes Hounsfield units. Correct its values")
        lows, highs = foreground_range(values)
        least, most = float(np.min(lows)), float(np.max(highs))
        shared = min(high, most) - max(low, least)
        is_windowed_ct = bool(trained_on.value_range) and is_ct(reader, values)  # A window clips much on purpose.
        is_clipped = shared <= 0 or (shared < (most - least) / 4 and not is_windowed_ct)
        found = f"its values run from {values.min():g} to {values.max():g}, and the model's from "
        found += "{:g} to {:g}".format(*trained_on.limits)
        found += "" if (low, high) == trained_on.limits else f", which is {low:g} to {high:g} in {source.dtype}"
        if is_clipped or shared < (high - low) * self._least_share(source.dtype, high - low):
            raise ImageError(f"{found}, so the model would see next to nothing. Rescale it, or train on such files")
        # A surveyed range reaches the brightest spot of any file, so most files fill little of it.
        if shared < (high - low) / 10 and not (
            is_windowed_ct or (trained_on.bounds and source.dtype == trained_on.dtype)
        ):
            with self._lock:
                self._count += 1
            if self._count <= _MAX_WARNINGS:
                ending = " More such files go unnamed." if self._count == _MAX_WARNINGS else ""
                self._log.warning("%s: %s, so it sees little of the image.%s", reader.path, found, ending)

    def _least_share(self, dtype: np.dtype, width: float) -> float:
        """Returns the share of the model's range that an input must span.

        Below that, the input is on another scale, and not just dark.
        """
        if dtype.kind == "f":
            return 0.002
        if dtype == self._trained_on.dtype:
            return 0
        return 0.002 if self._trained_on.value_range and np.ptp(type_range(dtype)) > width / 10 else 0.1
