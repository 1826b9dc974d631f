"""pix2pix: the paper's order of updates, or the cheaper one where the discriminator sees frozen features."""

from cyclegan_runner._internal.ground.methods.networks import DISCRIMINATORS
from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.trainers.one_way_trainer import OneWayTrainer

__all__ = ["Pix2PixTrainer"]


class Pix2PixTrainer(OneWayTrainer):
    """Trains pix2pix. See `BaseTrainer` for the arguments."""

    def step(self, batch: Batch, rng: Rng) -> None:
        """Updates both networks. If the generator goes first, the frozen network sees each image only once."""
        kind = DISCRIMINATORS.get(self.config.model.discriminator.model)
        if kind and kind.uses_frozen_features:
            self.update_discriminators(batch | self.update_generators(batch, rng), rng)
        else:
            super().step(batch, rng)
