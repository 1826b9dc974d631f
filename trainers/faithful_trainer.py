"""The faithful method: the imitator first; then the discriminator and the generator, on its imitations."""

from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.faithful import Faithful

__all__ = ["FaithfulTrainer"]


class FaithfulTrainer(BaseTrainer[Faithful]):
    """Trains the three networks of `Faithful`. See `BaseTrainer` for the arguments."""

    def step(self, batch: Batch, rng: Rng) -> None:
        """Updates the imitator, its discriminator, and the generator."""
        batch = batch | self.update("imitator", self.model.imitator_losses, batch, rng)
        self.update("discriminator", self.model.discriminator_losses, batch, rng)
        self.update("generator", self.model.generator_losses, batch, rng)
