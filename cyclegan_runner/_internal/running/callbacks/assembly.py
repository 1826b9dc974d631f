"""Ties the trainer's loop to its launch, by callbacks in a fixed order. Importing this loads TensorFlow."""

from typing import Any

from cyclegan_runner._internal.results.tracking.tracker import services_of
from cyclegan_runner._internal.running.callbacks.checkpoints import Checkpoints
from cyclegan_runner._internal.running.callbacks.fitting import FitToMinutes
from cyclegan_runner._internal.running.callbacks.health import Health
from cyclegan_runner._internal.running.callbacks.outputs import FinalModels, Metrics, Report
from cyclegan_runner._internal.running.callbacks.pacing import KeepPace
from cyclegan_runner._internal.running.callbacks.progress import Display, ProgressMessages
from cyclegan_runner._internal.running.callbacks.samples import Samples
from cyclegan_runner._internal.running.callbacks.scores import Scores
from cyclegan_runner._internal.running.callbacks.stopping import FolderWatch, Limits
from cyclegan_runner._internal.running.callbacks.trackers import Profiler, TensorBoard, Tracking
from cyclegan_runner._internal.running.callbacks.verdicts import Verdicts
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.models.translator import Translator


class OpenRun(Callback):
    """Opens the run folder, and reports each step to the watchdog.

    It comes before the callbacks that write, so that they find the folder ready.
    """

    every_rank = True

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def on_start(self, trainer: BaseTrainer) -> None:
        self._launch.open(trainer)
        trainer._held_faults.report = self._launch.link.failing  # noqa: SLF001

    def on_step(self, trainer: BaseTrainer) -> None:
        self._launch.link.beat()


class CloseRun(Callback):
    """Reports the launch's end. It is the last callback, so that the closing message goes out when all is written."""

    every_rank = True

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def on_end(self, trainer: BaseTrainer) -> None:
        self._launch.finish(trainer)

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        self._launch.close(error)


def all_callbacks(
    trainer: BaseTrainer[Any], launch: Launch, users: dict[str, Callback], fingerprint: str
) -> list[Callback]:
    """Returns this rank's callbacks, in order. `users` are the user's own, and `fingerprint` is the data set's."""
    config, run = launch.config, launch.run
    samples = Samples(run, trainer, launch.dataset)
    scores = Scores(run, trainer, launch.dataset) if config.evaluation.freq else None
    is_judged = scores and isinstance(trainer.model, Translator)
    verdicts = Verdicts(run, trainer, scores, launch.dataset) if scores and is_judged else None
    callbacks = [
        *([FitToMinutes(launch, scores, verdicts, samples)] if launch.plan.is_timed else []),
        OpenRun(launch),
        *([KeepPace(launch)] if config.trainer.minutes else []),
        *users.values(),
        Limits(launch),
        FolderWatch(run),
        # These write the run folder, and each may read what those before it wrote.
        samples,
        *([scores] if scores else []),
        Metrics(run),
        Checkpoints(launch, users, fingerprint),
        FinalModels(run),
        *([verdicts] if verdicts else []),
        # These only show what has happened, in any order.
        Display(),
        ProgressMessages(launch),
        *([Health(launch, samples)] if config.notify.warnings else []),
        Report(run),
        TensorBoard(run),
        *([Profiler(run)] if config.trainer.profile else []),
        *([Tracking(launch)] if trainer.cluster.is_master and services_of(config) else []),
        CloseRun(launch),
    ]
    return [callback for callback in callbacks if callback.every_rank or trainer.cluster.is_master]
