"""Asks the trainer to stop at `max_steps`, or after `max_minutes`."""

from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


class Limits(Callback):
    every_rank = True

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def on_start(self, trainer: BaseTrainer) -> None:
        if _reached_max_steps(trainer):
            trainer.stop_reason = "max_steps"

    def on_step(self, trainer: BaseTrainer) -> None:
        max_minutes = trainer.config.trainer.max_minutes
        if _reached_max_steps(trainer):
            trainer.request_stop("max_steps")
        if max_minutes and self._launch.seconds_spent >= 60 * max_minutes:
            trainer.request_stop("max_minutes")


def _reached_max_steps(trainer: BaseTrainer) -> bool:
    limit = trainer.config.trainer.max_steps
    return limit is not None and trainer.progress.step >= limit
