"""Unpaired translation that learns only from true pictures, and so has no reason to invent anything.

An imitator learns to make B look like A, by means that cannot change what a picture shows. That gives pairs which are
exactly in line. The generator learns the way back from them by plain regression, and never meets the discriminator.
"""

from dataclasses import replace

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._fields import blurred
from cyclegan_runner.models._imitator import Imitator, local_discriminator, mixed, mixture, moments
from cyclegan_runner.models._variations import jittered, spots
from cyclegan_runner.models.plain_unet import start_at
from cyclegan_runner.models.translator import Parts, Translator
from cyclegan_runner.utils.schema import Config, OptimizerConfig

__all__ = ["Faithful"]

_IMITATOR, _DISCRIMINATOR = (OptimizerConfig(lr=lr, beta1=0, beta2=0.99) for lr in (0.0005, 0.004))
_FAR_WEIGHT = 0.3  # The discriminator's wider view sees shading, but also what the pictures happen to show.
_VALUE_GAIN, _DETAIL_GAIN = 5, 10  # Its spectral norm makes the discriminator blind to small differences.
_SPOT_WEIGHT = 3  # A planted spot's pixels count so much more, since they are few.
_INTO, _OUT_OF = "standard_input", "target_units"


class Faithful(Translator):
    """One generator from A to B, for unpaired measurements. It keeps geometry, and adds no structure.

    `FaithfulTrainer` trains it. See `Translator` for the arguments and the batch.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        inverts, channels_a = config.model.generator.inverts, config.dataset.channels_of("a")
        super().__init__(config, replace(parts, generator=lambda *both: _correcting(parts.generator(*both), inverts)))
        self.add_group("imitator", _IMITATOR)
        self.add_group("discriminator", _DISCRIMINATOR)
        self.a2b = self.add_generator("a2b")
        self.imitator = Imitator(
            channels_a, config.dataset.channels_of("b"), inverts, config.model.generator.keeps_levels
        )
        self.add_network("imitator", self.imitator, "imitator")
        self.discriminator = self.add_network("judge", local_discriminator(channels_a), "discriminator")

    def start_from(self, a: np.ndarray, b: np.ndarray) -> None:
        """Starts both networks as the simple method that matches each channel's mean and deviation, or keeps them."""
        like_a = self._in_units_of_a(b) if self.config.model.generator.keeps_levels else a
        self.imitator.measure(a, b, like_a)
        (mean_a, deviation_a), (mean_b, deviation_b), network = moments(like_a), moments(b), self.networks["a2b"]
        network.get_layer(_INTO).set_weights([mean_a, deviation_a**2])
        network.get_layer(_OUT_OF).set_weights([-mean_b / deviation_b, deviation_b**-2])
        start_at(network, np.zeros(1), exactly=True)

    def imitator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Batch]:
        """Returns the losses `adversarial` and `shading`, and the `imitation` of `b` and its `shading`."""
        imitation, shading = self.imitator.imitation(batch["b"], rng)
        losses = {"adversarial": self._disbelief(imitation, 1), "shading": ops.mean(ops.square(shading))}
        return losses, {"imitation": imitation, "shading": shading}

    def discriminator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the discriminator's loss, on a batch that also has the `imitation`."""
        real = self.imitator.a.standard(batch["a"])
        return {"discriminator": self._disbelief(real, 1) + self._disbelief(batch["imitation"], -1)}, None

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the `l1` loss of the way back from the batch's `imitation` to `b`, in B's standard deviations.

        Both get the same random spots first. So the generator learns to keep what B never shows, such as a lesion.
        """
        of_a, of_b = self.imitator.a, self.imitator.b
        planted = spots(batch["b"].shape, rng)
        # The shading may be real, or only make up for what B happens to show. The generator is ready for either.
        doubt = ops.clip(rng.uniform((1,) * (len(planted.shape) - 1), -0.5, 2), 0, 1)
        given = batch["imitation"] - doubt * batch["shading"] + mixed(planted, self.imitator.start)
        given = given if self.config.model.generator.keeps_levels else jittered(given, rng)
        error = (self.a2b(given * of_a.deviation + of_a.mean) - batch["b"]) / of_b.deviation - planted
        fake_b = self.a2b(batch["a"])  # It is computed only if the user's masks or losses need it.
        losses = {"l1": ops.mean(ops.abs(error) * (1 + _SPOT_WEIGHT * ops.tanh(10 * ops.abs(planted))))}
        return losses | self.keep_losses(batch, a=fake_b) | self.extra_losses((batch["a"], fake_b), batch=batch), None

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """Returns an image of A and its translation, and an image of B and its imitation."""
        imitation, _ = self.imitator.imitation(batch["b"], Rng(np.zeros((batch["b"].shape[0], 2), np.int32)))
        imitation = imitation * self.imitator.a.deviation + self.imitator.a.mean
        return {"A": batch["a"], "A to B": self.a2b(batch["a"]), "B": batch["b"], "imitated A": imitation}

    def _in_units_of_a(self, b: np.ndarray) -> np.ndarray:
        """Returns B's true values as the network would get them from a file of A, whose range may be another."""
        ranges = [self.config.dataset.range_of(domain) for domain in "ab"]
        if not all(ranges):
            return b
        (low_a, high_a), (low_b, high_b) = (np.array(each, "float32").T for each in ranges)
        return np.asarray((2 * (low_b - low_a) + (b + 1) * (high_b - low_b)) / (high_a - low_a) - 1)

    def _disbelief(self, images: Tensor, sign: int) -> Tensor:
        """Returns the discriminator's cross-entropy, if the images are called real (`sign` 1) or imitated (−1)."""
        plane = images[:, images.shape[1] // 2] if len(images.shape) == 5 else images
        white = mixed(plane, self.imitator.a.whitening)
        near, far = self.discriminator(
            ops.concatenate([_VALUE_GAIN * white, _DETAIL_GAIN * (white - blurred(white))], axis=-1)
        )
        return ops.mean(ops.softplus(-sign * near)) + _FAR_WEIGHT * ops.mean(ops.softplus(-sign * far))


def _correcting(network: keras.Model, inverts: bool) -> keras.Model:
    """Wraps a network so that it corrects its input, in standard scores. `start_from` sets the scales."""
    image, (inputs, outputs) = keras.Input(network.input_shape[1:]), (network.input_shape[-1], network.output_shape[-1])
    standard = start = _fixed_scale(_INTO)(image)
    if inverts or inputs != outputs:
        mix = layers.Dense(outputs, use_bias=False, trainable=False)
        start = mix(standard)
        mix.set_weights([mixture(inputs, outputs) * (-1 if inverts else 1)])
    return keras.Model(image, _fixed_scale(_OUT_OF)(layers.Add()([start, network(standard)])), name="faithful")


def _fixed_scale(name: str) -> keras.Layer:
    return layers.BatchNormalization(epsilon=1e-12, center=False, scale=False, trainable=False, name=name)
