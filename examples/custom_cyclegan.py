"""CycleGAN with a generator, a loss, a score and a callback of your own.

python main.py --config examples/custom_cyclegan.yml
"""

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback, State
from cyclegan_runner.utils.schema import GeneratorConfig


def dilated(settings: GeneratorConfig, in_channels: int, out_channels: int) -> keras.Model:
    """Sees far without ever shrinking the image."""
    x = image = keras.Input((None, None, in_channels))
    for rate in settings.options["rates"]:
        x = layers.Conv2D(settings.filters, 3, padding="same", dilation_rate=rate)(x)
        x = layers.ReLU()(layers.GroupNormalization(groups=-1)(x))
    return keras.Model(image, layers.Conv2D(out_channels, 1, activation="tanh")(layers.Concatenate()([x, image])))


def colour_loss(source: Tensor, translated: Tensor, block: int) -> Tensor:
    """Keeps each block's average colour."""
    return ops.mean(ops.abs(ops.average_pool(source - translated, block)))


def colour_shift(source: np.ndarray, translated: np.ndarray) -> float:
    """A score of one held-out image."""
    return float(np.abs(source.mean(axis=(0, 1)) - translated.mean(axis=(0, 1))).mean())


class StopOnPlateau(Callback):
    """Stops the run when a score has not fallen for `patience` evaluations."""

    def __init__(self, score: str, patience: int) -> None:
        self.score, self.patience = score, patience
        self.history: list[float] = []

    def on_scores(self, trainer: BaseTrainer) -> None:
        self.history.append(trainer.scores[self.score])
        if len(self.history) - 1 - np.argmin(self.history) >= self.patience:
            trainer.request_stop(f"{self.score} has stopped falling")

    def state(self) -> State:
        return {"history": np.array(self.history)}

    def load_state(self, state: State) -> None:
        self.history = state["history"].tolist()
