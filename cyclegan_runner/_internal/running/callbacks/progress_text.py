"""A run's progress in words, for the log, the bars and the messages."""

from collections.abc import Mapping

from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.services.step.schedule import seconds_left
from cyclegan_runner.base.base_trainer import BaseTrainer


def position(trainer: BaseTrainer) -> str:
    return f"epoch {trainer.progress.epoch}/{trainer.config.trainer.num_epochs}, step {trainer.progress.step}"


def figures(trainer: BaseTrainer) -> str:
    """The losses, and the speed once it is known."""
    parts = [f"{name} {value:.3f}" for name, value in trainer.recent_losses().items()]
    if seconds := trainer.seconds_per_step:
        parts += [f"{trainer.global_batch / seconds:.3g} images/s", f"{duration(seconds_left(trainer) or 0)} left"]
    return ", ".join(parts)


def scores(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items() if "baseline" not in name)
