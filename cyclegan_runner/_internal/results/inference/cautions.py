"""Warns of inputs that do not suit a model."""

import threading

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.inference.generator import Generator
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner.utils.errors import some_of

_MAX_WARNINGS = 20


def warn_of_shrinking(readers: list[Reader], generator: Generator) -> None:
    factors = {reader.path: reader.grid.shape[-2] / generator.grid_for(reader).shape[-2] for reader in readers}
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


class RangeWatch:
    def __init__(self, trained_on: Intensity) -> None:
        self._trained_on, self._count, self._lock = trained_on, 0, threading.Lock()

    def look_at(self, reader: Reader, pixels: np.ndarray | None = None) -> None:
        """Warns if the network would see the file as nearly flat or mostly white. Without `pixels` it samples some."""
        fixed_range = self._trained_on.value_range
        if self._trained_on.own_range or self._trained_on.is_labels or (reader.is_film and not fixed_range):
            return
        values = reader.sampled_values() if pixels is None else pixels
        if values.dtype == np.uint8 and not fixed_range:  # A dark photo is no mistake.
            return
        (low, high), least, most = fixed_range or type_range(values.dtype), float(values.min()), float(values.max())
        if min(high, most) - max(low, least) < (high - low) / 10 or np.mean(values > high) > 0.5:
            with self._lock:
                self._count += 1
            if self._count <= _MAX_WARNINGS:
                ending = " More such files go unnamed." if self._count == _MAX_WARNINGS else ""
                log.warning(
                    "%s: its values run from %g to %g, and the model's from %g to %g, so it sees little of the image. "
                    "Rescale the file, or train with dataset.value_range: auto.%s",
                    *(reader.path, least, most, low, high, ending),
                )
