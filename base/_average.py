"""A running average of the exported networks' weights, apart from those of a frozen network inside them."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.rewrite import all_layers
from cyclegan_runner._internal.services.runs.state import weights_of
from cyclegan_runner.utils.schema import TrainerConfig


class WeightAverage:
    """The exponential (`ema`) or equal (`swa`) average that `trainer.average` asks for."""

    def __init__(self, settings: TrainerConfig, networks: dict[str, keras.Model]) -> None:
        self._least_share = 1 - settings.average_decay if settings.average == "ema" else 0
        frozen = [
            part for part in all_layers(networks.values()) if isinstance(part, keras.Model) and not part.trainable
        ]
        constant = {id(weight) for part in frozen for weight in part.weights}
        self._weights = {
            name: weight
            for name, weight in weights_of(networks).items()
            if weight.dtype == "float32" and id(weight) not in constant
        }
        self.count = keras.Variable(0, dtype="int64", trainable=False)
        self.means = {name: keras.Variable(weight.numpy(), trainable=False) for name, weight in self._weights.items()}

    def update(self, begun: tf.Tensor) -> None:
        """Adds the current weights to the average. Until averaging has `begun`, the average is a copy of the weights.

        `ema` starts as an equal average, so that the random first weights do not linger in it.
        """
        count = (self.count + 1) * tf.cast(begun, tf.int64)
        share = tf.maximum(1 / tf.cast(tf.maximum(count, 1), tf.float32), self._least_share)
        kept = 1 - share
        for name, mean in self.means.items():
            mean.assign(kept * mean + share * self._weights[name])
        self.count.assign(count)

    @contextlib.contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Puts the averaged weights in the networks during this block, if averaging has begun."""
        live = {name: weight.numpy() for name, weight in self._weights.items()} if self.count.numpy() else {}
        for name in live:
            self._weights[name].assign(self.means[name].numpy())
        try:
            yield
        finally:
            for name, value in live.items():
                self._weights[name].assign(value)
