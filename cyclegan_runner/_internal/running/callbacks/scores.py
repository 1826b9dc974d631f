"""Scores epochs during training, and keeps `models/best`. Each best model records its own score."""

import logging
import math
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace

from cyclegan_runner._internal.ground.log.console import FILE_ONLY, log, shown
from cyclegan_runner._internal.ground.scores import collapse_in, main_score, score_named
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.results.evaluation.case_scorer import CaseScorer
from cyclegan_runner._internal.results.evaluation.crop_scorer import Direction
from cyclegan_runner._internal.results.evaluation.held_out import HeldOut, usable
from cyclegan_runner._internal.results.evaluation.scorer import Scorer, TranslationScorer, ValidationScorer
from cyclegan_runner._internal.results.evaluation.training_sample import TrainingSample
from cyclegan_runner._internal.results.inference.saved import Saved, card_of, generators_of, load_model, save_model
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.held_out import split_of
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint
from cyclegan_runner._internal.services.runs.find_model import Source
from cyclegan_runner._internal.services.runs.folder import RunFolder, timestamped
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.model_file import CardSummary, best_cards
from cyclegan_runner._internal.services.runs.records import Scoring
from cyclegan_runner._internal.services.step.schedule import epoch_is_scored
from cyclegan_runner._internal.training.expected_error import predicts_its_error
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.models.translator import Translator
from cyclegan_runner.utils.errors import UsageError, did_you_mean
from cyclegan_runner.utils.schema import Config


class Scores(Callback):
    """Scores the model on held-out data, and saves each exported network whose main score is its best so far."""

    every_rank = True

    def __init__(self, run: RunFolder, trainer: BaseTrainer, dataset: Dataset) -> None:
        settings, loader = trainer.config.evaluation, trainer.data_loader
        self._run, self._metric, self._badness = run, settings.metric, main_score(settings).badness
        split = "val" if loader.held_out("val") else "test"
        columns = loader.held_out("train")
        self.training = TrainingSample(split_of(columns), lambda: columns, loader.paired)
        held_out = HeldOut.of(split, loader.held_out(split), loader.paired, self.training, trainer.config, dataset)
        images = usable(held_out.crops, settings.max_images)
        images.warn_of_problems("the scores")
        self.scorer = scorer = _scorer_for(trainer, held_out._replace(crops=images.columns))
        whole = scorer.cases if isinstance(scorer, TranslationScorer) and held_out.pairs else None
        self.scoring = Scoring(
            split=split,
            images=len(whole.numbers) if whole and not settings.features else images.count,
            picks_best=split == "val" or trainer.config.dataset.splits_may_overlap,
            measure=f"{images.digest}, {settings.mode}" + _of_cases(trainer.config, whole),
        )
        names = scorer.names
        # For each saved network, the name of the score that picks its best epoch.
        self._keys = {
            name: f"{name}/{self._metric}" if f"{name}/{self._metric}" in names else self._metric
            for name in trainer.model.exports
        }
        if not set(self._keys.values()) <= set(names):
            known = dict.fromkeys(name.rpartition("/")[2] for name in names)
            raise UsageError(
                f"evaluation.metric is {self._metric}, which this model is not scored on."
                f"{did_you_mean(self._metric, known)} Its scores: {', '.join(known) or 'none'}."
            )

    def seconds(self, epochs: int) -> float:
        """Estimates the seconds that scoring this many epochs takes. All ranks call it together."""
        return self.scorer.seconds(epochs)

    def on_start(self, trainer: BaseTrainer) -> None:
        """Picks the best model from the kept checkpoints, in case the resume went back or changed the metric."""
        if not trainer.cluster.is_master:
            return
        self._record_scoring(trainer)
        log.log(*_describe(self.scoring, trainer.config))
        rows = self.scoring.comparable(read_metrics(self._run))
        for name, key in self._keys.items():
            scored = [
                (row[f"eval/{key}"], Checkpoint.after_epoch(self._run, row["epoch"]))
                for row in rows
                if f"eval/{key}" in row and not self._has_collapsed(row, f"eval/{name}/")
            ]
            kept = [(score, checkpoint) for score, checkpoint in scored if checkpoint.step is not None]
            if kept:
                self._recover(name, *min(kept, key=lambda pair: self._badness(pair[0])))

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        if not epoch_is_scored(trainer):
            return
        trainer.losses()  # Raises if a step was not finite.
        with trainer.busy("computing scores"), trainer.averaged_weights():
            began = time.monotonic()
            trainer.scores |= self.scorer()
            log.info("Scored in %.1f s", time.monotonic() - began, extra=FILE_ONLY)
            if trainer.cluster.is_master:
                for name, key in self._keys.items():
                    self._keep_if_best(trainer, name, trainer.scores.get(key, math.nan))

    def _keep_if_best(self, trainer: BaseTrainer, name: str, score: float) -> None:
        if not self._is_best(name, score):
            return
        if collapse := self._has_collapsed(trainer.scores, f"{name}/"):
            log.warning("%s of epoch %d is not kept as the best: %s.", name, trainer.progress.epoch, collapse)
        else:
            card = replace(card_of(trainer, name), verdict=self.scorer.verdicts.get(name))
            self._keep(name, score, Saved(trainer.model.exports[name], card))

    def _has_collapsed(self, scores: Mapping[str, float], start: str) -> str:
        """Says how the model has collapsed, if that can fool the main score. It cannot fool one that has a truth."""
        return collapse_in(scores, start) if score_named(self._metric).of == "set" else ""

    def _record_scoring(self, trainer: BaseTrainer) -> None:
        before, step = Scoring.read(self._run), trainer.progress.step
        if before.measure:
            has_changed = before.measure != self.scoring.measure
        else:  # A run without scoring.json is from a release that scored only the first three channels.
            has_changed = max(map(trainer.config.dataset.channels_of, "ab")) > 3
        self.scoring = replace(self.scoring, since_step=step if has_changed else min(step, before.since_step))
        self.scoring.write(self._run)

    def _recover(self, name: str, score: float, checkpoint: Checkpoint) -> None:
        if self._is_best(name, score):
            try:
                checkpoint.verify()
                self._keep(name, score, load_model(Source.of(checkpoint), name))
            except UsageError as error:
                log.warning("%s", error)

    def _is_comparable(self, card: CardSummary) -> bool:
        return card.metric == self._metric and (card.step or 0) > self.scoring.since_step

    def _is_best(self, name: str, score: float) -> bool:
        best = best_cards(self._run).get(name, CardSummary())
        to_beat = self._badness(best.score) if best.score is not None and self._is_comparable(best) else math.inf
        return self.scoring.picks_best and self._badness(score) < to_beat

    def _keep(self, name: str, score: float, model: Saved) -> None:
        file = self._run.best_models / f"{name}.keras"
        if file.exists() and not self._is_comparable(best_cards(self._run).get(name, CardSummary())):
            with atomically(copy := timestamped(self._run.superseded) / file.relative_to(self._run.path)) as partial:
                shutil.copy(file, partial)
            log.info("The best %s by the earlier measure is now %s", name, shown(copy))
        save_model(model.network, replace(model.card, metric=self._metric, score=score), file)


