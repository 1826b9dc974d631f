"""What the adversarial trainers share: updating each side as often as the config says."""

from typing import Any, TypeVar

from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.translator import Translator

Gan = TypeVar("Gan", bound=Translator)


class GanTrainer(BaseTrainer[Gan]):
    def update_generators(self, batch: Batch, rng: Rng) -> Any:
        """Updates the generators `trainer.gen_steps` times, and returns the outputs of the last forward pass."""
        for _ in range(self.config.trainer.gen_steps):
            outputs = self.update("generator", self.model.generator_losses, batch, rng)
        return outputs

    def update_discriminators(self, batch: Batch, rng: Rng) -> None:
        """Updates the discriminators `trainer.dis_steps` times."""
        for _ in range(self.config.trainer.dis_steps):
            self.update("discriminator", self.model.discriminator_losses, batch, rng)
