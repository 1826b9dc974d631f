"""What the image-to-image methods share: the adversarial losses, and the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import ops

from cyclegan_runner._internal.ground.methods.networks import GENERATORS
from cyclegan_runner._internal.services.step.update import note_stat, run_together
from cyclegan_runner.base.base_model import BaseModel, Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._augment import diffaugment
from cyclegan_runner.models._frozen import Features
from cyclegan_runner.models._projected_networks import HEADS, ProjectedDiscriminator
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

__all__ = ["Parts", "Translator", "l1", "paired_l1"]

Net = Callable[[Tensor], Tensor]
REAL, FAKE = 1.0, 0.0


@dataclass(frozen=True)
class Parts:
    """The networks and losses that the config names, from which a method builds itself."""

    generator: Callable[[int, int], keras.Model]
    """(input channels, output channels) → a new network."""
    discriminator: Callable[[int], keras.Model]
    losses: dict[str, Callable[[Tensor, Tensor], Tensor]] = field(default_factory=dict)
    """Each is (input, translation) → loss."""


def l1(x: Tensor, y: Tensor) -> Tensor:
    """The mean absolute difference."""
    return ops.mean(ops.abs(x - y))


def paired_l1(fake_b: Tensor, batch: Batch) -> Tensor:
    """The mean absolute difference to the batch's `b`. It is 0 outside the batch's `mask_loss`, if there is one."""
    error = ops.abs(fake_b - batch["b"])
    return ops.mean(error * batch["mask_loss"] if "mask_loss" in batch else error)


class Translator(BaseModel):
    """The base of image-to-image methods. It has the adversarial losses, and brings the image scores.

    Its generators are named `a2b` and `b2a`, and its optimizer groups `generator` and `discriminator`.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config)
        self.generators: dict[str, Net] = {}
        self._parts = parts
        self._frozen: Features | None = None
        self.add_group("generator", config.model.generator)
        self.add_group("discriminator", config.model.discriminator)

    def add_generator(self, direction: str) -> Net:
        """Builds and registers the config's generator for `a2b` or `b2a`, and returns the function to call."""
        source, target = (self.config.dataset.channels_of(domain) for domain in direction.split("2"))
        network = self._parts.generator(source, target)
        crop = self.config.dataset.patch
        if (found := _output_shape(network, (*crop, source))) != (*crop, target):
            settings = self.config.model.generator
            multiple = row.multiple(settings) if (row := GENERATORS.get(settings.model)) else "its total stride"
            raise UsageError(
                f"the generator turns {(*crop, source)} into {found or 'an error'}, but should give {(*crop, target)}. "
                f"For {settings.model}, dataset.image_size must be a multiple of {multiple}, and at least 8."
            )
        self.generators[direction] = self.add_network(direction, network, "generator", export=True)
        return self.generators[direction]

    def add_discriminator(self, name: str, channels: int) -> Net:
        """Builds and registers the config's discriminator, and returns the function to call."""
        network = self._parts.discriminator(channels)
        if network.name == HEADS:
            of_a, of_b = map(self.config.dataset.channels_of, "ab")
            run = self.add_network(name, network, "discriminator")
            return ProjectedDiscriminator(
                network, run, self._frozen_features(), shown=of_b if channels == of_a + of_b else channels
            )
        if _output_shape(network, (*self.config.dataset.patch, channels)) is None:
            raise UsageError(
                f"dataset.image_size {self.config.dataset.image_size} is too small for the discriminator. "
                "Raise it, or lower model.discriminator.layers."
            )
        return self.add_network(name, network, "discriminator")

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Any]:
        """The losses that the generators minimise, and any tensors that the trainer needs afterwards."""
        raise NotImplementedError

    def discriminator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Any]:
        """The losses that the discriminators minimise, and any tensors that the trainer needs afterwards."""
        raise NotImplementedError

    def fooling_loss(self, judge: Net, fake: Tensor, rng: Rng) -> Tensor:
        """The generator's adversarial loss: low when the discriminator `judge` takes `fake` for real."""
        if self.config.model.gan_loss == "hinge":
            return -self._mean_score(judge, fake, rng)
        [heads] = self._scores(judge, [fake], rng)
        return _mean_of([self._distance(scores, REAL) for scores in heads])

    def judging_loss(self, judge: Net, real: Tensor, fake: Tensor, rng: Rng) -> Tensor:
        """The discriminator's loss, halved so that it learns more slowly than the generator."""
        pairs = zip(*self._scores(judge, [real, fake], rng), strict=True)
        heads = [self._judge_one_head(on_real, on_fake, rng) for on_real, on_fake in pairs]
        real_loss, fake_loss, accuracy = map(_mean_of, zip(*heads, strict=True))
        for name in (name for name, network in self.networks.items() if network is getattr(judge, "model", None)):
            note_stat(f"{name}/loss", ops.stack([real_loss, fake_loss]))
            note_stat(f"{name}/accuracy", accuracy)
        return (real_loss + fake_loss) / 2

    def extra_losses(self, *translations: tuple[Tensor, Tensor]) -> Losses:
        """`model.losses`, weighted, and summed over the (input, translation) pairs."""
        return {
            name: self.config.model.losses[name].weight * sum(ops.mean(loss(*pair)) for pair in translations)
            for name, loss in self._parts.losses.items()
        }

    def keep_losses(self, batch: Batch, **fakes: Tensor) -> Losses:
        """The weighted mean change inside the batch's masks. `fakes` are the translations, by their inputs' names."""
        weight = self.config.model.generator.keep_weight
        if not weight:
            return {}
        masks = {name: batch[f"mask_{name}"] for name in fakes if f"mask_{name}" in batch}
        if not masks:
            keys = " or ".join(f"dataset.masks_{name}" for name in fakes)
            raise UsageError(f"model.generator.keep_weight needs masks, and the samples have none. Set {keys}.")
        return {"keep": weight * sum(_masked_l1(fakes[name], batch[name], mask) for name, mask in masks.items())}

    def _frozen_features(self) -> Features:
        self._frozen = self._frozen or Features(self)
        return self._frozen

    def _judge_one_head(self, on_real: Tensor, on_fake: Tensor, rng: Rng) -> tuple[Tensor, Tensor, Tensor]:
        """One head's loss on the real images, its loss on the fakes, and its accuracy."""
        real_target, fake_target = REAL, FAKE
        if self.config.trainer.label_smoothing and self.config.model.gan_loss != "hinge":
            real_target, fake_target = rng.uniform(on_real.shape[1:], 0.8, 1), rng.uniform(on_fake.shape[1:], 0, 0.2)
        real_loss, real_right = self._loss_and_hits(on_real, real_target, are_real=True)
        fake_loss, fake_right = self._loss_and_hits(on_fake, fake_target, are_real=False)
        return real_loss, fake_loss, ops.stack([_share(real_right), _share(fake_right)])

    def _loss_and_hits(self, scores: Tensor, target: Tensor, are_real: bool) -> tuple[Tensor, Tensor]:
        """The discriminator's loss on one kind of image, and which of its verdicts are right.

        The verdicts reuse the loss's own terms: a second use of `scores` would change how TensorFlow rounds the loss.
        """
        if self.config.model.gan_loss == "hinge":
            shortfall = 1 - scores if are_real else 1 + scores
            return ops.mean(ops.relu(shortfall)), shortfall < 1
        if self.config.model.gan_loss == "lsgan":
            miss = scores - target
            return ops.mean(ops.square(miss)), ops.equal(miss > (REAL + FAKE) / 2 - target, are_real)
        return self._distance(scores, target), ops.equal(scores > 0, are_real)

    def _mean_score(self, judge: Net, images: Tensor, rng: Rng) -> Tensor:
        [heads] = self._scores(judge, [images], rng)
        return _mean_of([ops.mean(scores) for scores in heads])

    def _scores(self, judge: Net, batches: list[Tensor], rng: Rng) -> list[list[Tensor]]:
        """For each batch, the scores of each of the discriminator's heads. Most have one."""
        augmented = [diffaugment(images, self.config.model.diffaugment, rng) for images in batches]
        run_together(judge, *augmented)
        return [keras.tree.flatten(judge(images)) for images in augmented]

    def _distance(self, scores: Tensor, target: Tensor) -> Tensor:
        if self.config.model.gan_loss == "lsgan":
            return ops.mean(ops.square(scores - target))
        return ops.mean(ops.softplus(scores) - target * scores)  # Cross-entropy, from logits.


def _masked_l1(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    """Each image's mean is over its own marked area, so that a small structure counts as much as a large one."""
    image = tuple(range(1, len(x.shape)))
    change = ops.sum(mask * ops.mean(ops.abs(x - y), axis=-1, keepdims=True), axis=image)
    return ops.mean(change / ops.maximum(ops.sum(mask, axis=image), 1))


def _mean_of(losses: Sequence[Tensor]) -> Tensor:
    return losses[0] if len(losses) == 1 else sum(losses) / len(losses)


def _share(flags: Tensor) -> Tensor:
    return ops.mean(ops.cast(flags, "float32"))


def _output_shape(network: keras.Model, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        found = tuple(network(keras.KerasTensor((1, *shape))).shape[1:])
    except ValueError:
        return None
    return None if 0 in found else found
