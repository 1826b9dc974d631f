"""Starts and ends the processes that copy the run to MLflow and W&B."""

from cyclegan_runner._internal.results.tracking.tracker import Trackers
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_SECONDS, _HURRIED_SECONDS = 20, 5  # To send the last rows and the model. After a signal, a kill may be near.


class Tracking(Callback):
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._trackers: Trackers | None = None

    def on_start(self, trainer: BaseTrainer) -> None:
        plan, progress = self._launch.plan, trainer.progress
        # With the same config, repeated steps give the same values, so they are not sent again.
        is_new = any(not key.startswith(("tracking.", "notify.")) for key in plan.changes)
        again_after = (progress.step, int(progress.epochs_done)) if is_new else None
        self._trackers = Trackers(plan.config, plan.run, again_after)

    def on_end(self, trainer: BaseTrainer) -> None:
        is_hurried = str(trainer.stop_reason).startswith("SIG")
        self._end(trainer, "finished" if trainer.finished else "stopped", _HURRIED_SECONDS if is_hurried else _SECONDS)

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self._end(trainer, "failed", _HURRIED_SECONDS)

    def _end(self, trainer: BaseTrainer, state: str, seconds: float) -> None:
        if self._trackers:
            with trainer.busy("waiting for the trackers"):
                self._trackers.end(state, seconds)
