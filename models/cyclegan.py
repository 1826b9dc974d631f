"""CycleGAN (Zhu et al. 2017). In the paper's symbols, G is a2b, F is b2a, and D_X, D_Y are the discriminators."""

from cyclegan_runner._internal.services.step.update import note_stat, run_together
from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._texture import new_texture
from cyclegan_runner.models.translator import Parts, Translator, l1
from cyclegan_runner.utils.schema import Config

__all__ = ["CycleGan"]


class CycleGan(Translator):
    """CycleGAN: two generators that undo each other, and a discriminator for each domain.

    `CycleGanTrainer` trains it. See `Translator` for the arguments and the batch.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        channels_a, channels_b = map(config.dataset.channels_of, "ab")
        self.a2b = self.add_generator("a2b")
        self.b2a = self.add_generator("b2a")
        self.discriminator_a = self.add_discriminator("judge_a", channels_a)
        self.discriminator_b = self.add_discriminator("judge_b", channels_b)
        weights = config.model.generator
        self.cycle_weight, self.pair_weight = weights.recons_weight, weights.pair_weight
        self.identity_weight = weights.identity_weight if channels_a == channels_b else 0
        self.calm_weight = weights.calm_weight

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Batch]:
        """Computes the losses of both generators.

        Args:
            batch: `a` and `b`; with `model.generator.pair_weight`, also a true pair as `pair_a` and `pair_b`.
            rng: The update's random numbers.

        Returns:
            The losses `adversarial`, `cycle`, `identity`, `calm` and `pairs`, each summed over both directions and
            left out if its weight is 0. And the translations `fake_a` and `fake_b`, for the discriminators, with any
            frozen features that those need.
        """
        a, b = batch["a"], batch["b"]
        if self.identity_weight:
            run_together(self.a2b, a, b)
            run_together(self.b2a, b, a)
        fake_b, fake_a = self.a2b(a), self.b2a(b)
        (moved_a, shown_b), (moved_b, shown_a) = self._jittered(rng, a, fake_b), self._jittered(rng, b, fake_a)
        # (D_Y(G(x)) − 1)² + (D_X(F(y)) − 1)²
        fooling = (
            self.fooling_loss(self.discriminator_b, shown_b, rng),
            self.fooling_loss(self.discriminator_a, shown_a, rng),
        )
        losses = _both_ways("adversarial", 1, *fooling)
        if self.cycle_weight:  # ‖F(G(x)) − x‖₁ + ‖G(F(y)) − y‖₁
            errors = l1(self.b2a(shown_b), moved_a), l1(self.a2b(shown_a), moved_b)
            losses |= _both_ways("cycle", self.cycle_weight, *errors)
        if self.identity_weight:  # ‖G(y) − y‖₁ + ‖F(x) − x‖₁
            losses |= _both_ways("identity", self.identity_weight, l1(self.a2b(b), b), l1(self.b2a(a), a))
        if self.calm_weight:
            losses |= _both_ways("calm", self.calm_weight, new_texture(a, fake_b), new_texture(b, fake_a))
        if self.pair_weight:  # ‖G(x′) − y′‖₁ + ‖F(y′) − x′‖₁, for a true pair
            x, y = batch["pair_a"], batch["pair_b"]
            losses |= _both_ways("pairs", self.pair_weight, l1(self.a2b(x), y), l1(self.b2a(y), x))
        losses |= self.keep_losses(batch, a=fake_b, b=fake_a) | self.extra_losses((a, fake_b), (b, fake_a), batch=batch)
        fakes = {"fake_a": shown_a, "fake_b": shown_b}
        # A pool swaps some fakes for earlier ones, whose features are others.
        unchanged = {"a": a, "b": b} | ({} if self.config.trainer.fake_pool_size else fakes)
        return losses, fakes | self._features_to_hand_on(**unchanged)

    def discriminator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the loss of both discriminators, on a batch that also has `fake_a` and `fake_b`."""
        self._take_over_features(batch)
        # ½ ((D(real) − 1)² + D(fake)²), for each domain
        loss_a = self.judging_loss(self.discriminator_a, batch["a"], batch["fake_a"], rng)
        loss_b = self.judging_loss(self.discriminator_b, batch["b"], batch["fake_b"], rng)
        return {"discriminator": loss_a + loss_b}, None

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """Returns each domain's image, its translation, and that translated back."""
        fake_b, fake_a = self.a2b(batch["a"]), self.b2a(batch["b"])
        return {
            "A": batch["a"],
            "A to B": fake_b,
            "back to A": self.b2a(fake_b),
            "B": batch["b"],
            "B to A": fake_a,
            "back to B": self.a2b(fake_a),
        }


def _both_ways(name: str, weight: float, a2b: Tensor, b2a: Tensor) -> Losses:
    """Returns the two directions' weighted sum, and logs each one's share."""
    note_stat(f"a2b/{name}", weight * a2b)
    note_stat(f"b2a/{name}", weight * b2a)
    return {name: weight * (a2b + b2a)}
