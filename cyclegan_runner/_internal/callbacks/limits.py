"""Asks the trainer to stop: at `max_steps`, after `max_minutes`, or when the `stop` command has left its file."""

import contextlib
import time

from cyclegan_runner._internal.launch.launch import Launch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_LOOK_FOR_STOP_SECONDS = 0.5  # The folder may be on a slow network disk.


class Limits(Callback):
    every_rank = True

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._last_look = time.monotonic()

    def on_start(self, trainer: BaseTrainer) -> None:
        if _reached_max_steps(trainer):
            trainer.stop_reason = "max_steps"

    def on_step(self, trainer: BaseTrainer) -> None:
        max_minutes, now = trainer.config.trainer.max_minutes, time.monotonic()
        if _reached_max_steps(trainer):
            trainer.request_stop("max_steps")
        if max_minutes and now - self._launch.link.began >= 60 * max_minutes:
            trainer.request_stop("max_minutes")
        if trainer.cluster.is_master and now - self._last_look > _LOOK_FOR_STOP_SECONDS:
            self._last_look = now
            with contextlib.suppress(OSError):
                trainer.request_stop(self._launch.plan.run.stop_request.read_text().strip())


def _reached_max_steps(trainer: BaseTrainer) -> bool:
    limit = trainer.config.trainer.max_steps
    return limit is not None and trainer.progress.step >= limit
