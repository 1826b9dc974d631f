"""Regression: one update of one network."""

from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.regression import Regression

__all__ = ["RegressionTrainer"]


class RegressionTrainer(BaseTrainer[Regression]):
    """Trains a method that has no discriminator, on its `generator_losses`. See `BaseTrainer` for the arguments."""

    def step(self, batch: Batch, rng: Rng) -> None:
        """Updates the generator."""
        self.update("generator", self.model.generator_losses, batch, rng)