def _describe(scoring: Scoring, config: Config) -> tuple[int, str]:
    """Returns a log level, and a line that says how the best model is picked."""
    if scoring.split == "val":
        images = "1 validation image" if scoring.images == 1 else f"{scoring.images} validation images"
        return logging.INFO, f"The best model is picked on {images}."
    if scoring.picks_best:
        return logging.WARNING, "the best model is picked on the test images (dataset.splits_may_overlap)."
    if config.evaluation.freq >= config.trainer.num_epochs:
        return logging.INFO, "The last epoch is scored on the test images."
    return logging.WARNING, (
        "there are no validation images, so this run keeps no best model, and its scores are those of the test images. "
        "For a best model, add valA and valB, or start a run with more training files and dataset.val_fraction=auto."
    )


def _of_cases(config: Config, whole: CaseScorer | None) -> str:
    """Returns the part of `Scoring.measure` that names the scored regions, if the main score is of whole cases."""
    is_whole = whole and score_named(config.evaluation.metric).of == "pair"
    return f", whole cases in {config.dataset.regions or 'the foreground'}" if is_whole else ""


def _scorer_for(trainer: BaseTrainer, held_out: HeldOut) -> Scorer:
    config, model = trainer.config, trainer.model
    if not isinstance(model, Translator):
        if config.evaluation.metrics:
            raise UsageError("evaluation.metrics scores translations. Return this model's scores from its validate().")
        return ValidationScorer(config, trainer.cluster, held_out.crops, model.validate)
    models = generators_of(trainer)
    calibrated = [
        name for name, saved in models.items() if held_out.split == "val" and predicts_its_error(saved.network)
    ]
    directions = {
        name: Direction(net, model.generators.get(name[::-1]), models[name].card)
        for name, net in model.generators.items()
    }
    scorer = TranslationScorer(config, trainer.cluster, held_out, models, directions, calibrated)
    if scorer.cases:
        scorer.cases.leave_out_bad_cases()
        if not scorer.cases.numbers:
            raise UsageError(
                f"no {held_out.split} case can be read and has anything inside its region, so nothing can be scored."
            )
    if trainer.cluster.is_master and scorer.crops:
        scorer.crops.warn_if_few(only=config.evaluation.metric)
    return scorer
