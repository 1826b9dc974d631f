"""TensorBoard's view of metrics.jsonl and the sample sheets, and its profiler."""

import io
from pathlib import Path

import tensorflow as tf

from cyclegan_runner._internal.console import log, shown
from cyclegan_runner._internal.images.pillow import open_any_size
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner._internal.runs.metrics import Row, read_metrics
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_SUFFIX = ".runner"
Summary = tf.compat.v1.Summary


class TensorBoard(Callback):
    """Writes the event file anew at each launch, because one cannot be cut back to the checkpoint being resumed."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._writer = tf.summary.create_noop_writer()

    def on_start(self, trainer: BaseTrainer) -> None:
        for file in self._run.tensorboard.glob(f"events.*{_SUFFIX}"):
            file.unlink()
        self._writer = tf.summary.create_file_writer(str(self._run.tensorboard), filename_suffix=_SUFFIX)
        for row in read_metrics(self._run):
            self._write_row(row)
        for epoch, path in self._run.sample_sheets().items():
            self._write_sheet(epoch, path)
        self._writer.flush()

    def on_end(self, trainer: BaseTrainer) -> None:
        self._writer.close()

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self._writer.close()

    def on_log(self, trainer: BaseTrainer, row: Row) -> None:
        self._write_row(row)
        self._writer.flush()

    def on_samples(self, trainer: BaseTrainer, sheet: Path) -> None:
        self._write_sheet(trainer.progress.epoch, sheet)

    def _write_sheet(self, epoch: int, path: Path) -> None:
        try:
            png = path.read_bytes()
            width, height = open_any_size(io.BytesIO(png)).size
        except OSError:
            return
        image = Summary.Image(height=height, width=width, encoded_image_string=png)
        self._write([Summary.Value(tag="samples by epoch", image=image)], epoch)

    def _write_row(self, row: Row) -> None:
        scalars = [Summary.Value(tag=key, simple_value=row[key]) for key in row if key not in ("step", "time")]
        self._write(scalars, row["step"])

    def _write(self, values: list[object], step: int) -> None:
        with self._writer.as_default():
            tf.summary.experimental.write_raw_pb(Summary(value=values).SerializeToString(), step)


class Profile(Callback):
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
