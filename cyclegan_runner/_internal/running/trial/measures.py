"""Measures a trainer's speed and memory, and estimates its run folder's size."""

import math
import resource
import time
from typing import Any

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.running.callbacks.sheet import sheet_columns
from cyclegan_runner._internal.running.launch.disk import CheckpointUse
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_STEP_SECONDS, _ALL_REDUCES = 10, 10


def seconds_per_step(trainer: BaseTrainer[Any]) -> float:
    """Trains for a few seconds, with the real loader. The step must have been compiled. All ranks call it together."""
    trainer.callbacks = [clock := _Clock()]
    trainer.train()
    return clock.seconds


class _Clock(Callback):
    """Times the steps after the first, which waits for the loader to start. A run of one step is timed as it is."""

    every_rank = True

    def on_start(self, trainer: BaseTrainer) -> None:
        self._mark = time.monotonic(), 0

    def on_step(self, trainer: BaseTrainer) -> None:
        if trainer.progress.step == 1 and not trainer.finished:
            trainer.losses()  # Waits for the device.
            self._mark = time.monotonic(), 1
        elif time.monotonic() - self._mark[0] > _STEP_SECONDS:
            trainer.request_stop("check")

    def on_end(self, trainer: BaseTrainer) -> None:
        trainer.losses()
        self.seconds = (time.monotonic() - self._mark[0]) / (trainer.progress.step - self._mark[1])


def time_all_reduces(trainer: BaseTrainer[Any]) -> tuple[int, float]:
    """The bytes and the seconds of averaging each optimizer's gradients once. All ranks call it together."""
    cluster = trainer.cluster
    sizes = [
        sum(math.prod(weight.shape) for network in networks for weight in network.trainable_weights)
        for _, networks in trainer.model.optimizer_groups.values()
    ]
    buffers = [cluster.local_variables(np.ones(size, np.float32)) for size in sizes]

    def on_replica() -> tf.Tensor:
        return tf.add_n([cluster.average([copies[cluster.local_replica()].read_value()])[0][0] for copies in buffers])

    average = tf.function(lambda: cluster.run(on_replica), autograph=False)
    average().numpy()
    began = time.monotonic()
    for _ in range(_ALL_REDUCES):
        average().numpy()
    return 4 * sum(sizes), (time.monotonic() - began) / _ALL_REDUCES


def peak_memory() -> tuple[int, int]:
    """In bytes, so far: of this process's fullest GPU (0 with none), and of its host memory."""
    peaks = [tf.config.experimental.get_memory_info(gpu.name)["peak"] for gpu in tf.config.list_logical_devices("GPU")]
    return max(peaks, default=0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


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
    count = len(rows) + len(trainer.model.exports) if rows else 0  # Each translation has a row of differences.
    return 3 * count * sheet_columns(trainer.config) * math.prod(trainer.config.dataset.crop)
