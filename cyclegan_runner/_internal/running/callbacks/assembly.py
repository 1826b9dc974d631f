"""Lists a launch's callbacks in the order that they run. Importing this loads TensorFlow."""

from typing import Any

from cyclegan_runner._internal.results.tracking.tracker import services_of
from cyclegan_runner._internal.running.callbacks.checkpoints import Checkpoints
from cyclegan_runner._internal.running.callbacks.fitting import FitToMinutes
from cyclegan_runner._internal.running.callbacks.health import Health
from cyclegan_runner._internal.running.callbacks.lifecycle import CloseRun, OpenRun
from cyclegan_runner._internal.running.callbacks.outputs import FinalModels, Metrics
from cyclegan_runner._internal.running.callbacks.progress import Display, ProgressMessages
from cyclegan_runner._internal.running.callbacks.report import Report
from cyclegan_runner._internal.running.callbacks.samples import Samples
from cyclegan_runner._internal.running.callbacks.scores import Scores
from cyclegan_runner._internal.running.callbacks.stopping import FolderWatch, Limits
from cyclegan_runner._internal.running.callbacks.tensorboard import Profiler, TensorBoard
from cyclegan_runner._internal.running.callbacks.tracking import Tracking
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


def all_callbacks(
    trainer: BaseTrainer[Any], launch: Launch, users: dict[str, Callback], fingerprint: str
) -> list[Callback]:
    """The callbacks that run on this rank. `users` are the user's own, and `fingerprint` is the data set's."""
    config, run = launch.config, launch.run
    samples, scores = Samples(run, trainer), Scores(run, trainer, launch.dataset) if config.evaluation.freq else None
    callbacks = [
        *([FitToMinutes(launch, scores, samples)] if config.trainer.minutes and not launch.plan.checkpoint else []),
        OpenRun(launch),
        *users.values(),
        Limits(launch),
        FolderWatch(run),
        # These write the run folder, and each may read what those before it wrote.
        samples,
        *([scores] if scores else []),
        Metrics(run),
        Checkpoints(launch, users, fingerprint),
        FinalModels(run),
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
