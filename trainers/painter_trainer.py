"""The painter: the projected method's step, with penalties that rise at first, and a gate that settles later."""

from keras import ops

from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.trainers.projected_trainer import ProjectedTrainer

__all__ = ["PainterTrainer"]

_WARM_UP_UPDATES = 200
_UPDATES_TO_SETTLE = 2250
_FADE = 0.99  # Faster than Adam adapts to smaller gradients, so that the gate slows down over some 500 updates.


class PainterTrainer(ProjectedTrainer):
    """Trains the painter. It raises the penalties over the first updates, and later stops the gate from learning.

    The first paint is useless, so under the full penalties the gate would shut, and nothing behind it would learn. In a
    long run the discriminator grows strong enough to outweigh the penalty on skies too, so the gate stops before that.
    """

    def step(self, batch: Batch, rng: Rng) -> None:
        """Updates the generator, and then the discriminator."""
        updates = ops.cast(self._groups["generator"].optimizer.iterations, "float32")
        shares = {
            "penalty_share": ops.minimum(updates / _WARM_UP_UPDATES, 1),
            "gate_share": _FADE ** ops.relu(updates - _UPDATES_TO_SETTLE),
        }
        super().step(batch | shares, rng)
