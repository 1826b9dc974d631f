"""Plain regression: paired images, one network, and no discriminator. It aims to be right, and not to look real."""

from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.translator import Parts, Translator, paired_l1
from cyclegan_runner.utils.schema import Config

__all__ = ["Regression"]


class Regression(Translator):
    """One generator from A to B, which learns the median of what the target could be."""

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        del self.optimizer_groups["discriminator"]
        self.a2b = self.add_generator("a2b")

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """The L1 distance to the true image, where the batch's `mask_loss` says that it counts."""
        fake_b = self.a2b(batch["a"])
        losses = {"l1": paired_l1(fake_b, batch)}  # ‖m ⊙ (y − G(x))‖₁
        return losses | self.keep_losses(batch, a=fake_b) | self.extra_losses((batch["a"], fake_b)), None

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """An input, its translation, and the true image."""
        return {"A": batch["a"], "A to B": self.a2b(batch["a"]), "true B": batch["b"]}
