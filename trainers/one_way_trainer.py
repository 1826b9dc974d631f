"""CUT, FastCUT and pix2pix: the discriminator first, then the generator. No pool."""

from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.cut import Cut
from cyclegan_runner.models.pix2pix import Pix2Pix
from cyclegan_runner.trainers._gan_trainer import GanTrainer

__all__ = ["OneWayTrainer"]


class OneWayTrainer(GanTrainer[Cut | Pix2Pix]):
    def step(self, batch: Batch, rng: Rng) -> None:
        self.update_discriminators(batch, rng)
        self.update_generators(batch, rng)
