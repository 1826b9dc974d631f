"""CUT and FastCUT (Park et al. 2020): one generator, held to its input by a contrastive loss on patches."""

import keras
from keras import layers, ops

from cyclegan_runner._internal.services.dataset.annotations.annotations import LABELS
from cyclegan_runner._internal.services.step.update import run_together
from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._layers import initializer
from cyclegan_runner.models.translator import Parts, Translator
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config, GeneratorConfig

__all__ = ["Cut", "FastCut"]

PATCHES, TEMPERATURE, HEAD_WIDTH = 256, 0.07, 256


class Cut(Translator):
    """CUT: one generator from A to B, whose output must match its input patch by patch.

    It needs equally many channels in both domains, and a generator with layers named `stem`, `down1` and `down2`, as
    `resnet` has. `OneWayTrainer` trains it. See `Translator` for the arguments and the batch.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        channels_a, channels_b = map(config.dataset.channels_of, "ab")
        if channels_a != channels_b:
            raise UsageError("CUT encodes both domains with one network, so dataset.channels must be one number.")
        self.a2b = self.add_generator("a2b")
        self.discriminator = self.add_discriminator("judge", channels_b)
        encoder = _encoder(self.networks["a2b"])
        self.encode = self.runnable(encoder)
        self.heads = [
            self.add_network(f"head{number}", _head(config.model.generator, output.shape[-1]), "generator")
            for number, output in enumerate(encoder.outputs)
        ]
        self.nce_weight = config.model.generator.nce_weight

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the `adversarial` loss, PatchNCE on A (`nce`) and on B (`nce_identity`), and no outputs."""
        a, b = batch["a"], batch["b"]
        if self.nce_weight:
            run_together(self.a2b, a, b)
            run_together(self.encode, a, b)
        fake_b = self.a2b(a)
        losses = {"adversarial": self.fooling_loss(self.discriminator, fake_b, rng)}
        if self.nce_weight:  # ½ (NCE(x, G(x)) + NCE(y, G(y)))
            losses["nce"] = self.nce_weight / 2 * self.patch_nce(self.encode(a), self.encode(fake_b), rng)
            losses["nce_identity"] = self.nce_weight / 2 * self.patch_nce(self.encode(b), self.encode(self.a2b(b)), rng)
        return losses | self.keep_losses(batch, a=fake_b) | self.extra_losses((a, fake_b), batch=batch), None

    def discriminator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the discriminator's loss on real images of B and on new translations."""
        return {"discriminator": self.judging_loss(self.discriminator, batch["b"], self.a2b(batch["a"]), rng)}, None

    def patch_nce(self, source: list[Tensor], output: list[Tensor], rng: Rng) -> Tensor:
        """Returns the contrastive loss: an output patch should resemble the input patch at its place, and no other.

        Args:
            source: The input's feature maps, from `encode`. Each is (batch, height, width, channels).
            output: The translation's feature maps, of the same shapes.
            rng: Picks up to 256 places in each feature map.

        Returns:
            A scalar that is not yet weighted: the mean over places and feature maps.
        """
        losses = []
        for head, source_map, output_map in zip(self.heads, source, output, strict=True):
            area = source_map.shape[1] * source_map.shape[2]
            places = ops.top_k(rng.uniform((area,)), min(PATCHES, area))[1]
            keys = ops.stop_gradient(_unit(head(_patches(source_map, places))))
            queries = _unit(head(_patches(output_map, places)))
            logits = queries @ ops.swapaxes(keys, 1, 2) / TEMPERATURE
            # −log (exp(q·k⁺/τ) / Σ exp(q·k/τ))
            losses.append(ops.mean(ops.logsumexp(logits, axis=2) - ops.sum(queries * keys, axis=2) / TEMPERATURE))
        return sum(losses) / len(losses)

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """Returns an image of A, its translation, and an image of B."""
        return {"A": batch["a"], "A to B": self.a2b(batch["a"]), "B": batch["b"]}


class FastCut(Cut):
    """CUT without the identity pass. Half of the inputs are mirrored instead, and their features mirrored back."""

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the `adversarial` loss, PatchNCE on A (`nce`), and no outputs."""
        mirrored = rng.uniform((1, 1, 1)) < 0.5

        def mirror(x: Tensor) -> Tensor:
            return ops.where(mirrored, ops.flip(x, axis=2), x)

        a = mirror(batch["a"])
        fake_b = self.a2b(a)
        losses = {"adversarial": self.fooling_loss(self.discriminator, fake_b, rng)}
        if self.nce_weight:
            features = [mirror(feature_map) for feature_map in self.encode(fake_b)]
            losses["nce"] = self.nce_weight * self.patch_nce(self.encode(batch["a"]), features, rng)
        labels = {LABELS: mirror(batch[LABELS])} if LABELS in batch else {}
        return losses | self.keep_losses(batch, a=mirror(fake_b)) | self.extra_losses((a, fake_b), batch=labels), None


def _encoder(generator: keras.Model) -> keras.Model:
    """Returns a model of the paper's five feature maps.

    They are the padded input, both downsampling convolutions, and blocks 1 and 5.
    """
    named = {layer.name: layer for layer in generator.layers}
    if not {"stem", "down1", "down2"} <= named.keys():
        raise UsageError("CUT reads the generator's layers stem, down1 and down2. Use model.generator.model=resnet.")
    blocks = [name for name in (f"block{number}" for number in range(1, 6)) if name in named]
    wanted = dict.fromkeys(["down1", "down2", *blocks[:1], *blocks[-1:]])
    return keras.Model(generator.input, [named["stem"].input, *(named[name].output for name in wanted)])


def _head(settings: GeneratorConfig, channels: int) -> keras.Model:
    patches = keras.Input((None, channels))
    hidden = layers.Dense(HEAD_WIDTH, "relu", kernel_initializer=initializer(settings))(patches)
    return keras.Model(patches, layers.Dense(HEAD_WIDTH, kernel_initializer=initializer(settings))(hidden), name="head")


def _patches(feature_map: Tensor, places: Tensor) -> Tensor:
    """Picks from (batch, height, width, channels) at (batch, patches) places. Returns (batch, patches, channels)."""
    batch, height, width, channels = feature_map.shape
    rows = places + ops.arange(batch)[:, None] * height * width
    return ops.take(ops.reshape(feature_map, (-1, channels)), rows, axis=0)


def _unit(x: Tensor) -> Tensor:
    # The tiny term keeps the gradient finite at zero, which a mid-grey patch reaches.
    return x / (ops.sqrt(ops.sum(ops.square(x), axis=-1, keepdims=True) + 1e-24) + 1e-7)
