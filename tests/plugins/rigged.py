"""Runs that are made to go wrong."""

import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from toy import Numbers, Toy, ToyTrainer

from cyclegan_runner.base.callback import Callback


class HeldOutNumbers(Numbers):
    def held_out(self, split):
        """With `options.held_out` it has that split alone, and validation numbers are far harder than test numbers."""
        only = self.config.dataset.data_loader.options.get("held_out")
        return {"x": list(np.eye(4, dtype=np.float32) * (99 if only == "val" else 1))} if only in (None, split) else {}


class ScoredToy(Toy):
    def validate(self, batch):
        error = tf.reduce_mean(tf.square(self.network(batch["x"]) - 1), axis=1)
        return {"error": error, "closeness": -error}

    def losses(self, batch, rng):
        self.log_stat("first_input", batch["x"][:, 0])
        self.log_stat("undefined", np.nan)
        tf.cond(batch["x"][0, 0] > 0, lambda: self.log_stat("in_a_branch", batch["x"] + 1), lambda: None)
        return super().losses(batch, rng)


def scored_toy(config, data_loader):
    return ScoredToy(config), ToyTrainer


def scaling(settings, in_channels, out_channels):
    """A generator that multiplies its input by `options.by`."""
    image, kernel = keras.Input((None, None, in_channels)), settings.options["by"] * np.eye(in_channels)[None, None]
    layer = keras.layers.Conv2D(out_channels, 1, kernel_initializer=lambda *_, **__: kernel.astype(np.float32))
    return keras.Model(image, layer(image))


class Paced(Callback):
    """Keeps a run slow enough to be killed many times."""

    def on_step(self, trainer):
        time.sleep(0 if Path("full-speed").exists() else 0.15)


def stamping(settings, in_channels, out_channels):
    """A generator that adds stripes to its input, as strongly as `StampsLater` has set."""
    image = keras.Input((None, None, in_channels))
    stripes = keras.ops.sin(keras.ops.cumsum(image * 0 + 1, axis=2))
    strength = keras.layers.DepthwiseConv2D(1, use_bias=False, depthwise_initializer="zeros", name="strength")
    return keras.Model(image, image + strength(stripes))


class StampsLater(Callback):
    def on_step(self, trainer):
        for network in trainer.model.exports.values():
            network.get_layer("strength").kernel.assign(np.full((1, 1, 3, 1), 0.4 * (trainer.progress.epoch > 1)))
