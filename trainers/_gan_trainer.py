"""What the adversarial trainers share: repeated updates, and spectral norm's upkeep."""

from typing import Any, TypeVar

from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._spectral_norm import SpectralConv2D
from cyclegan_runner.models.cut import Cut
from cyclegan_runner.models.cyclegan import CycleGan
from cyclegan_runner.models.pix2pix import Pix2Pix

Gan = TypeVar("Gan", bound=CycleGan | Cut | Pix2Pix)


class GanTrainer(BaseTrainer[Gan]):
    def update_generators(self, batch: Batch, rng: Rng) -> Any:
        """Returns the outputs of the last update, which were computed before it."""
        for _ in range(self.config.trainer.gen_steps):
            outputs = self.update("generator", self.model.generator_losses, batch, rng)
        return outputs

    def update_discriminators(self, batch: Batch, rng: Rng) -> None:
        for _ in range(self.config.trainer.dis_steps):
            self.update("discriminator", self.model.discriminator_losses, batch, rng)
            for network in self.model.networks.values():
                for layer in network.layers:
                    if isinstance(layer, SpectralConv2D):
                        layer.iterate()
