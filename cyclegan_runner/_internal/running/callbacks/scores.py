"""Scores epochs during training, and keeps `models/best`. Each best model records its own score."""

import logging
import math
import shutil
from dataclasses import replace

from cyclegan_runner._internal.ground.log.console import log, shown
from cyclegan_runner._internal.ground.run_errors import outage_patience
from cyclegan_runner._internal.ground.scores import score_named, score_sign
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.results.evaluation.case_scorer import CaseScorer, generators_of
from cyclegan_runner._internal.results.evaluation.crop_scorer import Direction
from cyclegan_runner._internal.results.evaluation.held_out import HeldOut, usable
from cyclegan_runner._internal.results.evaluation.scorer import Scorer, TranslationScorer, ValidationScorer
from cyclegan_runner._internal.results.inference.saved import Saved, card_of, load_model, save_model
from cyclegan_runner._internal.services.dataset.dataset import Dataset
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
        self._run, self._metric, self._sign = run, settings.metric, score_sign(settings)
        validation = loader.held_out("val")
        split, patience = "val" if validation else "test", outage_patience(trainer.config.trainer.stall_minutes)
        held_out = HeldOut.of(validation or loader.held_out("test"), loader.paired, dataset, patience)
        images = usable(held_out.crops, settings.max_images)
        images.warn_of_problems("the scores")
        self._scorer = scorer = _scorer_for(trainer, held_out._replace(crops=images.columns), split)
        whole = scorer.cases if isinstance(scorer, TranslationScorer) else None
        self.scoring = Scoring(
            split=split,
            images=len(whole.numbers) if whole and not settings.features else images.count,
            picks_best=bool(validation) or trainer.config.dataset.splits_may_overlap,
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
        return self._scorer.seconds(epochs)

    def on_start(self, trainer: BaseTrainer) -> None:
        """Picks the best model from the kept checkpoints, in case the resume went back or changed the metric."""
        if not trainer.cluster.is_master:
            return
        self._record_scoring(trainer)
        log.log(*_describe(self.scoring))
        rows = self.scoring.comparable(read_metrics(self._run))
        for name, key in self._keys.items():
            scored = [
                (row[f"eval/{key}"], Checkpoint.after_epoch(self._run, row["epoch"]))
                for row in rows
                if f"eval/{key}" in row
            ]
            kept = [(score, checkpoint) for score, checkpoint in scored if checkpoint.step is not None]
            if kept:
                self._recover(name, *min(kept, key=lambda pair: self._sign * pair[0]))

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        if not epoch_is_scored(trainer):
            return
        trainer.losses()  # Raises if a step was not finite.
        with trainer.busy("computing scores"), trainer.averaged_weights():
            trainer.scores |= self._scorer()
            for name, key in self._keys.items():
                if trainer.cluster.is_master and self._is_best(name, trainer.scores[key]):
                    self._keep(name, trainer.scores[key], Saved(trainer.model.exports[name], card_of(trainer, name)))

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
        to_beat = self._sign * best.score if best.score is not None and self._is_comparable(best) else math.inf
        return self.scoring.picks_best and self._sign * score < to_beat

    def _keep(self, name: str, score: float, model: Saved) -> None:
        file = self._run.best_models / f"{name}.keras"
        if file.exists() and not self._is_comparable(best_cards(self._run).get(name, CardSummary())):
            with atomically(copy := timestamped(self._run.superseded) / file.relative_to(self._run.path)) as partial:
                shutil.copy(file, partial)
            log.info("The best %s by the earlier measure is now %s", name, shown(copy))
        save_model(model.network, replace(model.card, metric=self._metric, score=score), file)


def _describe(scoring: Scoring) -> tuple[int, str]:
    """Returns a log level, and a line that says how the best model is picked."""
    if scoring.split == "val":
        images = "1 validation image" if scoring.images == 1 else f"{scoring.images} validation images"
        return logging.INFO, f"The best model is picked on {images}."
    if scoring.picks_best:
        return logging.WARNING, "the best model is picked on the test images (dataset.splits_may_overlap)."
    return logging.WARNING, (
        "there are no validation images, so this run keeps no best model, and its scores are those of the test images. "
        "For a best model, add valA and valB, or start a run with more training files and dataset.val_fraction=auto."
    )


def _of_cases(config: Config, whole: CaseScorer | None) -> str:
    """Returns the part of `Scoring.measure` that names the scored regions, if the main score is of whole cases."""
    is_whole = whole and score_named(config.evaluation.metric).of == "pair"
    return f", whole cases in {config.dataset.regions or 'the foreground'}" if is_whole else ""


def _scorer_for(trainer: BaseTrainer, held_out: HeldOut, split: str) -> Scorer:
    config, model = trainer.config, trainer.model
    if not isinstance(model, Translator):
        if config.evaluation.metrics:
            raise UsageError("evaluation.metrics scores translations. Return this model's scores from its validate().")
        return ValidationScorer(config, trainer.cluster, held_out.crops, model.validate)
    models = generators_of(trainer) if held_out.pairs else {}
    calibrated = [name for name, saved in models.items() if split == "val" and predicts_its_error(saved.network)]
    directions = {name: Direction(net, model.generators.get(name[::-1])) for name, net in model.generators.items()}
    scorer = TranslationScorer(config, trainer.cluster, held_out, models, directions, calibrated)
    if scorer.cases:
        scorer.cases.leave_out_bad_cases()
        if not scorer.cases.numbers:
            raise UsageError(
                f"no {split} case can be read and has anything inside its region, so nothing can be scored."
            )
    if trainer.cluster.is_master:
        scorer.crops.warn_if_few(only=config.evaluation.metric)
    return scorer
