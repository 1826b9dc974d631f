"""The projected method: the generator first; then the discriminator, on the fakes made before that update. No pool."""

from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.projected import Projected
from cyclegan_runner.trainers._gan_trainer import GanTrainer

__all__ = ["ProjectedTrainer"]


class ProjectedTrainer(GanTrainer[Projected]):
    """Trains the projected method, with one pass of the frozen network over each input, fake and real image.

    The model's `generator_losses` must output a dict, whose entries its `discriminator_losses` finds in the batch. See
    `BaseTrainer` for the arguments.
    """

    def step(self, batch: Batch, rng: Rng) -> None:
        """Updates the generator, and then the discriminator."""
        self.update_discriminators(batch | self.update_generators(batch, rng), rng)
