"""The callbacks that ask a run to stop."""

import threading

from cyclegan_runner._internal.ground.log.console import shown
from cyclegan_runner._internal.ground.run_errors import FinalError
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.services.runs.held_folder import HeldFolder
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_POLL_SECONDS = 0.5


class Limits(Callback):
    """Stops the run at `trainer.max_steps` or `trainer.max_minutes`."""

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


class FolderWatch(Callback):
    """Watches the run folder for `stop`'s file, and for a rename. It uses a thread, since the disk may be slow."""

    def __init__(self, run: HeldFolder) -> None:
        self._run = run
        self._has_ended = threading.Event()

    def on_start(self, trainer: BaseTrainer) -> None:
        threading.Thread(target=self._watch, args=(trainer,), name="folder watch", daemon=True).start()

    def on_step(self, trainer: BaseTrainer) -> None:
        if self._run.has_moved:
            raise FinalError(
                f"{self._run.first_path} is no longer this run's folder: it was renamed, deleted or taken over. "
                f"The run is now in {shown(self._run.path)}"
            )

    def on_end(self, trainer: BaseTrainer) -> None:
        self._has_ended.set()

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self._has_ended.set()

    def _watch(self, trainer: BaseTrainer) -> None:
        while not self._has_ended.is_set():
            if reason := self._run.reason_to_stop():
                trainer.request_stop(reason)
            self._has_ended.wait(_POLL_SECONDS)
