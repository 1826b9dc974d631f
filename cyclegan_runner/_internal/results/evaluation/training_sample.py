"""Reads a sample of the training data, to which the baselines are fitted."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np

from cyclegan_runner._internal.ground.run_errors import UnreadableError
from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.results.evaluation.baselines import Baselines, TrainingCase
from cyclegan_runner._internal.services.dataset.cases import Cases
from cyclegan_runner._internal.services.dataset.glimpse import pixels_to_glimpse
from cyclegan_runner._internal.services.dataset.masks import Regions
from cyclegan_runner._internal.services.dataset.splits import Split
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.holes import filled
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.utils.errors import UsageError

_MOST_CASES, _FEWEST_CASES, _PIXELS = 100, 8, 5e7
_MOST_CROPS = 64
ValuesOf = Callable[[str, Picture], np.ndarray]  # Takes a domain and one of its pictures.


class TrainingSample:
    """Fits the baselines when they are first needed: to whole files, and to crops in −1…1.

    Args:
        cases: The training cases. It is empty if a user's loader reads them.
        crops: Returns the training images as crops.
        paired: Whether those are pairs.
        are_scored: Whether the training data is gone, and the scored images stand in for it.
        has_inputs: False if A holds a model's outputs, which must not decide a body's mask.
    """

    def __init__(
        self,
        cases: Split,
        crops: Callable[[], Columns],
        paired: bool,
        are_scored: bool = False,
        has_inputs: bool = True,
    ) -> None:
        self._cases, self._crops, self._paired = cases, crops, paired
        self._are_scored, self._has_inputs = are_scored, has_inputs

    @functools.cached_property
    def of_files(self) -> Baselines:
        return self._fitted(lambda _, picture: picture.values)

    def as_networks_see_it(self, intensities: dict[str, Intensity]) -> Baselines:
        """Fits the baselines to whole files whose values are in −1…1. Refuses if the training data is gone."""
        if self._are_scored or not self._cases:
            raise UsageError("a simple method is fitted to the run's training files, which are not there.")
        return self._fitted(lambda domain, picture: intensities[domain].fitted_to(picture).to_network(picture.values))

    @functools.cached_property
    def of_crops(self) -> Baselines:
        return Baselines(self._examples_of_crops(), _MOST_CROPS, self._are_scored)

    def _fitted(self, values_of: ValuesOf) -> Baselines:
        chosen = list(map(some_of_the_cases, self._cases.values()))
        examples = (each for cases in chosen for each in _examples_of(cases, self._has_inputs, values_of))
        return Baselines(examples, max(map(len, chosen), default=1), self._are_scored)

    def _examples_of_crops(self) -> Iterator[TrainingCase]:
        columns = self._crops()
        for domains in ("ab",) if self._paired else "ab":
            for item in spread_over(range(len(columns.get(domains[0], ()))), _MOST_CROPS):
                with contextlib.suppress(UnreadableError):  # Training names bad files.
                    values = {domain: as_planes(columns[domain][item]) for domain in domains}
                    yield TrainingCase(values, np.ones(values[domains[0]].shape[:3], bool))


def as_planes(crop: np.ndarray) -> np.ndarray:
    """Returns an image or a slab as (planes, rows, columns, channels)."""
    return np.reshape(crop, (-1, *np.shape(crop)[-3:]))


def some_of_the_cases(cases: Cases) -> Cases:
    """Picks cases evenly, and fewer if they are large."""
    most = _MOST_CASES
    with contextlib.suppress(ImageError):
        most = int(np.clip(_PIXELS / pixels_to_glimpse(cases[0].lead), _FEWEST_CASES, _MOST_CASES))
    return cases.subset(spread_over(range(len(cases)), most))


def _examples_of(cases: Cases, has_inputs: bool, values_of: ValuesOf) -> Iterator[TrainingCase]:
    regions = Regions(cases.settings)
    for case in cases.at_full_size():
        with contextlib.suppress(ImageError):
            planes = case.some_planes()
            region = np.stack([regions.of_scores(plane, has_inputs) for plane in planes])
            if "b" in cases.domains:
                planes = [plane | {"b": filled(plane["b"], cases.settings.no_data)} for plane in planes]
            yield TrainingCase(
                {domain: np.stack([values_of(domain, plane[domain]) for plane in planes]) for domain in cases.domains},
                region,
            )
