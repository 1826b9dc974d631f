"""The painter: the projected method's step, with prices that rise over the first updates."""

from keras import ops

from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.trainers.projected_trainer import ProjectedTrainer

__all__ = ["PainterTrainer"]

_UPDATES_TO_FULL_PRICE = 200


class PainterTrainer(ProjectedTrainer):
    """The first paint is useless, so at its full price the gate would shut, and nothing behind it would learn."""

    def step(self, batch: Batch, rng: Rng) -> None:
        """Updates the generator, and then the discriminator."""
        updates = ops.cast(self._groups["generator"].optimizer.iterations, "float32")
        super().step(batch | {"price_share": ops.minimum(updates / _UPDATES_TO_FULL_PRICE, 1)}, rng)
