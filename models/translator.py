"""What the image-to-image methods share: building their networks, the adversarial losses, and the user's own."""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import ops

from cyclegan_runner._internal.ground.methods.networks import GENERATORS
from cyclegan_runner._internal.services.step.update import note_stat, remember, run_together
from cyclegan_runner._internal.training.closing import closed_at_first
from cyclegan_runner._internal.training.second_input import SecondInput, opened
from cyclegan_runner.base.base_model import BaseModel, Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._augment import diffaugment, jittered_alike
from cyclegan_runner.models._feature_discriminators import HEADS, ProjectedDiscriminator
from cyclegan_runner.models._feature_generators import CLIPPED_DECODING
from cyclegan_runner.models._frozen import Features, with_shared_features
from cyclegan_runner.models._generator import Generator, another_variant, before_the_clip, sameness
from cyclegan_runner.models._labeller import Labeller, labels_in
from cyclegan_runner.models._layers import range_loss
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

__all__ = ["Parts", "Translator", "l1", "paired_l1"]

Net = Callable[..., Tensor]
REAL, FAKE = 1.0, 0.0


@dataclass(frozen=True)
class Parts:
    """The networks and losses that the config names, from which a method builds itself.

    The runner makes it, and passes it to the method's constructor. Most methods only hand it on to `Translator`, whose
    `add_generator`, `add_discriminator` and `extra_losses` use it. To alter a network, hand on a changed copy.

    Example:
        # The generator's output gets a further layer.
        def generator(in_channels, out_channels):
            network = parts.generator(in_channels, out_channels)
            return keras.Model(network.input, layers.Rescaling(0.9)(network.output))

        super().__init__(config, dataclasses.replace(parts, generator=generator))
    """

    generator: Callable[[int, int], keras.Model]
    """Takes the input's and the output's channels, and builds a new `model.generator.model`."""
    discriminator: Callable[[int], keras.Model]
    """Takes the input's channels, and builds a new `model.discriminator.model`."""
    losses: dict[str, Callable[[Tensor, Tensor], Tensor]] = field(default_factory=dict)
    """`model.losses` by name. Each takes a batch of inputs and their translations, and returns an unweighted loss."""


def l1(x: Tensor, y: Tensor) -> Tensor:
    """Returns the mean absolute difference of two tensors of the same shape, as a scalar."""
    return ops.mean(ops.abs(x - y))


def paired_l1(fake_b: Tensor, batch: Batch) -> Tensor:
    """Returns the mean absolute difference between a translation and its truth, as a scalar.

    Args:
        fake_b: The translation, of the shape of `batch["b"]`.
        batch: Has the truth as `b`. If it has `mask_loss`, pixels outside that count as having no error.
    """
    error = ops.abs(fake_b - batch["b"])
    return ops.mean(error * batch["mask_loss"] if "mask_loss" in batch else error)


