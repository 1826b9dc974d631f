"""What follows from a run's progress: the learning rate, the epochs at which work is due, and the time left."""

import math
from typing import TYPE_CHECKING, Any

from cyclegan_runner.utils.schema import Config, TrainerConfig

if TYPE_CHECKING:
    from cyclegan_runner.base.base_model import BaseModel
    from cyclegan_runner.base.base_trainer import BaseTrainer
    from cyclegan_runner.base.progress import Progress


def epoch_is_due(trainer: "BaseTrainer[Any]", every: int) -> bool:
    """Whether the last step ended an epoch whose number is a multiple of `every`, or the last epoch."""
    return trainer.progress.epoch_ended and (trainer.progress.epoch % every == 0 or trainer.finished)


def epoch_is_scored(trainer: "BaseTrainer[Any]") -> bool:
    """Whether the last step ended an epoch that is to be scored."""
    return trainer.progress.epoch_ended and scores_epoch(trainer.config, trainer.progress.epoch)


def scores_epoch(config: Config, epoch: int) -> bool:
    """Whether the `evaluation` keys ask for scores after this epoch."""
    every, is_last = config.evaluation.freq, epoch >= config.trainer.num_epochs
    return bool(every) and epoch >= config.evaluation.begin_epoch and (epoch % every == 0 or is_last)


def seconds_left(trainer: "BaseTrainer[Any]") -> int | None:
    """Estimates the seconds until the last epoch ends. Returns None until the speed is known."""
    steps = trainer.progress.steps_left(trainer.config.trainer.num_epochs, trainer.global_batch)
    return None if trainer.seconds_per_step is None else round(steps * trainer.seconds_per_step)


def base_lr(model: "BaseModel") -> float:
    """Returns the first optimizer's learning rate before the schedule. That optimizer's rate is the one logged."""
    settings, _ = next(iter(model.optimizer_groups.values()))
    return settings.lr


def lr_factor(settings: TrainerConfig, progress: "Progress", global_batch: int) -> float:
    """Returns what the learning rates are multiplied by, in the step that follows `progress`."""
    scale = {"none": 1, "linear": global_batch, "sqrt": math.sqrt(global_batch)}[settings.scale_lr]
    after_step = progress.epochs_done + global_batch / progress.epoch_size  # So that the first step is not wasted.
    warmup = min(1, after_step / settings.warmup_epochs) if settings.warmup_epochs else 1
    return scale * warmup * _decay(settings, progress.epochs_done)


def _decay(settings: TrainerConfig, epochs_done: float) -> float:
    decaying_for = epochs_done - settings.decay_start_epoch
    length = settings.num_epochs - settings.decay_start_epoch
    if not settings.use_lr_decay or decaying_for < 0 or length <= 0:
        return 1
    if settings.lr_schedule == "step":
        return float(settings.lr_step_factor ** (1 + decaying_for // settings.lr_step_epochs))
    fraction = min(1, decaying_for / length)
    return (1 + math.cos(math.pi * fraction)) / 2 if settings.lr_schedule == "cosine" else 1 - fraction
