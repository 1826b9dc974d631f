import ctypes
import hashlib
import os
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.services.cluster.launcher import find_place
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.base.base_model import BaseModel
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.schema import OptimizerConfig


def is_ordered(fault):
    """A test orders a fault by creating a file."""
    return Path(f"{fault}-{find_place().rank}").exists()


class Numbers(BaseDataLoader):
    epoch_size = 10

    def sample(self, index):
        options = self.config.dataset.data_loader.options
        if is_ordered("block"):
            read_from_a_dead_disk()
        if is_ordered("away"):
            Path("a-disk-that-is-away").read_bytes()
        if index == options.get("error_at"):
            raise LookupError(f"no sample {index}")
        time.sleep(options.get("pause", 0))
        x = self.rng(index).normal(size=4).astype(np.float32)
        return {"x": x * np.float32("nan") if index == options.get("nan_at") else x}

    def describe(self, index):
        return [f"number-{index}.txt"]


def read_from_a_dead_disk():
    os.read(os.pipe()[0], 1)


class Toy(BaseModel):
    def __init__(self, config):
        super().__init__(config)
        x = keras.Input((4,))
        network = keras.Model(x, keras.layers.Dense(config.model.options.get("width", 4))(x))
        self.add_group("toy", OptimizerConfig(**config.model.options.get("optimizer", {})))
        self.network = self.add_network("toy", network, "toy", export=True)

    def losses(self, batch, rng):
        y = self.network(batch["x"])
        if self.config.model.options.get("kink"):  # A finite loss with an infinite slope.
            return {"fit": tf.reduce_mean(tf.sqrt(y - tf.stop_gradient(y)))}, None
        return {"fit": tf.reduce_mean(tf.square(y - 1)) * self.config.model.options.get("gain", 1)}, None


class ToyTrainer(BaseTrainer):
    def step(self, batch, rng):
        self.update("toy", self.model.losses, batch, rng)


def build(config, data_loader):
    if is_ordered("set-up-error"):
        raise RuntimeError("broken during set-up")
    return Toy(config), ToyTrainer


class Faults(Callback):
    every_rank = True

    def on_step(self, trainer):
        if is_ordered("error"):
            raise RuntimeError(f"<b>boom</b> on rank {trainer.cluster.rank} with {os.environ['TELEGRAM_TOKEN']}")
        if is_ordered("clash"):  # The other ranks wait in a collective that this one never reaches.
            raise RuntimeError("broken before a collective")
        if Path("clash-1").exists():
            tf.numpy_function(time.sleep, [3600], [])
        if is_ordered("segfault"):
            ctypes.string_at(0)
        if is_ordered("gpu-memory"):
            tf.zeros([2**20, 2**20, 2**8])
        if is_ordered("hoard"):
            np.ones(2**27)
        if is_ordered("slow-step") and not trainer.stop_reason:
            time.sleep(7)
        if is_ordered("sleep"):
            time.sleep(3600)
        if is_ordered("slow-work") and trainer.progress.step == 2:
            with trainer.busy("scoring"):
                time.sleep(5)


class WeightsHash(Callback):
    every_rank = True

    def on_end(self, trainer):
        weights = [array.tobytes() for network in trainer.model.networks.values() for array in network.get_weights()]
        Path(f"weights-{trainer.cluster.rank}.txt").write_text(hashlib.sha256(b"".join(weights)).hexdigest())
