"""Sizes a run of `extends: auto` for the devices that will train it, and for its time."""

import math

from cyclegan_runner._internal.ground.methods.recipe import CPU, GPU, QUICK_CPU, SMALL_GPU, Budget
from cyclegan_runner._internal.services.cluster.connect import training_gpus
from cyclegan_runner._internal.services.cluster.devices import cpu_has_bfloat16
from cyclegan_runner._internal.training.survey.choices import Choices

_SHORT_MINUTES, _SMALL_GIGABYTES = 20, 8
_BFLOAT16_GENERATION = 8  # The A100's compute capability.


def choose_budget(choices: Choices, cpu: bool) -> Budget:
    """Chooses the precision, and returns how large a run the time and the weakest device allow."""
    gpus = training_gpus(choices.config, cpu)
    is_short = (choices.config.trainer.minutes or math.inf) < _SHORT_MINUTES
    if not gpus:
        # The other recipes' layers are too narrow to gain from it on a CPU.
        if choices.config.model.generator.model == "pretrained" and cpu_has_bfloat16():
            choices.choose("The processor has fast 16-bit arithmetic", {"trainer.precision": "mixed_bfloat16"})
        return QUICK_CPU if is_short else CPU
    if all(gpu.generation >= _BFLOAT16_GENERATION for gpu in gpus):
        choices.choose("The GPU has fast 16-bit arithmetic", {"trainer.precision": "mixed_bfloat16"})
    return SMALL_GPU if is_short or any(gpu.gigabytes < _SMALL_GIGABYTES for gpu in gpus) else GPU
