"""Writes the run's results: metrics.jsonl, report.html and, when it has finished, `models/final`."""

import dataclasses
import time

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.atomic import atomically, write_text
from cyclegan_runner._internal.results.inference.saved import card_of, save_model
from cyclegan_runner._internal.running.watchdog.signals import exit_status
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row, append_metrics
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_LEAST_SECONDS = 20  # The shortest time between two updates.
_IN_AN_EPOCH_SECONDS = 600
_TIME_SHARE = 0.01  # The most of the run's time that the report may take.


class Metrics(Callback):
    """Appends each logged row to metrics.jsonl."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def on_log(self, trainer: BaseTrainer, row: Row) -> None:
        append_metrics(self._run, row)


class FinalModels(Callback):
    """Saves the exported networks to `models/final` when the run has finished."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def on_end(self, trainer: BaseTrainer) -> None:
        if trainer.finished:
            with trainer.averaged_weights(), atomically(self._run.final_models) as folder:
                folder.mkdir()
                for name, network in trainer.model.exports.items():
                    save_model(network, card_of(trainer, name), folder / f"{name}.keras")


class Report(Callback):
    """Keeps report.html current while the run trains. After a failure or a signal, the watchdog writes it."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._last = self._next = 0.0
        self._epoch_has_ended = False

    def on_start(self, trainer: BaseTrainer) -> None:
        self._write(trainer, "running")

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        self._epoch_has_ended = True

    def on_log(self, trainer: BaseTrainer, row: Row) -> None:
        has_news = self._epoch_has_ended or time.monotonic() > self._last + _IN_AN_EPOCH_SECONDS
        if has_news and time.monotonic() > self._next and not (trainer.finished or trainer.stop_reason):
            self._epoch_has_ended = False
            self._write(trainer, "running")

    def on_end(self, trainer: BaseTrainer) -> None:
        if trainer.finished or not exit_status(trainer.stop_reason):  # After a signal, there may be no time.
            self._write(trainer, "finished" if trainer.finished else "stopped")

    def _write(self, trainer: BaseTrainer, state: str) -> None:
        self._last, progress = time.monotonic(), trainer.progress
        status = dataclasses.replace(
            Status.read(self._run) or Status(),
            state=state,
            step=progress.step,
            epoch=progress.epoch,
            stop_reason=trainer.stop_reason if state == "stopped" else None,
            heartbeat=time.time(),
        )
        with trainer.busy("writing the report"):
            try:
                from cyclegan_runner._internal.results.report.page import run_page

                write_text(self._run.report, run_page(self._run, status))
            except Exception as error:  # The run matters more than its report.
                log.warning("report.html was not written: %r", error)
        self._next = self._last + max(_LEAST_SECONDS, (time.monotonic() - self._last) / _TIME_SHARE)
