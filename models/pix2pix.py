"""pix2pix (Isola et al. 2017): paired images, and a discriminator that sees input and output together."""

from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._feature_discriminators import stacked
from cyclegan_runner.models.translator import Parts, Translator, l1, paired_l1
from cyclegan_runner.utils.schema import Config

__all__ = ["Pix2Pix"]


class Pix2Pix(Translator):
    """pix2pix: one generator from A to B, trained on pairs with an adversarial and an L1 loss.

    `Pix2PixTrainer` trains it. See `Translator` for the arguments and the batch, whose `b` must be the truth for `a`.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        self.a2b = self.add_generator("a2b")
        self.discriminator = self.add_discriminator("judge", sum(map(config.dataset.channels_of, "ab")))
        self._features = self._frozen_features() if config.model.generator.perceptual_weight else None

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Batch]:
        """Computes the `adversarial` loss, and the `l1` and `perceptual` distances to the true image.

        It also returns what the discriminator was shown, as `a`, `b` and `fake_b`, with any frozen features of those.
        """
        weights = self.config.model.generator
        fake_b = self.a2b(batch["a"])
        a, b, shown = self._jittered(rng, batch["a"], batch["b"], fake_b)
        losses = {
            "adversarial": self.fooling_loss(self.discriminator, stacked(a, shown), rng),  # −log D(x, G(x))
            "l1": weights.l1_weight * paired_l1(fake_b, batch),  # λ ‖y − G(x)‖₁
        }
        if self._features:  # ‖φ(y) − φ(G(x))‖₁, as the mean over the frozen feature maps φ
            distances = list(map(l1, self._features(shown), self._features(b)))
            losses["perceptual"] = weights.perceptual_weight * sum(distances) / len(distances)
        losses |= self.keep_losses(batch, a=fake_b) | self.extra_losses((batch["a"], fake_b))
        return losses, {"a": a, "b": b, "fake_b": shown} | self._features_to_hand_on(fake_b=shown, b=b)

    def discriminator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the discriminator's loss on true pairs and on translated ones, which it makes if there are none."""
        self._take_over_features(batch)
        a, b = batch["a"], batch["b"]
        real, fake = stacked(a, b), stacked(a, batch["fake_b"] if "fake_b" in batch else self.a2b(a))
        # −½ (log D(x, y) + log(1 − D(x, G(x))))
        return {"discriminator": self.judging_loss(self.discriminator, real, fake, rng)}, None

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """Returns an input, its translation, and the true image."""
        return {"A": batch["a"], "A to B": self.a2b(batch["a"]), "true B": batch["b"]}
