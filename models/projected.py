"""One generator and one discriminator, which both work on the features of a frozen pretrained network.

The discriminator is that of Projected GAN (Sauer et al. 2021). Each of the frozen network's stages gives a feature map,
and φ is the deepest.
"""

from keras import ops

from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.translator import Parts, Translator
from cyclegan_runner.utils.schema import Config

__all__ = ["Projected"]


class Projected(Translator):
    """One generator from A to B, held to its input by distances between their pixels and their frozen features.

    `ProjectedTrainer` trains it. See `Translator` for the arguments and the batch.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        self.a2b = self.add_generator("a2b")
        self.discriminator = self.add_discriminator("judge", config.dataset.channels_of("b"))
        self._features = self._frozen_features()

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Batch]:
        """Computes the adversarial loss, and the distances to the input.

        Returns:
            The losses `adversarial`, `features`, `range` and, if both domains have the same channels, `pixels`. And
            `fake_b` with its feature maps, for the discriminator.
        """
        a, weights = batch["a"], self.config.model.generator
        fake_b = self.a2b(a)
        losses = {
            "adversarial": self.fooling_loss(self.discriminator, fake_b, rng),
            # ‖φ(G(x)) − φ(x)‖²
            "features": weights.feature_weight * _mean_square(self._features(fake_b)[-1] - self._features(a)[-1]),
        }
        losses |= self.keep_losses(batch, a=fake_b) | self.extra_losses((a, fake_b), batch=batch)
        if fake_b.shape == a.shape:  # ‖G(x) − x‖²
            losses["pixels"] = weights.pixel_weight * _mean_square(fake_b - a)
        return losses, {"fake_b": fake_b} | self._features_to_hand_on(fake_b=fake_b)

    def discriminator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the discriminator's loss. The batch also has the outputs of `generator_losses`."""
        self._take_over_features(batch)
        return {"discriminator": self.judging_loss(self.discriminator, batch["b"], batch["fake_b"], rng)}, None

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """Returns an image of A, its translation, and an image of B."""
        return {"A": batch["a"], "A to B": self.a2b(batch["a"]), "B": batch["b"]}


def _mean_square(x: Tensor) -> Tensor:
    return ops.mean(ops.square(x))
