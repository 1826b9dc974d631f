"""An entry's test scores: stored or newly taken, pooled over folds, and held against another entry's."""

import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.comparison.entries import Entry
from cyclegan_runner._internal.results.evaluation.case_rows import Row
from cyclegan_runner._internal.results.evaluation.intervals import Mean, mean_of
from cyclegan_runner._internal.results.evaluation.pooling import pooled
from cyclegan_runner._internal.results.evaluation.saved_models import Evaluation
from cyclegan_runner._internal.services.runs.find_model import find_models
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner.utils.errors import UsageError

_SAME_INPUTS = 0.02  # Two runs' scores of the untouched inputs differ by less, if they are of the same pixels.


@dataclass(frozen=True)
class Tested:
    """An entry with each seed's test scores, by direction. A seed's folds are pooled."""

    entry: Entry
    by_seed: list[dict[str, Row]]

    @property
    def seeds(self) -> list[Row]:
        """Each seed's scores from A to B, or in the only direction that there is."""
        return [each[min(each)] for each in self.by_seed]

    def values(self, score: str) -> list[float]:
        return [each[score] for each in self.seeds] if all(score in each for each in self.seeds) else []

    @property
    def verdict(self) -> str:
        """The verdict that all seeds share, or else `unclear`."""
        found = {each.get("verdict", "") for each in self.seeds}
        return found.pop() if len(found) == 1 else "unclear"

    def is_comparable(self, other: "Tested") -> bool:
        """Whether both were scored on the same pixels: the same truths, or else the same crops."""
        one, two = self.seeds[0], other.seeds[0]
        key = "input_mae" if "mae" in one else "input_texture"
        crops = [each.entry.first.config.dataset.crop for each in (self, other)]
        is_alike = _cases_in(one) == _cases_in(two) and ("mae" in one or crops[0] == crops[1])
        return is_alike and math.isclose(one.get(key, 0), two.get(key, 0), rel_tol=_SAME_INPUTS, abs_tol=1e-3)

    def against(self, first: "Tested") -> Mean | None:
        """Tests each case's score, averaged over the seeds, against the first entry's. None without cases."""
        score, cases = first.seeds[0]["judged_by"], first.seeds[0].get("cases")
        if self is first or not cases:
            return None
        own, theirs = (each.by_case(score) for each in (self, first))
        keys = [_key_of(case) for case in cases]
        return mean_of([own[key] - theirs[key] for key in keys], [case["group"] for case in cases])

    def by_case(self, score: str) -> dict[tuple[str, str], float]:
        seeds = [{_key_of(case): case[score] for case in each["cases"]} for each in self.seeds]
        return {key: statistics.fmean(each[key] for each in seeds) for key in seeds[0]}


def tested(entries: Sequence[Entry], evaluation: Evaluation) -> list[Tested]:
    """Reads each run's stored test scores, and takes those that are missing. A run that has none is named."""
    found = []
    for entry in entries:
        by_seed = []
        for runs in entry.seeds:
            try:
                by_seed.append(_test_scores([str(result.run.path) for result in runs], evaluation))
            except UsageError as error:
                log.warning("%s is left out: %s", runs[0].label, error)
        if len({tuple(_cases_in(each[min(each)])) for each in by_seed}) > 1:
            raise UsageError(f"the seeds of {entry.label} were scored on other cases. Run `evaluate` on them again.")
        found += [Tested(entry, by_seed)] if by_seed else []
    return found


def _test_scores(runs: list[str], evaluation: Evaluation) -> dict[str, Row]:
    scores = {os.path.basename(run): evaluation.stored_or_new(run) for run in runs}
    if any(each.get("split") != "test" for by_direction in scores.values() for each in by_direction.values()):
        raise UsageError("it has too few test images, or none.")
    if len(runs) == 1:
        return next(iter(scores.values()))
    cards = {name: Card.parse(source.card_document(name)) for name, source in find_models(runs[0]).items()}
    return {name: pooled({fold: each[name] for fold, each in scores.items()}, card) for name, card in cards.items()}


def _key_of(case: Row) -> tuple[str, str]:
    return case["case"], case["checksum"]


def _cases_in(scores: Row) -> list[Any]:
    return sorted(map(_key_of, scores["cases"])) if "cases" in scores else [scores["images"]]
