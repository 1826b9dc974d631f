"""Puts a model's scorers together, for training and for `evaluate`. Ranks share the work, and each gets the result."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Protocol

import numpy as np

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.scores import FAMILIES, ScoreKey, score_named
from cyclegan_runner._internal.ground.sequences import in_groups, spread_over
from cyclegan_runner._internal.results.evaluation.case_rows import Row, deciding_scores, scores_by_band, with_baselines
from cyclegan_runner._internal.results.evaluation.case_scorer import CaseScorer, Contestant, CropPairs
from cyclegan_runner._internal.results.evaluation.crop_scorer import CropScorer, Direction, Net
from cyclegan_runner._internal.results.evaluation.held_out import HeldOut
from cyclegan_runner._internal.results.evaluation.judging import Subject, judged
from cyclegan_runner._internal.results.evaluation.label_scorer import label_scores
from cyclegan_runner._internal.results.evaluation.labelled_crops import LabelledCrops
from cyclegan_runner._internal.results.evaluation.paired import Compared
from cyclegan_runner._internal.results.evaluation.sharing import seconds_of, shared
from cyclegan_runner._internal.results.evaluation.sketch_scorer import SketchScorer
from cyclegan_runner._internal.results.inference.compiled import Compiled, wants_xla
from cyclegan_runner._internal.results.inference.saved import Saved, takes_any_size
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.dataset.held_out import split_of
from cyclegan_runner._internal.services.runs.verdict import Verdict
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

_NO_DATA = (
    "scores need held-out data: at least 2 images in each of valA and valB, or of testA and testB. "
    "Add some, or set evaluation.freq=0."
)


class Scorer(Protocol):
    """What training calls to get a model's scores, by name."""

    verdicts: dict[str, Verdict]
    """Those of the last call, by direction."""

    @property
    def names(self) -> list[str]:
        """The keys of the scores that can pick a best model, known before any is computed."""

    def __call__(self) -> dict[str, float]: ...

    def seconds(self, calls: int) -> float:
        """Estimates how long this many calls take."""


