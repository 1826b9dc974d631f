"""Generators whose results can be worked out by hand: half the image, plus a colour from the second input."""

import keras
from keras import layers, ops

import cyclegan_runner as cr
from cyclegan_runner.models.pix2pix import Pix2Pix


def _tinting(second, colour, channels):
    image = keras.Input((None, None, channels))
    halved = layers.DepthwiseConv2D(1, depthwise_initializer=keras.initializers.Constant(0.5))(image)
    tint = layers.Rescaling(0.1)(layers.Reshape((1, 1, channels))(colour))
    return keras.Model([image, second], layers.Add()([halved, tint]))


def noisy(settings, in_channels, out_channels):
    return _tinting(code := keras.Input((in_channels,)), code, in_channels)


def of_domains(settings, in_channels, out_channels):
    return _tinting(domain := keras.Input((3,), name="domain"), domain, 3)


def like_a_reference(settings, in_channels, out_channels):
    reference = keras.Input((None, None, 3), name="reference")
    return _tinting(reference, layers.GlobalAveragePooling2D()(reference), 3)


def with_a_noise_map(settings, in_channels, out_channels):
    inputs = [keras.Input((None, None, 3)) for _ in range(2)]
    return keras.Model(inputs, layers.Conv2D(3, 1)(layers.Add()(inputs)))


class Guided(Pix2Pix):
    """Gives its generator the true image as the reference, or a random domain."""

    def _fake(self, batch, rng):
        is_reference = "reference" in self.config.model.generator.model
        return self.a2b(batch["a"], batch["b"] if is_reference else ops.one_hot(rng.integers(3), 3))

    def generator_losses(self, batch, rng):
        return {"l1": ops.mean(ops.abs(self._fake(batch, rng) - batch["b"]))}, None

    def discriminator_losses(self, batch, rng):
        real, fake = (ops.concatenate([batch["a"], each], -1) for each in (batch["b"], self._fake(batch, rng)))
        return {"discriminator": self.judging_loss(self.discriminator, real, fake, rng)}, None


GUIDED = cr.Method(Guided)
