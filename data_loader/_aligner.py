"""Moves training targets onto their inputs as they are read, for `model.align`."""

import functools
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import cast
from cyclegan_runner._internal.services.pictures.registration import register
from cyclegan_runner.data_loader._items import Pictures
from cyclegan_runner.data_loader._settings import intensity_of
from cyclegan_runner.utils.schema import DatasetConfig

_FLOWS_MEGABYTES = 500


class Aligner:
    def __init__(self, settings: DatasetConfig) -> None:
        self._settings, self._flows = settings, Cache(_FLOWS_MEGABYTES)

    def flat(self, pictures: Pictures, key: Hashable = None) -> Pictures:
        return next(self.volume([pictures], [0], (1, 1, 1), key))

    def volume(
        self, slices: list[Pictures], wanted: list[int], spacing: tuple[float, ...], key: Hashable
    ) -> Iterator[Pictures]:
        """The `wanted` slices, in line. The flow is kept under `key`, unless that is None."""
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
