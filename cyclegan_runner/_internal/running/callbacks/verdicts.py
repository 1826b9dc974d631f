"""Gives a finished run's models their last verdict, and writes it into their cards."""

import functools
import time
from typing import Any

from cyclegan_runner._internal.ground.log.console import FILE_ONLY, log
from cyclegan_runner._internal.results.evaluation.crop_scorer import Direction
from cyclegan_runner._internal.results.evaluation.held_out import HeldOut, usable
from cyclegan_runner._internal.results.evaluation.scorer import TranslationScorer
from cyclegan_runner._internal.results.inference.saved import load_model
from cyclegan_runner._internal.running.callbacks.scores import Scores
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.runs.find_model import Source
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.model_file import add_verdict, best_cards, read_summary
from cyclegan_runner._internal.services.runs.verdict import Verdict
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_LOADING_SECONDS = 1


class Verdicts(Callback):
    """Judges the models that the run stands for on the test cases, if those have a truth.

    Validation cases are few, and have picked the best model. Without such test cases, a model keeps the verdict of the
    epoch at which it was scored.
    """

    def __init__(self, run: RunFolder, trainer: BaseTrainer[Any], scores: Scores, dataset: Dataset) -> None:
        self._run, self._trainer, self._scores, self._dataset = run, trainer, scores, dataset

    def seconds(self) -> float:
        """Estimates how long it takes, from the speed of the validation."""
        scorer = self._scores.scorer
        if not (self._test and isinstance(scorer, TranslationScorer)):
            return 0
        count = min(len(self._test.pairs or self._test.crops["a"]), self._trainer.config.evaluation.max_images)
        return _LOADING_SECONDS + (count * scorer.cases.seconds_of_a_case if scorer.cases else 0)

    def on_end(self, trainer: BaseTrainer[Any]) -> None:
        if not trainer.finished:
            return
        began = time.monotonic()
        try:
            with trainer.busy("judging the models"):
                for name in trainer.model.generators:
                    self._judge(name)
            log.info("Judged in %.1f s", time.monotonic() - began, extra=FILE_ONLY)
        except Exception as error:  # The models matter more than their verdict.
            log.warning("the models have no final verdict: %s. `evaluate` gives one.", str(error).rstrip("."))

    @functools.cached_property
    def _test(self) -> HeldOut | None:
        """The test cases, if they have a truth and are not those that training scores."""
        test = self._held_out("test") if self._scores.scoring.split == "val" else None
        return test if test and test.crops and (test.pairs or test.paired) else None

    def _held_out(self, split: str) -> HeldOut:
        loader, config = self._trainer.data_loader, self._trainer.config
        return HeldOut.of(split, loader.held_out(split), loader.paired, self._scores.training, config, self._dataset)

    def _judge(self, name: str) -> None:
        final, best = (folder / f"{name}.keras" for folder in (self._run.final_models, self._run.best_models))
        if verdict := self._scores.scorer.verdicts.get(name):  # It is of the last epoch.
            add_verdict(final, verdict)
        used = best if name in best_cards(self._run) else final
        if not self._test and read_summary(used).verdict:
            return
        if verdict := self._verdict_on(Source(used), name):
            for file in {used, final}:
                if read_summary(file).step == read_summary(used).step:
                    add_verdict(file, verdict)

    def _verdict_on(self, model: Source, name: str) -> Verdict | None:
        config, saved = self._trainer.config, load_model(model, name)
        held_out = self._test or self._held_out(self._scores.scoring.split or "test")
        if not held_out.pairs:
            held_out = held_out._replace(crops=usable(held_out.crops, config.evaluation.max_images).columns)
        directions = {name: Direction(saved.network, None, saved.card)}
        scorer = TranslationScorer(
            config, Cluster(), held_out, {name: saved}, directions, only_verdict=bool(self._test)
        )
        if scorer.cases:
            scorer.cases.leave_out_bad_cases()
        return Verdict.parse(scorer.of_direction(name))
