"""Tells the user of progress: a bar in a terminal or a notebook, lines in the log, and messages."""

import time
from collections.abc import Mapping
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import FILE_ONLY, duration, log
from cyclegan_runner._internal.ground.scores import ScoreKey
from cyclegan_runner._internal.running.callbacks.bars import Bar, open_bar
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.services.runs.metrics import Row
from cyclegan_runner._internal.services.runs.summary import main_scores, newest_scores
from cyclegan_runner._internal.services.step.schedule import seconds_left
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_LINE_SECONDS, _BAR_SECONDS = 30, 0.25


class Display(Callback):
    """Shows the losses, speed and scores, on a progress bar and in the log."""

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
        if text := scores(trainer.scores, trainer.config.evaluation.metric):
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


class ProgressMessages(Callback):
    """Sends a message with the main scores and the newest sample sheet every `notify.freq` epochs."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        every = trainer.config.notify.freq
        if every and trainer.progress.epoch % every == 0 and not trainer.finished:
            left = seconds_left(trainer)
            lines = [
                f"{trainer.config.exp.name}: {position(trainer)}",
                *([f"{duration(left)} left"] if left else []),
                *main_scores(trainer.scores or newest_scores(self._launch.run), trainer.config.evaluation.metric),
            ]
            self._launch.link.message("\n".join(lines), self._launch.run.last_sample_sheet())


def position(trainer: BaseTrainer) -> str:
    return f"epoch {trainer.progress.epoch}/{trainer.config.trainer.num_epochs}, step {trainer.progress.step}"


def figures(trainer: BaseTrainer) -> str:
    """Returns the recent losses as one line, with the speed and the time left once those are known."""
    parts = [f"{name} {value:.3f}" for name, value in trainer.recent_losses().items()]
    if seconds := trainer.seconds_per_step:
        parts += [f"{trainer.global_batch / seconds:.3g} images/s", f"{duration(seconds_left(trainer) or 0)} left"]
    return ", ".join(parts)


def scores(values: Mapping[str, float], metric: str) -> str:
    """Returns the main scores as one line. metrics.jsonl has all."""
    keys = {name: ScoreKey.parse(name) for name in values}
    shown = (
        name
        for name, key in keys.items()
        if key.part == "value" and (key.score.is_headline or key.score.name == metric)
    )
    return ", ".join(f"{name} {values[name]:.4g}" for name in shown)
