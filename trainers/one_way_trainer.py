"""CUT, FastCUT and pix2pix: the discriminator first, then the generator. No pool."""

from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.translator import Translator
from cyclegan_runner.trainers._gan_trainer import GanTrainer

__all__ = ["OneWayTrainer"]


class OneWayTrainer(GanTrainer[Translator]):
    """Trains a method with one generator, whose discriminator loss makes its own fakes.

    It is the default trainer of a `Method`. See `BaseTrainer` for the arguments.
    """

    def step(self, batch: Batch, rng: Rng) -> None:
        """Updates the discriminator, and then the generator."""
        self.update_discriminators(batch, rng)
        self.update_generators(batch, rng)
