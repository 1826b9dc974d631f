"""Warns when training seems to be going wrong. Each kind of warning comes once, and none stops the run."""

import contextlib
import copy
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.scores import main_score
from cyclegan_runner._internal.results.evaluation.symptoms import (
    WORSENING_SCORES,
    has_collapsed,
    is_inverted,
    is_unchanged,
    is_worsening,
)
from cyclegan_runner._internal.running.callbacks.samples import Samples
from cyclegan_runner._internal.running.callbacks.sheet_rows import ROWS
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.services.runs.metrics import Row, read_metrics
from cyclegan_runner._internal.services.runs.records import HealthRecord, Scoring
from cyclegan_runner._internal.training.plugins.loading import method_of
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.models.translator import Translator

_WINNING_ACCURACY = 0.98
_EPOCHS_OF_WINNING, _SHEETS_OF_TROUBLE = 10, 5
_WARNINGS = {
    "discriminator": "The discriminator {subject} has told real from fake almost without fail for {count} epochs, so "
    "the generator learns little from it. Try model.diffaugment=[color,translation,cutout], or a lower "
    "model.discriminator.lr.",
    "collapse": "The outputs of {subject} hardly differ from each other, on {count} sample sheets in a row. Go back "
    "to an earlier epoch with --chkpt, and try a lower model.generator.lr or a higher {keeping}.",
    "unchanged": "The outputs of {subject} hardly differ from its inputs, on {count} sample sheets in a row. If they "
    "should, try a lower {keeping}, or a higher model.discriminator.lr.",
    "inverted": "{subject} turns bright into dark, on {count} sample sheets in a row, although both domains have the "
    "same polarity. That rarely heals. Start again with another exp.seed, with model.generator.model=light, or for "
    "CycleGAN with a higher model.generator.identity_weight.",
    "worsening": "The score {subject} has been getting worse over the last {count} scored epochs. models/best keeps "
    "the best. Stop here, or go back to that epoch with --chkpt and a lower model.generator.lr.",
}


class Health(Callback):
    """Watches the discriminators' accuracy, the sample sheets and the scores for lasting signs of trouble."""

    def __init__(self, launch: Launch, samples: Samples) -> None:
        self._launch, self._samples, self._config = launch, samples, launch.plan.config
        self._scores: dict[str, list[float]] = {}

    def on_start(self, trainer: BaseTrainer) -> None:
        self._record = HealthRecord.read(self._launch.run)
        for epochs in self._record.streaks.values():  # A resume may start from an earlier epoch.
            epochs[:] = [epoch for epoch in epochs if epoch <= trainer.progress.epochs_done]
        self._stored = copy.deepcopy(self._record)
        self._scoring = Scoring.read(self._launch.run)
        if self._config.evaluation.freq:
            for row in self._scoring.comparable(read_metrics(self._launch.run)):
                self._note_scores(row)

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        for key, value in trainer._record.epoch_stats().items():  # noqa: SLF001
            name, _, stat = key.rpartition("/")
            if stat == "accuracy" and name in trainer.model.networks and isinstance(trainer.model, Translator):
                self._note_sign(trainer, "discriminator", name, value > _WINNING_ACCURACY, _EPOCHS_OF_WINNING)

    def on_samples(self, trainer: BaseTrainer, sheet: Path) -> None:
        rows = self._samples.rows
        for name, (source, result, target) in ROWS.items():
            if source in rows and result in rows:
                inputs, outputs, targets = rows[source], rows[result], rows.get(target, rows.get(f"true {target}"))
                signs = {
                    "collapse": has_collapsed(inputs, outputs, inputs if targets is None else targets),
                    "unchanged": is_unchanged(inputs, outputs),
                    "inverted": target in rows and is_inverted(inputs, outputs, rows[target]),
                }
                for kind, is_shown in signs.items():
                    self._note_sign(trainer, kind, name, is_shown, _SHEETS_OF_TROUBLE)

    def on_log(self, trainer: BaseTrainer, row: Row) -> None:
        for key in self._note_scores(row):
            if is_worsening(self._scores[key]) and self._scoring.picks_best:  # No advice from test images.
                self._warn("worsening", key.removeprefix("eval/"), WORSENING_SCORES)

    def _note_scores(self, row: Row) -> list[str]:
        settings = self._config.evaluation
        keys = [key for key in row if key.startswith("eval/") and key.endswith(f"/{settings.metric}")]
        for key in keys:
            self._scores.setdefault(key, []).append(main_score(settings).badness(row[key]))
        return keys

    def _note_sign(self, trainer: BaseTrainer, kind: str, subject: str, is_shown: bool, enough: int) -> None:
        streaks, key = self._record.streaks, f"{kind}/{subject}"
        if not is_shown:
            streaks.pop(key, None)
        elif kind not in self._record.warned:
            streaks[key] = [*streaks.get(key, []), trainer.progress.epoch][-enough:]
            if len(streaks[key]) == enough:
                self._warn(kind, subject, enough)
        self._store()

    def _warn(self, kind: str, subject: str, count: int) -> None:
        wanted = self._config.notify.warnings
        if kind in self._record.warned or not (wanted is True or kind in (wanted or ())):
            return
        weights = [key for key in method_of(self._config).keys if key.endswith("_weight")]
        keeping = " or ".join(weights) or "weight on the loss that ties an output to its input"
        text = self._record.warned[kind] = _WARNINGS[kind].format(subject=subject, count=count, keeping=keeping)
        self._store()
        log.warning("%s (notify.warnings turns this off.)", text)
        self._launch.link.message(f"{self._config.exp.name} warning\n{text}", self._launch.run.last_sample_sheet())

    def _store(self) -> None:
        if self._record != self._stored:
            with contextlib.suppress(OSError):
                self._record.write(self._launch.run)
            self._stored = copy.deepcopy(self._record)
