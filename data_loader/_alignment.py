"""Moves training targets onto their inputs as they are read, for `model.align`.

Inputs never move, so results stay in their geometry. A registration network could drift together with the generator.
"""

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cyclegan_runner._internal.services.dataset.cases import Case, Pictures
from cyclegan_runner._internal.services.dataset.crops import intensity_of
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import cast
from cyclegan_runner._internal.services.pictures.registration import register
from cyclegan_runner.utils.schema import DatasetConfig

_FLOWS_MEGABYTES = 500


class Aligner:
    """Registers the target of each pair to its input, and caches the flows."""

    def __init__(self, settings: DatasetConfig) -> None:
        self._settings, self._flows = settings, Cache(_FLOWS_MEGABYTES)

    def planes(self, case: Case, wanted: Sequence[int]) -> Iterator[Pictures]:
        """Reads these planes of a pair, and aligns them. A volume is registered as a whole."""
        lead = case.lead
        if len(lead.grid.shape) < 3:
            flat = zip(wanted, case.planes(wanted), strict=True)
            return (self.flat(pictures, (case.key, plane)) for plane, pictures in flat)
        aligned: dict[int, Pictures] = {}  # A file may interleave the slices of its time points.
        for frame, numbers in enumerate(lead.plane_numbers.tolist()):
            if places := [z for z, number in enumerate(numbers) if number in wanted]:
                slices = self._volume(list(case.planes(numbers)), places, lead.grid.spacing, (case.key, frame))
                aligned |= {numbers[z]: pictures for z, pictures in zip(places, slices, strict=True)}
        return (aligned[plane] for plane in wanted)

    def flat(self, pictures: Pictures, key: Hashable = None) -> Pictures:
        """Aligns one picture or window. The flow is kept under `key`, unless that is None."""
        return next(self._volume([pictures], [0], (1, 1, 1), key))

    def _volume(
        self, slices: list[Pictures], wanted: list[int], spacing: tuple[float, ...], key: Hashable
    ) -> Iterator[Pictures]:
        """Registers the slices as one volume, and yields the `wanted` ones with their targets moved."""
        settings = self._settings

        @functools.cache
        def stacked(domain: str) -> np.ndarray:
            values = np.stack([each[domain].values for each in slices])
            return intensity_of(settings, domain).clipped(values) if settings.range_of(domain) else values

        flow = self._flows.get(key) or register(stacked("a"), stacked("b"), spacing)
        if key:
            self._flows.put(key, flow, flow.shifts.nbytes)
        for z, values in zip(wanted, flow.moved(stacked("b"), wanted, "b" in settings.labels), strict=True):
            yield slices[z] | {"b": replace(slices[z]["b"], values=cast(values, slices[z]["b"].dtype))}
