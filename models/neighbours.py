"""Unpaired translation between two kinds of picture whose contrast differs, such as visible light and heat.

Each place in an input takes the median value of the places in B that look most alike to a frozen pretrained network.
The generator learns those values by plain regression. It finds each region's level, and no detail.
"""

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._feature_generators import DECODER
from cyclegan_runner.models._fields import smooth_field
from cyclegan_runner.models.translator import Parts, Translator, l1
from cyclegan_runner.utils.schema import Config

__all__ = ["Neighbours"]

_CELL = 8  # A place's side in pixels, which is the second stage's stride.
_PLACES, _NEIGHBOURS = 16384, 32
_FEATURES, _KEY_WIDTH = 128 + 256, 127  # The second and third stages' channels, and how many mixtures of them are kept.
_HEIGHT_WEIGHT = 0.5  # Among places that look alike, those at the same height in the picture come first.
_MIXTURES = np.linalg.qr(np.random.default_rng(0).standard_normal((_FEATURES, _KEY_WIDTH)))[0].astype(np.float32)


class Neighbours(Translator):
    """One generator from A to B, which learns from each place's nearest neighbours in B.

    `RegressionTrainer` trains it. See `Translator` for the arguments and the batch.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        del self.optimizer_groups["discriminator"]
        self.a2b = self.add_generator("a2b")
        self._features = self._frozen_features()
        decoders = [layer for layer in self.networks["a2b"].layers if layer.name == DECODER]
        self._decode = self.runnable(decoders[0]) if decoders else None
        self._places = self.networks["places"] = _Places(config.dataset.channels_of("b"))

    def start_from(self, a: np.ndarray, b: np.ndarray) -> None:
        """Measures both domains' features, and keeps some of B's places."""
        places, rng = self._places, np.random.default_rng(0)
        of_a, of_b = (np.concatenate([self._described(image[None]) for image in each]) for each in (a, b))
        for scale, found in ((places.scale_a, of_a), (places.scale_b, of_b)):
            deviation = found.std(axis=(0, 1, 2))
            scale.assign(np.stack([found.mean(axis=(0, 1, 2)), deviation + 0.05 * deviation.mean() + 1e-9]))
        keys, values = _keys(of_b, places.scale_b), np.reshape(ops.average_pool(b, _CELL), (-1, b.shape[-1]))
        chosen = np.resize(rng.permutation(len(values)), _PLACES)
        places.keys.assign(np.asarray(keys)[chosen])
        places.values.assign(values[chosen])

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the `l1` distance to the neighbours' values, and no outputs."""
        a = batch["a"]
        fake_b = self._decode([a, *self._features(a)]) if self._decode else self.a2b(a)
        losses = {"l1": l1(fake_b, self._likely_b(a))}
        return losses | self.keep_losses(batch, a=fake_b) | self.extra_losses((a, fake_b), batch=batch), None

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """Returns an image of A, its translation, and an image of B."""
        return {"A": batch["a"], "A to B": self.a2b(batch["a"]), "B": batch["b"]}

    def _described(self, images: Tensor) -> Tensor:
        *_, second, third = self._features(images)
        return ops.concatenate([second, smooth_field(third, second.shape)], axis=-1)

    def _likely_b(self, a: Tensor) -> Tensor:
        described, known = self._described(a), self._places.keys
        # The nearest has the largest q·k − ‖k‖² / 2. One more column puts the second term into the same product.
        wanted = ops.pad(_keys(described, self._places.scale_a), [(0, 0), (0, 1)], constant_values=-0.5)
        parts = ops.split(ops.append(known, ops.sum(known * known, axis=1, keepdims=True), axis=1), _NEIGHBOURS)
        # The places are in random order, so the nearest of each part does as well as a sort. Parts run side by side.
        # Keras's own argmax makes three more passes.
        nearest = ops.stack([tf.argmax(tf.matmul(wanted, part, transpose_b=True), axis=1) for part in parts], axis=1)
        found = ops.take(self._places.values, nearest + np.arange(0, _PLACES, _PLACES // _NEIGHBOURS), axis=0)
        median = ops.top_k(ops.transpose(found, (0, 2, 1)), _NEIGHBOURS // 2)[0][..., -1]
        return ops.stop_gradient(smooth_field(ops.reshape(median, (*described.shape[:3], -1)), a.shape))


class _Places(keras.Model):
    """Holds B's places, and each domain's mean and deviation of the features, so that checkpoints keep them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale_a, self.scale_b = (self.add_weight((2, _FEATURES), "ones", trainable=False) for _ in "ab")
        self.keys = self.add_weight((_PLACES, _KEY_WIDTH + 1), "zeros", trainable=False)
        self.values = self.add_weight((_PLACES, channels), "zeros", trainable=False)
        self.built = True


def _keys(described: Tensor, scale: Tensor) -> Tensor:
    """Returns a row for each place. Each domain has a `scale` of its own, which removes what all its pictures share."""
    look = ops.normalize(ops.reshape((described - scale[0]) / scale[1], (-1, _FEATURES)) @ _MIXTURES)
    heights = np.broadcast_to(np.linspace(-1, 1, described.shape[1], dtype="float32")[:, None], described.shape[:3])
    return ops.concatenate([look, _HEIGHT_WEIGHT * heights.reshape(-1, 1)], axis=1)
