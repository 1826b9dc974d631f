"""Estimates how large a run's folder will get."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.running.callbacks.samples import sheet_columns
from cyclegan_runner._internal.running.launch.disk import CheckpointUse
from cyclegan_runner.base.base_trainer import BaseTrainer


def disk_use(trainer: BaseTrainer[Any], checkpoints: CheckpointUse) -> int:
    """In bytes."""
    config = trainer.config
    copies = 2 if config.evaluation.freq else 1  # The final models, and the best.
    models = copies * sum(4 * network.count_params() for network in trainer.model.exports.values())
    sheets = math.ceil(config.trainer.num_epochs / config.trainer.predict_freq) * _sheet_bytes(trainer)
    return checkpoints.count * checkpoints.each + models + 2 * sheets  # TensorBoard has copies.


def _sheet_bytes(trainer: BaseTrainer[Any]) -> int:
    """Without compression."""
    batch = {name: np.asarray(array)[None] for name, array in trainer.data_loader.sample(0).items()}
    rows = tf.function(trainer.model.previews, autograph=False).get_concrete_function(batch).structured_outputs
    count = len(rows) + len(trainer.model.exports) * bool(rows)  # Each translation has a row of differences.
    return 3 * count * sheet_columns(trainer.config) * math.prod(trainer.config.dataset.crop)
