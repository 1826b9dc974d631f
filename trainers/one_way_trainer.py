"""CUT, FastCUT and pix2pix: the discriminator first, then the generator. No pool."""

from base.base_model import Batch
from base.rng import Rng
from models.cut import Cut
from models.pix2pix import Pix2Pix
from trainers._gan_trainer import GanTrainer

__all__ = ["OneWayTrainer"]


class OneWayTrainer(GanTrainer[Cut | Pix2Pix]):
    def step(self, batch: Batch, rng: Rng) -> None:
        self.update_discriminators(batch, rng)
        self.update_generators(batch, rng)
