"""pix2pix (Isola et al. 2017): paired images, and a discriminator that sees input and output together."""

from keras import ops

from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.translator import Parts, Translator, paired_l1
from cyclegan_runner.utils.schema import Config

__all__ = ["Pix2Pix"]


class Pix2Pix(Translator):
    """pix2pix: one generator from A to B, trained on pairs with an adversarial and an L1 loss.

    `OneWayTrainer` trains it. See `Translator` for the arguments and the batch, whose `b` must be the truth for `a`.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        self.a2b = self.add_generator("a2b")
        self.discriminator = self.add_discriminator("judge", sum(map(config.dataset.channels_of, "ab")))

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the `adversarial` loss, the `l1` distance to the true image, and no outputs."""
        a = batch["a"]
        fake_b = self.a2b(a)
        losses = {
            "adversarial": self.fooling_loss(self.discriminator, _pair(a, fake_b), rng),  # −log D(x, G(x))
            "l1": self.config.model.generator.l1_weight * paired_l1(fake_b, batch),  # λ ‖y − G(x)‖₁
        }
        return losses | self.keep_losses(batch, a=fake_b) | self.extra_losses((a, fake_b)), None

    def discriminator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the discriminator's loss on true pairs and on translated ones."""
        a, b = batch["a"], batch["b"]
        # −½ (log D(x, y) + log(1 − D(x, G(x))))
        return {"discriminator": self.judging_loss(self.discriminator, _pair(a, b), _pair(a, self.a2b(a)), rng)}, None

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """Returns an input, its translation, and the true image."""
        return {"A": batch["a"], "A to B": self.a2b(batch["a"]), "true B": batch["b"]}


def _pair(source: Tensor, target: Tensor) -> Tensor:
    return ops.concatenate([source, target], axis=-1)
