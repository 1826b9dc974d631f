"""Ties the trainer's loop to its launch."""

from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


class OpenRun(Callback):
    """It comes before the callbacks that write, so that they find the run folder ready."""

    every_rank = True

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def on_start(self, trainer: BaseTrainer) -> None:
        self._launch.open(trainer)
        trainer._held_faults.report = self._launch.link.failing  # noqa: SLF001

    def on_step(self, trainer: BaseTrainer) -> None:
        self._launch.link.beat()


class CloseRun(Callback):
    """The last callback, so that the closing message goes out when all is written."""

    every_rank = True

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def on_end(self, trainer: BaseTrainer) -> None:
        self._launch.finish(trainer)

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self._launch.close(error)
