"""Ties the trainer's loop to its launch."""

from cyclegan_runner._internal.ground.config.unused_keys import PluginReads
from cyclegan_runner._internal.ground.log.console import log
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


class WarnOfUnreadKeys(Callback):
    """Warns after the first step, since by then a plugin has read every key that it trains with."""

    def __init__(self, reads: PluginReads) -> None:
        self._reads = reads

    def on_step(self, trainer: BaseTrainer) -> None:
        if trainer.seconds_per_step is None:
            for warning in self._reads.warnings():
                log.warning("%s", warning)
