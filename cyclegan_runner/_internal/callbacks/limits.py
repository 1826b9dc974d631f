"""Whatever a clock, a signal or a file triggers is voted on, so that all ranks act at the same step."""

import contextlib
import time

from cyclegan_runner._internal.activity import CALLBACKS, WAITING
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner._internal.watchdog.link import Link
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_LOOK_FOR_STOP_SECONDS = 0.5  # The folder may be on a slow network disk.


class Votes(Callback):
    every_rank = True

    def __init__(self, run: RunFolder) -> None:
        self.save_is_due = False
        self.last_save = self._last_look = time.monotonic()
        self._run = run

    def on_start(self, trainer: BaseTrainer) -> None:
        self.last_save = time.monotonic()
        if self._reached_max_steps(trainer):
            trainer.stop_reason = "max_steps"

    def on_step(self, trainer: BaseTrainer) -> None:
        settings, now = trainer.config.trainer, time.monotonic()
        assert Link.current is not None
        Link.current.beat()
        if self._reached_max_steps(trainer):
            trainer.request_stop("max_steps")
        if settings.max_minutes and now - Link.current.began >= 60 * settings.max_minutes:
            trainer.request_stop("max_minutes")
        if trainer.cluster.is_master and now - self._last_look > _LOOK_FOR_STOP_SECONDS:
            self._last_look = now
            with contextlib.suppress(OSError):
                trainer.request_stop(self._run.stop_request.read_text().strip())

        trainer._activity = WAITING
        save_is_old = now - self.last_save >= 60 * settings.save_checkpoint_minutes
        stop, save = trainer.cluster.maximum([int(bool(trainer._stop_wish)), int(save_is_old)])
        self.save_is_due = bool(save)
        if stop:
            trainer.stop_reason = next(filter(None, trainer.cluster.gather(trainer._stop_wish)))
        trainer._activity = CALLBACKS

    @staticmethod
    def _reached_max_steps(trainer: BaseTrainer) -> bool:
        limit = trainer.config.trainer.max_steps
        return limit is not None and trainer.progress.step >= limit
