"""Scores whole results of paired cases, as `translate` writes them, beside the baselines'. Ranks share the cases."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.run_errors import UnreadableError
from cyclegan_runner._internal.ground.scores import scores_of
from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.results.evaluation.baselines import Baselines, Guess
from cyclegan_runner._internal.results.evaluation.case_rows import Row, row_of, summary, truth_of
from cyclegan_runner._internal.results.evaluation.crop_scorer import Direction
from cyclegan_runner._internal.results.evaluation.paired import Compared, uncertainty_scores
from cyclegan_runner._internal.results.evaluation.sharing import seconds_of, shared
from cyclegan_runner._internal.results.evaluation.training_sample import as_planes
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.dataset.held_out import Pair, WholePairs
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.single import picture_of
from cyclegan_runner._internal.training.expected_error import predicts_its_error
from cyclegan_runner.base.base_data_loader import Columns

_MOST_SPREAD_CASES = 32  # The spread takes six passes, where a learnt uncertainty takes one.


def result_of(translator: ImageTranslator, pair: Pair) -> np.ndarray:
    """Translates a pair's input, and returns (planes, rows, columns, channels) on the grid of its truth."""
    return np.stack(list(translator.run(pair.source, quiet=True)))[pair.shared]


@dataclass(frozen=True)
class Contestant:
    """One direction's model, as it is scored on pairs."""

    result: Callable[[Pair], np.ndarray]
    source: Intensity
    target: Intensity
    enlarges: bool = False
    errors: ImageTranslator | None = None
    """Gives the expected errors, if those are to be scored too."""

    @classmethod
    def of_files(cls, translator: ImageTranslator, maps_errors: bool) -> "Contestant":
        errors = translator.for_errors(quiet=True) if maps_errors and not translator.target.is_labels else None
        result = functools.partial(result_of, translator)
        return cls(result, translator.source, translator.target, translator.card.enlarge != 1, errors)

    @classmethod
    def of_crops(cls, direction: Direction, example: Pair) -> "Contestant":
        def result(pair: Pair) -> np.ndarray:
            return as_planes(direction.there([pair.source.values])[0])  # type: ignore[union-attr]

        return cls(result, *direction.of_crops(example.given, example.truth))


class CropPairs:
    """A loader's own held-out crops, in the place of `WholePairs`."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def __len__(self) -> int:
        return len(self._columns["a"])

    def group_of(self, number: int) -> str:
        return str(number + 1)

    def read(self, number: int, direction: str = "a2b") -> Pair:
        given, truth = (np.asarray(self._columns[domain][number]) for domain in direction.split("2"))
        planes = as_planes(given)
        source = replace(picture_of(planes[0], given.shape[-1]), values=given)
        return Pair(str(number + 1), source.grid, planes, as_planes(truth), np.ones(planes.shape[:3], bool), source)


class CaseScorer:
    """Scores cases against their truth. A score is the mean over the cases."""

    def __init__(
        self,
        cases: WholePairs | CropPairs,
        contestants: Mapping[str, Contestant],
        baselines: Callable[[], Baselines],
        cluster: Cluster,
        limit: int,
        measure: Callable[[Compared], Row],
    ) -> None:
        """Picks at most `limit` cases, evenly spread. `baselines` is called when they are first needed."""
        self._measure = measure
        self._cases, self.contestants, self._baselines, self._cluster = cases, contestants, baselines, cluster
        self.numbers = spread_over(range(len(cases)), limit)
        self.seconds_of_a_case = 0.0
        """What `seconds` has measured for one case, with its baselines."""
        self._guesses = functools.cache(self._fit_baselines)
        self._of_baselines: dict[tuple[str, int], dict[str, Row]] = {}

    def names(self, direction: str) -> list[str]:
        is_ct = self.contestants[direction].target.is_ct
        return [row.name for row in scores_of("pair") if is_ct or "ct" not in row.needs]

    def leave_out_bad_cases(self) -> None:
        """Drops the cases that cannot be read or have an empty region.

        This is for training, which has warned of such files and goes on. All ranks must call it together.
        """
        are_good = shared(self._cluster, self._is_good, self.numbers)
        self.numbers = [number for number, is_good in zip(self.numbers, are_good, strict=True) if is_good]

    def of_direction(self, direction: str) -> dict[str, Any]:
        """Scores all cases, and returns their `summary`."""
        return summary(shared(self._cluster, functools.partial(self._row, direction), self.numbers))

    def seconds(self, calls: int) -> float:
        """Estimates how long this many calls for every direction take, by timing the first case."""
        name, number = next(iter(self.contestants)), self.numbers[0]
        case = self._cases.read(number, name)
        if not case.is_volume:
            self.contestants[name].result(case)  # The first call compiles, which for a photo takes far longer.
        self._guesses(name)
        once = seconds_of(lambda: self._scores_of_baselines(name, number, case))
        each_time = seconds_of(lambda: self._row(name, number))
        self.seconds_of_a_case = (once + each_time) * len(self.contestants)
        return (once + calls * each_time) * len(self.contestants) * len(self.numbers[:: self._cluster.size])

    def _is_good(self, number: int) -> bool:
        try:
            return bool(self._cases.read(number).region.any())
        except UnreadableError:
            return False

    def _fit_baselines(self, direction: str) -> dict[str, Guess]:
        model = self.contestants[direction]
        return self._baselines().of(direction, model.source, model.target, model.enlarges)

    def _scores_of_baselines(self, direction: str, number: int, case: Pair) -> dict[str, Row]:
        if (direction, number) not in self._of_baselines:
            truth = truth_of(case, self.contestants[direction].target)
            self._of_baselines[direction, number] = {
                name: self._measure(Compared(guess(case.given, case.region), truth))
                for name, guess in self._guesses(direction).items()
            }
        return self._of_baselines[direction, number]

    def _row(self, direction: str, number: int) -> Row:
        case, model = self._cases.read(number, direction), self.contestants[direction]
        if not case.region.any():
            return {"case": case.name}
        truth = truth_of(case, model.target)
        scores = self._measure(Compared(result := model.result(case), truth))
        if model.errors and (
            predicts_its_error(model.errors.saved.network) or number in spread_over(self.numbers, _MOST_SPREAD_CASES)
        ):
            scores |= uncertainty_scores(result, result_of(model.errors, case), truth)
        return row_of(case, self._cases.group_of(number), scores, self._scores_of_baselines(direction, number, case))
