"""Scores whole results of paired cases, as `translate` writes them. Ranks share out the cases."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.log.console import with_progress
from cyclegan_runner._internal.ground.run_errors import UnreadableError
from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.results.evaluation.case_table import NAMES, Row, summary, truth_of
from cyclegan_runner._internal.results.evaluation.paired import baseline_scores, paired_scores, uncertainty_scores
from cyclegan_runner._internal.results.evaluation.sharing import seconds_of, shared
from cyclegan_runner._internal.results.inference.saved import Saved, card_of
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.dataset.held_out import Pair, WholePairs
from cyclegan_runner._internal.training.expected_error import predicts_its_error
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.models.translator import Translator

_MOST_SPREAD_CASES = 32  # The spread takes six passes, where a learnt uncertainty takes one.


def generators_of(trainer: BaseTrainer[Any]) -> dict[str, Saved]:
    """Returns the networks in training, by direction. It is empty for a method that is no translator."""
    names = trainer.model.generators if isinstance(trainer.model, Translator) else {}
    return {name: Saved(trainer.model.exports[name], card_of(trainer, name)) for name in names}


def result_of(translator: ImageTranslator, pair: Pair) -> np.ndarray:
    """Translates a pair's input, and returns (planes, rows, columns, channels) on the grid of its truth."""
    return np.stack(list(translator.run(pair.source, quiet=True)))[pair.shared]


class CaseScorer:
    """Scores whole cases against their truth. Scores are named `<direction>/<score>`, and are means over the cases."""

    def __init__(
        self, cases: WholePairs, models: Mapping[str, Saved], cluster: Cluster, limit: int, maps: Iterable[str]
    ) -> None:
        """Picks at most `limit` cases, evenly spread. `maps` are the directions whose uncertainty is scored too."""
        self._cases, self._cluster = cases, cluster
        self._translators = {name: ImageTranslator(saved, repeatable=True) for name, saved in models.items()}
        maps = [name for name in maps if not self._translators[name].target.is_labels]
        self._mappers = {name: self._translators[name].for_errors(quiet=True) for name in maps}
        self.numbers = spread_over(range(len(cases)), limit)
        self.names = [f"{direction}/{name}" for direction in models for name in NAMES]
        self._baselines: dict[tuple[str, int], dict[str, float]] = {}

    def leave_out_bad_cases(self) -> None:
        """Drops the cases that cannot be read or have an empty region.

        This is for training, which has warned of such files and goes on. All ranks must call it together.
        """
        are_good = shared(self._cluster, self._is_good, self.numbers)
        self.numbers = [number for number, is_good in zip(self.numbers, are_good, strict=True) if is_good]

    def __call__(self) -> dict[str, float]:
        scores: dict[str, float] = {}
        for direction in self._translators:
            means = summary(shared(self._cluster, functools.partial(self._row, direction), self.numbers))
            scores |= {f"{direction}/{name}": means[name] for name in NAMES}
            if means.get("predicted_ratio"):
                scores[f"{direction}/uncertainty_scale"] = 1 / means["predicted_ratio"]
        return scores

    def seconds(self, calls: int) -> float:
        """Estimates how long this many calls take, by timing the first case."""
        of_a_case = seconds_of(lambda: [self._row(direction, self.numbers[0]) for direction in self._translators])
        return calls * of_a_case * len(self.numbers[:: self._cluster.size])

    def table(self, direction: str) -> dict[str, object]:
        """Scores all cases with a progress bar, and returns their `summary`."""
        numbers = with_progress(self.numbers, len(self.numbers), "Scoring cases")
        return summary([self._row(direction, number) for number in numbers])

    def _is_good(self, number: int) -> bool:
        try:
            return bool(self._cases.read(number).region.any())
        except UnreadableError:
            return False

    def _row(self, direction: str, number: int) -> Row:
        case, translator = self._cases.read(number, direction), self._translators[direction]
        if not case.region.any():
            return {"case": case.name}
        truth = truth_of(case, translator.target)
        if (direction, number) not in self._baselines:
            self._baselines[direction, number] = baseline_scores(truth, case.given)
        scores = paired_scores(result := result_of(translator, case), truth)
        mapper = self._mappers.get(direction)
        if mapper and (
            predicts_its_error(mapper.saved.network) or number in spread_over(self.numbers, _MOST_SPREAD_CASES)
        ):
            scores |= uncertainty_scores(result, result_of(mapper, case), truth)
        return {"case": case.name, **scores, **self._baselines[direction, number]}
