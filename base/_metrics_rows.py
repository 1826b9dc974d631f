"""Decides when a step is logged, and makes its row of metrics."""

import math
import time
from typing import TYPE_CHECKING, Any

from cyclegan_runner.base._finite import LossRecord
from cyclegan_runner.base.progress import Progress

if TYPE_CHECKING:
    from cyclegan_runner.base.base_trainer import BaseTrainer


class MetricsRows:
    """Makes the rows of metrics.jsonl, and measures the speed between them."""

    def __init__(self, progress: Progress, record: LossRecord) -> None:
        self._record = record
        self._first_step = progress.step + 1
        self._mark = (time.monotonic(), progress.images_seen)  # Speed is measured from this time and image count.

    def after_step(self, trainer: "BaseTrainer[Any]") -> dict[str, float] | None:
        """Returns the step's row, or None if none is due."""
        progress = trainer.progress
        is_last = trainer.finished or trainer.stop_reason
        is_due = progress.step % trainer.config.trainer.log_every == 0 or is_last or trainer.scores
        row = self._row(trainer) if is_due else None
        if row or progress.step == self._first_step:  # The first step includes compiling, which would hide the speed.
            self._mark = (time.monotonic(), progress.images_seen)
        return row

    def _row(self, trainer: "BaseTrainer[Any]") -> dict[str, float]:
        progress, losses = trainer.progress, trainer.losses()
        return {
            "step": progress.step,
            "epoch": progress.epoch,
            "time": round(time.time(), 3),
            "lr": next(iter(trainer.learning_rates.values())),
            "images_per_second": round((progress.images_seen - self._mark[1]) / (time.monotonic() - self._mark[0]), 4),
            **{f"loss/{name}": value for name, value in losses.items()},
            # JSON has no NaN or infinity.
            **{f"stat/{name}": value for name, value in self._record.stats.items() if math.isfinite(value)},
            **{f"eval/{name}": float(value) for name, value in trainer.scores.items() if math.isfinite(value)},
        }
