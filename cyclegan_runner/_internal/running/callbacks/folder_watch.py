"""Watches the run folder: for the file that `stop` leaves there, and for being renamed or deleted."""

import threading

from cyclegan_runner._internal.ground.log.console import shown
from cyclegan_runner._internal.ground.run_errors import FinalError
from cyclegan_runner._internal.services.runs.held_folder import HeldFolder
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_LOOK_SECONDS = 0.5


class FolderWatch(Callback):
    """It looks from a thread, since the disk may be slow, and the loop may be waiting for its data."""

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
            self._has_ended.wait(_LOOK_SECONDS)
