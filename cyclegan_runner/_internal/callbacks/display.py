"""What a person watches: a progress bar on a terminal, plain lines elsewhere, and progress messages."""

import contextlib
import sys
import time

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from cyclegan_runner._internal.callbacks.after_step import AfterStep
from cyclegan_runner._internal.cluster.launcher import find_place
from cyclegan_runner._internal.console import FILE_ONLY, duration, log
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner._internal.watchdog.link import Link
from cyclegan_runner.base.base_trainer import BaseTrainer

_LINE_SECONDS, _BAR_SECONDS = 30, 0.25


class _Bar(bars.Progress):
    """The bar, with the figures on a line of their own, where a narrow terminal has room for them."""

    def get_renderables(self) -> list:
        return [self.make_tasks_table(self.tasks), *(task.fields["figures"] for task in self.tasks)]


class Display(AfterStep):
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._bar: _Bar | None = None
        self._first: tuple[float, int] | None = None  # The time and the step at which the first step ended.
        self._last_line = self._last_bar = 0.0

    def on_start(self, trainer: BaseTrainer) -> None:
        if sys.stdout.isatty() and find_place().launcher != "mpi":  # mpirun feigns a terminal, even for a log file.
            columns = (
                bars.TextColumn("{task.description}", table_column=Column(no_wrap=True)),
                bars.BarColumn(),
                bars.TaskProgressColumn(),
            )
            self._bar = _Bar(
                *columns, console=Console(markup=False, highlight=False), transient=True, refresh_per_second=2
            )
            epochs = trainer.config.trainer.num_epochs
            self._bar.add_task("Compiling", total=epochs, completed=int(trainer.progress.epochs_done), figures="")
            self._bar.start()

    def after_step(self, trainer: BaseTrainer) -> None:
        now, progress, settings = time.monotonic(), trainer.progress, trainer.config.trainer
        is_first = self._first is None
        self._first = self._first or (now, progress.step)
        line_is_due = is_first or progress.epoch_ended or now - self._last_line > _LINE_SECONDS
        if not (line_is_due or (self._bar and now - self._last_bar > _BAR_SECONDS)):
            return
        place, figures = (
            f"epoch {progress.epoch}/{settings.num_epochs}, step {progress.step}",
            self._figures(trainer, now),
        )
        if self._bar:
            self._last_bar = now
            self._bar.update(self._bar.task_ids[0], description=place, completed=progress.epochs_done, figures=figures)
        if line_is_due:
            self._last_line = now
            log.info("%s: %s", place, figures, extra=FILE_ONLY if self._bar and not progress.epoch_ended else None)
        scores = ", ".join(f"{name} {value:.4g}" for name, value in trainer.scores.items() if "baseline" not in name)
        if scores:
            log.info("  %s", scores)
        every = trainer.config.notify.freq
        if every and progress.epoch_ended and progress.epoch % every == 0 and not trainer.finished and Link.current:
            text = f"{trainer.config.exp.name}: {place}\n{figures}\n{scores}".strip()
            Link.current.message(text, self._run.last_sample_sheet())

    def on_end(self, trainer: BaseTrainer) -> None:
        if self._bar:
            with contextlib.suppress(OSError):  # The terminal may have closed.
                self._bar.stop()

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self.on_end(trainer)

    def _figures(self, trainer: BaseTrainer, now: float) -> str:
        assert self._first is not None and Link.current is not None
        steps = trainer.progress.step - self._first[1]
        losses = trainer._record.peek(wait=not (trainer.cluster.on_gpu and steps))  # A GPU's queue is left to run.
        parts = [f"{name} {value:.3f}" for name, value in losses.items()]
        if steps:
            seconds = (now - self._first[0]) / steps
            left = seconds * trainer.progress.steps_left(trainer.config.trainer.num_epochs, trainer.global_batch)
            Link.current.seconds_left = round(left)
            parts += [f"{trainer.global_batch / seconds:.3g} images/s", f"{duration(left)} left"]
        return ", ".join(parts)