class Translator(BaseModel):
    """The base of image-to-image methods. It has the adversarial losses, and brings the image scores.

    Its generators are named `a2b` and `b2a`, and its optimizer groups `generator` and `discriminator`.

    A subclass builds its networks in `__init__`, with `add_generator` and `add_discriminator`. It defines
    `generator_losses`, `discriminator_losses` and, for sample sheets, `previews`. To train it, wrap it in a `Method`,
    and name that in the config as `model.structure: file.py:NAME`.

    A batch from the built-in loaders has these keys. Images are float32 of (batch, height, width, channels) in −1…1.
    Masks have one channel, in 0…1. In 2.5-D and 3-D, a depth axis follows the batch's. With
    `Method.predicts_values`, the brightest spots of `b` may exceed 1.

    - `a`, `b`: an image of each domain. With paired data, `b` is the true translation of `a`.
    - `mask_a`, `mask_b`: with `dataset.masks_a` or `masks_b`, 1 where that image should stay as it is.
    - `labels_a`: with `dataset.annotations`, each pixel's place in `dataset.classes` or −1, as int32 of one channel.
    - `mask_loss`: for pairs, with `dataset.regions` or `Method.predicts_values`, 1 where a loss should count.
    - `pair_a`, `pair_b`: for unpaired data with `dataset.pairs_a` and `model.generator.pair_weight`, a true pair.

    Args:
        config: The run's config. Your own settings are in `config.model.options`.
        parts: Builds the networks that the config names.

    Example:
        class Gentle(Translator):
            def __init__(self, config, parts):
                super().__init__(config, parts)
                self.a2b = self.add_generator("a2b")
                self.discriminator = self.add_discriminator("discriminator", config.dataset.channels_of("b"))

            def generator_losses(self, batch, rng):
                fake_b = self.a2b(batch["a"])
                adversarial = self.fooling_loss(self.discriminator, fake_b, rng)
                return {"adversarial": adversarial, "change": 5 * l1(fake_b, batch["a"])}, None

            def discriminator_losses(self, batch, rng):
                loss = self.judging_loss(self.discriminator, batch["b"], self.a2b(batch["a"]), rng)
                return {"discriminator": loss}, None

            def previews(self, batch):
                return {"A": batch["a"], "A to B": self.a2b(batch["a"]), "B": batch["b"]}

        GENTLE = Method(Gentle)
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config)
        self.generators: dict[str, Net] = {}
        self._parts = parts
        self._frozen: Features | None = None
        self.add_group("generator", config.model.generator)
        self.add_group("discriminator", config.model.discriminator)
        self._labeller = Labeller(self) if config.model.generator.label_weight else None

    def add_generator(self, direction: str) -> Net:
        """Builds the config's generator, and registers it to be trained, scored and saved.

        Args:
            direction: "a2b" or "b2a". It is also the network's name.

        Returns:
            The function that translates a batch of images. The output has the input's size and the target's channels.
            If the generator has a second input, that is the second argument. Noise is drawn for you if it is left out.

        Raises:
            UsageError: The generator does not keep the size of the training crop.
        """
        source, target = (self.config.dataset.channels_of(domain) for domain in direction.split("2"))
        network = with_shared_features(self._parts.generator(source, target), self.networks.values())
        network = closed_at_first(network, self.config.dataset.crop)
        for key, crop in self._sample_shapes().items():
            if (found := _output_shape(network, (*crop, source))) != (*crop, target):
                settings = self.config.model.generator
                multiple = row.multiple(settings) if (row := GENERATORS.get(settings.model)) else "its total stride"
                raise UsageError(
                    f"the generator turns {(*crop, source)} into {found or 'an error'}, but should give "
                    f"{(*crop, target)}. For {settings.model}, {key} must be a multiple of {multiple}, and at least 8."
                )
        run = self.add_network(direction, network, "generator", export=True)
        decodes_features = opened(network).layers[-1].name == CLIPPED_DECODING
        if decodes_features or SecondInput.of(network):
            run = Generator(self, network, self._frozen_features() if decodes_features else None)
        self.generators[direction] = run
        return run

    def add_discriminator(self, name: str, channels: int) -> Net:
        """Builds the config's discriminator, and registers it to be trained.

        Args:
            name: Its name in checkpoints, and in the logged `stat/<name>/loss` and `stat/<name>/accuracy`.
            channels: The channels of what it sees: one domain's, or both domains' sum for an input joined to an output.

        Returns:
            The function that scores a batch of images, to pass to `fooling_loss` and `judging_loss`.

        Raises:
            UsageError: The training crop is too small for the discriminator.
        """
        network = self._parts.discriminator(channels)
        if network.name == HEADS:
            of_a, of_b = map(self.config.dataset.channels_of, "ab")
            run = self.add_network(name, network, "discriminator")
            return ProjectedDiscriminator(
                network, run, self._frozen_features(), shown=of_b if channels == of_a + of_b else channels
            )
        for key, crop in self._sample_shapes().items():
            if _output_shape(network, (*crop, channels)) is None:
                size = operator.attrgetter(key)(self.config)
                raise UsageError(
                    f"{key} {size} is too small for the discriminator. Raise it, or lower model.discriminator.layers."
                )
        return self.add_network(name, network, "discriminator")

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Any]:
        """Computes the losses that the generators minimise. A subclass defines it.

        Add `keep_losses` and `extra_losses` to the result, or masks, labels and `model.losses` have no effect.

        Args:
            batch: Tensors by name, as listed for this class.
            rng: The source of all random numbers.

        Returns:
            Weighted scalars by name, whose sum is minimised. And any tensors that the trainer needs afterwards, or
            None: the default trainer needs none.
        """
        raise NotImplementedError

    def discriminator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Any]:
        """Computes the losses that the discriminators minimise. An adversarial subclass defines it.

        Args:
            batch: Tensors by name, as listed for this class. `CycleGanTrainer` and `ProjectedTrainer` add the outputs
                of `generator_losses`. The default trainer does not, so translate the inputs again here.
            rng: The source of all random numbers.

        Returns:
            The losses and any outputs, as from `generator_losses`.
        """
        raise NotImplementedError

    def fooling_loss(self, discriminator: Net, fake: Tensor, rng: Rng) -> Tensor:
        """Returns the generator's adversarial loss, which is low when the discriminator takes `fake` for real.

        It follows `model.gan_loss` and `model.diffaugment`, and is a scalar: the mean over all scores and heads.

        Args:
            discriminator: A discriminator, from `add_discriminator`.
            fake: A batch of generated images.
            rng: The loss method's `Rng`.
        """
        if self.config.model.gan_loss == "hinge":
            return -self._mean_score(discriminator, fake, rng)
        [heads] = self._scores(discriminator, [fake], rng)
        return _mean_of([self._distance(scores, REAL) for scores in heads])

    def judging_loss(self, discriminator: Net, real: Tensor, fake: Tensor, rng: Rng) -> Tensor:
        """Returns the discriminator's loss, halved so that it learns more slowly than the generator.

        It follows `model.gan_loss`, `model.diffaugment` and `trainer.label_smoothing`, and is a scalar. The
        discriminator's own loss and accuracy are logged as stats.

        Args:
            discriminator: A discriminator, from `add_discriminator`.
            real: A batch of real images.
            fake: A batch of generated images.
            rng: The loss method's `Rng`.
        """
        pairs = zip(*self._scores(discriminator, [real, fake], rng), strict=True)
        heads = [self._head_losses(on_real, on_fake, rng) for on_real, on_fake in pairs]
        real_loss, fake_loss, accuracy = map(_mean_of, zip(*heads, strict=True))
        for name in (
            name for name, network in self.networks.items() if network is getattr(discriminator, "model", None)
        ):
            note_stat(f"{name}/loss", ops.stack([real_loss, fake_loss]))
            note_stat(f"{name}/accuracy", accuracy)
        return (real_loss + fake_loss) / 2

    def extra_losses(self, *translations: tuple[Tensor, Tensor], batch: Batch | None = None) -> Losses:
        """Computes the user's own losses, which `model.losses` names.

        Args:
            *translations: An (input, translation) pair of batches for each direction: `(a, fake_b)`, and then
                `(b, fake_a)` if there is a way back.
            batch: Has `labels_a`, for a loss that takes `labels`.

        Returns:
            Each loss by name, weighted, and summed over the pairs. A built-in generator whose output is clipped adds
            `range`, the loss on values outside −1…1. A generator whose noise is drawn for you adds `variety`.
        """
        unclipped = [raw for _, fake in translations if (raw := before_the_clip(fake)) is not None]
        losses = {"range": sum(map(range_loss, unclipped))} if unclipped else {}
        if weight := self.config.model.generator.variety_weight:
            alike = [sameness(*pair, other) for pair in translations if (other := another_variant(pair[1])) is not None]
            losses |= {"variety": weight * sum(alike)} if alike else {}
        for name, loss in self._parts.losses.items():
            values = (loss(*pair, **_asked_for(loss, number, batch or {})) for number, pair in enumerate(translations))
            losses[name] = self.config.model.losses[name].weight * sum(map(ops.mean, values))
        return losses

    def keep_losses(self, batch: Batch, **fakes: Tensor) -> Losses:
        """Computes the losses that keep masked areas as they are, and that keep what A's labels say.

        Args:
            batch: Has the inputs, and any `mask_a`, `mask_b` and `labels_a`.
            **fakes: The translations, by the names of their inputs, such as `a=fake_b`.

        Returns:
            `keep`, the mean absolute change inside the masks, and `labels`. They are weighted by
            `model.generator.keep_weight` and `label_weight`, and left out if that is 0.

        Raises:
            UsageError: A weight is not 0, and the batch lacks the masks or labels for it.
        """
        losses, weight = {}, self.config.model.generator.keep_weight
        if self._labeller and "a" in fakes:
            losses["labels"] = self.config.model.generator.label_weight * self._labeller.loss(batch, fakes["a"])
        if not weight:
            return losses
        masks = {name: batch[f"mask_{name}"] for name in fakes if f"mask_{name}" in batch}
        if not masks:
            keys = " or ".join(f"dataset.masks_{name}" for name in fakes)
            raise UsageError(f"model.generator.keep_weight needs masks, and the samples have none. Set {keys}.")
        changes = (_masked_l1(fakes[name], batch[name], mask) for name, mask in masks.items())
        return losses | {"keep": weight * sum(changes)}

    def _sample_shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the shapes that the networks will get, by the keys that set them."""
        dataset = self.config.dataset
        window = {"dataset.data_loader.window": dataset.training_patch} if dataset.data_loader.window else {}
        return {"dataset.image_size": dataset.patch} | window

    def _jittered(self, rng: Rng, *images: Tensor) -> Sequence[Tensor]:
        """Moves these batches a little, all in the same way, if `model.generator.jitter` is on."""
        mirrors = self.config.dataset.data_loader.random_flip
        return jittered_alike(images, rng, mirrors) if self.config.model.generator.jitter else images

    def _features_to_hand_on(self, **images: Tensor) -> Batch:
        """Returns these images' frozen features as outputs of an update, if the discriminators will need them."""
        if not any(network.name == HEADS for network in self.networks.values()):
            return {}
        return {f"{name}_features": self._frozen_features()(each) for name, each in images.items()}

    def _take_over_features(self, batch: Batch) -> None:
        """Spares this update the frozen passes whose results `_features_to_hand_on` has put in the batch."""
        for name in batch:
            if f"{name}_features" in batch:
                remember(self._frozen_features(), batch[name], batch[f"{name}_features"])

    def _frozen_features(self) -> Features:
        self._frozen = self._frozen or Features(self)
        return self._frozen

    def _head_losses(self, on_real: Tensor, on_fake: Tensor, rng: Rng) -> tuple[Tensor, Tensor, Tensor]:
        """Returns one head's loss on the real images, its loss on the fakes, and its accuracy."""
        real_target, fake_target = REAL, FAKE
        if self.config.trainer.label_smoothing and self.config.model.gan_loss != "hinge":
            real_target, fake_target = rng.uniform(on_real.shape[1:], 0.8, 1), rng.uniform(on_fake.shape[1:], 0, 0.2)
        real_loss, real_right = self._loss_and_hits(on_real, real_target, are_real=True)
        fake_loss, fake_right = self._loss_and_hits(on_fake, fake_target, are_real=False)
        return real_loss, fake_loss, ops.stack([_share(real_right), _share(fake_right)])

    def _loss_and_hits(self, scores: Tensor, target: Tensor, are_real: bool) -> tuple[Tensor, Tensor]:
        """Returns the discriminator's loss on real images or on fakes, and which of its predictions are right.

        The predictions reuse the loss's terms: a second use of `scores` would change how TensorFlow rounds the loss.
        """
        if self.config.model.gan_loss == "hinge":
            shortfall = 1 - scores if are_real else 1 + scores
            return ops.mean(ops.relu(shortfall)), shortfall < 1
        if self.config.model.gan_loss == "lsgan":
            miss = scores - target
            return ops.mean(ops.square(miss)), ops.equal(miss > (REAL + FAKE) / 2 - target, are_real)
        return self._distance(scores, target), ops.equal(scores > 0, are_real)

    def _mean_score(self, discriminator: Net, images: Tensor, rng: Rng) -> Tensor:
        [heads] = self._scores(discriminator, [images], rng)
        return _mean_of([ops.mean(scores) for scores in heads])

    def _scores(self, discriminator: Net, batches: list[Tensor], rng: Rng) -> list[list[Tensor]]:
        """Returns, for each batch, the scores of each of the discriminator's heads. Most have one head."""
        augmented = [diffaugment(images, self.config.model.diffaugment, rng) for images in batches]
        run_together(discriminator, *augmented)
        return [keras.tree.flatten(discriminator(images)) for images in augmented]

    def _distance(self, scores: Tensor, target: Tensor) -> Tensor:
        if self.config.model.gan_loss == "lsgan":
            return ops.mean(ops.square(scores - target))
        return ops.mean(ops.softplus(scores) - target * scores)  # Cross-entropy, from logits.


def _asked_for(loss: Callable[..., Tensor], number: int, batch: Batch) -> dict[str, Any]:
    """Returns the `direction` and the `labels` of the translation with this number, if a user's loss takes them."""
    names = inspect.signature(loss).parameters.keys() - getattr(loss, "keywords", {}).keys()
    direction = {"direction": "b2a" if number else "a2b"} if "direction" in names else {}
    return direction | ({"labels": None if number else labels_in(batch)} if "labels" in names else {})


def _masked_l1(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    """Returns the mean absolute difference inside a mask.

    Each image's mean is over its own marked area, so that a small structure counts as much as a large one.
    """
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
