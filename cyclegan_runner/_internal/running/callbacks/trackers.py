"""Passes the run's metrics and samples on to TensorBoard, MLflow and W&B."""

import contextlib
import io
from pathlib import Path

import tensorflow as tf

from cyclegan_runner._internal.ground.log.console import log, shown
from cyclegan_runner._internal.results.tracking.tracker import Trackers
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.services.pictures.formats.pillow import open_any_size
from cyclegan_runner._internal.services.runs.events import SHEETS_TAG, SUFFIX, cut_events_back
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

Summary = tf.compat.v1.Summary


_SECONDS, _HURRIED_SECONDS = 20, 5  # To send the last rows and the model. After a signal, a kill may be near.


class TensorBoard(Callback):
    """Writes metrics and sample sheets for TensorBoard.

    Each launch adds an event file. A failed write is ignored, so that it cannot end the run.
    """

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._writer = tf.summary.create_noop_writer()

    def on_start(self, trainer: BaseTrainer) -> None:
        cut_events_back(self._run, trainer.progress.step, trainer.progress.epochs_done)
        self._writer = tf.summary.create_file_writer(str(self._run.tensorboard), filename_suffix=SUFFIX)

    def on_end(self, trainer: BaseTrainer) -> None:
        with contextlib.suppress(tf.errors.OpError):
            self._writer.close()

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self.on_end(trainer)

    def on_log(self, trainer: BaseTrainer, row: Row) -> None:
        scalars = [Summary.Value(tag=key, simple_value=row[key]) for key in row if key not in ("step", "time")]
        self._write(scalars, row["step"])

    def on_samples(self, trainer: BaseTrainer, sheet: Path) -> None:
        with contextlib.suppress(OSError):
            png = sheet.read_bytes()
            width, height = open_any_size(io.BytesIO(png)).size
            image = Summary.Image(height=height, width=width, encoded_image_string=png)
            self._write([Summary.Value(tag=SHEETS_TAG, image=image)], trainer.progress.epoch)

    def _write(self, values: list[object], step: int) -> None:
        with contextlib.suppress(tf.errors.OpError), self._writer.as_default():
            tf.summary.experimental.write_raw_pb(Summary(value=values).SerializeToString(), step)
            self._writer.flush()


class Profiler(Callback):
    """Traces this launch's steps 3 to 5: the first ones compile and tune."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._steps = 0
        self._tracing = False

    def on_step(self, trainer: BaseTrainer) -> None:
        self._steps += 1
        if self._steps == 2:
            tf.profiler.experimental.start(str(self._run.tensorboard))
            self._tracing = True
        elif self._steps == 5:
            self.on_end(trainer)

    def on_end(self, trainer: BaseTrainer) -> None:
        if self._tracing:
            self._tracing = False
            with trainer.busy("writing the profile"):
                tf.profiler.experimental.stop()
            log.info("The profile is in %s", shown(self._run.tensorboard / "plugins" / "profile"))

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self.on_end(trainer)  # A process can run only one profiler, and may go on to another run.


class Tracking(Callback):
    """Starts and ends the processes that copy the run to MLflow and W&B."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._trackers: Trackers | None = None

    def on_start(self, trainer: BaseTrainer) -> None:
        plan, progress = self._launch.plan, trainer.progress
        # With the same config, repeated steps give the same values, so they are not sent again.
        is_new = any(not key.startswith(("tracking.", "notify.")) for key in plan.changes)
        again_after = (progress.step, int(progress.epochs_done)) if is_new else None
        self._trackers = Trackers(plan.config, plan.run, again_after)

    def on_end(self, trainer: BaseTrainer) -> None:
        is_hurried = str(trainer.stop_reason).startswith("SIG")
        self._end(trainer, "finished" if trainer.finished else "stopped", _HURRIED_SECONDS if is_hurried else _SECONDS)

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self._end(trainer, "failed", _HURRIED_SECONDS)

    def _end(self, trainer: BaseTrainer, state: str, seconds: float) -> None:
        if self._trackers:
            with trainer.busy("waiting for the trackers"):
                self._trackers.end(state, seconds)