class TranslationScorer:
    """Computes all of a translator's scores, beside the baselines', and its verdict.

    Args:
        config: Its `evaluation` keys decide the scores.
        cluster: The ranks that share the work.
        held_out: The data.
        models: Each direction's network and card, for whole files.
        directions: Each direction's networks as they are called on crops.
        maps: The directions whose uncertainty is scored too.
        only_verdict: Take only the scores against the truth that decide the verdict.
    """

    def __init__(
        self,
        config: Config,
        cluster: Cluster,
        held_out: HeldOut,
        models: Mapping[str, Saved],
        directions: Mapping[str, Direction],
        maps: Collection[str] = (),
        only_verdict: bool = False,
    ) -> None:
        settings, xla = config.evaluation, wants_xla(config.trainer.jit)
        has_truth, fewest = bool(held_out.pairs or held_out.paired), min(map(len, held_out.crops.values()), default=0)
        if fewest < (1 if has_truth else 2):
            raise UsageError(_NO_DATA)
        self._held_out, self._metric, self.verdicts = held_out, settings.metric, dict[str, Verdict]()
        self._directions = directions = {name: each.compiled(xla) for name, each in directions.items()}
        translators = {}
        if split_of(held_out.crops) and all(map(takes_any_size, models.values())):
            translators = {name: ImageTranslator(saved, repeatable=True) for name, saved in models.items()}
        self.cases = self._case_scorer(
            cluster, translators, maps, settings.max_images, deciding_scores if only_verdict else scores_by_band
        )
        # A paired model that is not scored on features aims to be right, and how it looks says nothing more.
        wants_looks = settings.features or settings.inception or score_named(settings.metric).of in ("set", "sketches")
        by_looks = bool(wants_looks or not held_out.paired) and not only_verdict
        self.crops = None if only_verdict else CropScorer(settings, cluster, held_out, directions, xla, by_looks)
        self._sketches = (
            SketchScorer(cluster, held_out.crops, directions, translators, settings.max_images) if by_looks else None
        )
        self._parts = [part for part in (self.cases, self.crops, self._sketches) if part]

    @property
    def names(self) -> list[str]:
        return [f"{each}/{name}" for each in self._directions for part in self._parts for name in part.names(each)]

    def __call__(self) -> dict[str, float]:
        logged: dict[str, float] = {}
        for direction in self._directions:
            scores = self.of_direction(direction)
            logged |= {f"{direction}/{name}": value for name, value in self._worth_logging(scores).items()}
            if verdict := Verdict.parse(scores):
                self.verdicts[direction] = verdict
        return logged

    def seconds(self, calls: int) -> float:
        return sum(part.seconds(calls) for part in self._parts)

    def of_direction(self, direction: str, labelled: tuple[LabelledCrops, LabelledCrops] | None = None) -> Row:
        """Returns one direction's verdict and scores, with a row for each pair, as `evaluate` reports them.

        With `labelled` pictures of both domains, the verdict says whether the translations help a network to learn.
        """
        scores: Row = {}
        for part in self._parts:
            scores = tree.merge(scores, part.of_direction(direction))
        card = self._directions[direction].card
        meanings = self.cases.contestants[direction] if self.cases else card
        subject = Subject(direction, self._held_out.split, meanings.source, meanings.target, self._held_out.paired)
        if labelled:
            row, reaches = label_scores(*labelled, self._directions[direction].there)
            return judged(with_baselines(tree.merge(scores, row)), subject, lambda _, rival: reaches[rival])
        reach = functools.partial(self.crops.reach, direction) if self.crops else None
        return judged(with_baselines(scores), subject, reach)

    def _case_scorer(
        self,
        cluster: Cluster,
        translators: Mapping[str, ImageTranslator],
        maps: Collection[str],
        limit: int,
        measure: Callable[[Compared], Row],
    ) -> CaseScorer | None:
        """Scores whole pairs if it can, and otherwise the crops, if those are pairs."""
        held_out = self._held_out
        if held_out.pairs and translators:
            contestants = {name: Contestant.of_files(each, name in maps) for name, each in translators.items()}
            return CaseScorer(held_out.pairs, contestants, lambda: held_out.training.of_files, cluster, limit, measure)
        if not held_out.paired:
            return None
        crops = CropPairs(held_out.crops)
        contestants = {name: Contestant.of_crops(each, crops.read(0, name)) for name, each in self._directions.items()}
        return CaseScorer(crops, contestants, lambda: held_out.training.of_crops, cluster, limit, measure)

    def _worth_logging(self, scores: Row) -> dict[str, float]:
        """Returns the numbers for metrics.jsonl. Only the scores that decide have every family of baselines there."""
        deciding = {self._metric, scores.get("judged_by"), "stamp"}
        parsed = {name: ScoreKey.parse(name) for name, value in scores.items() if isinstance(value, float)}
        logged = {
            name: scores[name]
            for name, key in parsed.items()
            if key.part != "spread" and (key.part not in FAMILIES or key.key in deciding)
            if "uncertainty" not in key.score.needs
        }
        return logged | ({"uncertainty_scale": 1 / scores["predicted_ratio"]} if scores.get("predicted_ratio") else {})


class ValidationScorer:
    """Scores a model by the means of what its own `validate` returns on held-out data."""

    def __init__(self, config: Config, cluster: Cluster, columns: Columns, validate: Net) -> None:
        if not columns:
            raise UsageError("evaluation.freq is set, but the loader's held_out() has no val or test data.")
        chosen = spread_over(range(min(map(len, columns.values()))), config.evaluation.max_images)
        self._batches = in_groups(chosen, config.trainer.batch_size)
        self._cluster, self._columns, self.verdicts = cluster, columns, dict[str, Verdict]()
        self._validate = Compiled(validate, wants_xla(config.trainer.jit))

    @property
    def names(self) -> list[str]:
        return list(self._score(self._batches[0]))

    def __call__(self) -> dict[str, float]:
        results = shared(self._cluster, self._score, self._batches)
        return {name: float(np.concatenate([result[name] for result in results]).mean()) for name in results[0]}

    def seconds(self, calls: int) -> float:
        return calls * seconds_of(self)

    def _score(self, items: list[int]) -> dict[str, np.ndarray]:
        batch = {name: np.stack([column[item] for item in items]) for name, column in self._columns.items()}
        return {name: np.broadcast_to(values, len(items)) for name, values in self._validate(batch).items()}
