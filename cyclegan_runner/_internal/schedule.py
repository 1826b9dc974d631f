"""The factor on the learning rate."""

import math

from cyclegan_runner.base.progress import Progress
from cyclegan_runner.utils.schema import TrainerConfig


def lr_factor(settings: TrainerConfig, progress: Progress, global_batch: int) -> float:
    """For the step that follows `progress`."""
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
