"""Losses and scores, to metrics.jsonl and TensorBoard."""

import math
import time

from cyclegan_runner._internal.callbacks.after_step import AfterStep
from cyclegan_runner._internal.callbacks.tensorboard import Board
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner._internal.runs.metrics import append_metrics
from cyclegan_runner.base.base_trainer import BaseTrainer


class Metrics(AfterStep):
    def __init__(self, run: RunFolder, board: Board) -> None:
        self._run, self._board = run, board
        self._mark = (0.0, 0)  # The time and the images seen, from which speed is measured.
        self._first_step = 0

    def on_start(self, trainer: BaseTrainer) -> None:
        self._mark = (time.monotonic(), trainer.progress.images_seen)
        self._first_step = trainer.progress.step + 1

    def after_step(self, trainer: BaseTrainer) -> None:
        progress = trainer.progress
        is_last = trainer.finished or trainer.stop_reason
        if progress.step % trainer.config.trainer.log_every == 0 or is_last or trainer.scores:
            losses = trainer.losses()
            row = {
                "step": progress.step,
                "epoch": progress.epoch,
                "time": round(time.time(), 3),
                "lr": next(iter(trainer.learning_rates.values())),
                "images_per_second": round(
                    (progress.images_seen - self._mark[1]) / (time.monotonic() - self._mark[0]), 4
                ),
                **{f"loss/{name}": value for name, value in losses.items()},
                # JSON has no NaN or infinity.
                **{f"eval/{name}": float(value) for name, value in trainer.scores.items() if math.isfinite(value)},
            }
            append_metrics(self._run, row)
            self._board.add_row(row)
        elif progress.step != self._first_step:  # Which includes compiling, and would hide the true speed.
            return
        self._mark = (time.monotonic(), progress.images_seen)
