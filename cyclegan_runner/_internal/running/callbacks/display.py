"""Shows progress: a bar in a terminal or a notebook, and plain lines in the log."""

import time
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import FILE_ONLY, log
from cyclegan_runner._internal.running.callbacks.bars import Bar, open_bar
from cyclegan_runner._internal.running.callbacks.progress_text import figures, position, scores
from cyclegan_runner._internal.services.runs.metrics import Row
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_LINE_SECONDS, _BAR_SECONDS = 30, 0.25


class Display(Callback):
    def __init__(self) -> None:
        self._bar: Bar | None = None
        self._next_line = self._next_bar = 0.0

    def on_start(self, trainer: BaseTrainer) -> None:
        self._bar = open_bar(trainer.config.trainer.num_epochs)
        if self._bar:
            self._bar.show("Compiling", trainer.progress.epochs_done, "")

    def on_step(self, trainer: BaseTrainer) -> None:
        now, epoch_ended = time.monotonic(), trainer.progress.epoch_ended
        if epoch_ended or now >= self._next_bar:
            self._next_bar = now + _BAR_SECONDS
            self._update_bar(trainer)
        if epoch_ended or now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            where = FILE_ONLY if self._bar and not epoch_ended else None
            log.info("%s: %s", position(trainer), figures(trainer), extra=where)

    def on_samples(self, trainer: BaseTrainer, sheet: Path) -> None:
        if self._bar:
            self._bar.show_sheet(sheet)

    def on_log(self, trainer: BaseTrainer, row: Row) -> None:
        if text := scores(trainer.scores):
            log.info("  %s", text)

    def on_end(self, trainer: BaseTrainer) -> None:
        self._update_bar(trainer)
        self._close_bar()

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self._close_bar()

    def _update_bar(self, trainer: BaseTrainer) -> None:
        if self._bar:
            self._bar.show(position(trainer), trainer.progress.epochs_done, figures(trainer))

    def _close_bar(self) -> None:
        if self._bar:
            self._bar.close()
