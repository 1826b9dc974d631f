"""CycleGAN: the generators first; then the discriminators, on the fakes made before that update."""

from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.runs.state import prefixed, under
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.callback import State
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.cyclegan import CycleGan
from cyclegan_runner.trainers._gan_trainer import GanTrainer, ImagePool

__all__ = ["CycleGanTrainer"]


class CycleGanTrainer(GanTrainer[CycleGan]):
    """Trains CycleGAN, with a pool of earlier fakes for each discriminator.

    The model's `generator_losses` must output `fake_a` and `fake_b`, which its `discriminator_losses` finds in the
    batch. `trainer.fake_pool_size` sets the pools' size. See `BaseTrainer` for the arguments.
    """

    def __init__(self, model: CycleGan, data_loader: BaseDataLoader, cluster: Cluster) -> None:
        super().__init__(model, data_loader, cluster)
        dataset, settings = self.config.dataset, self.config.trainer
        self._pools = {
            f"fake_{domain}": ImagePool(
                settings.fake_pool_size,
                settings.batch_size,
                (*dataset.training_patch, dataset.channels_of(domain)),
                cluster,
            )
            for domain in "ab"
            if settings.fake_pool_size
        }

    def step(self, batch: Batch, rng: Rng) -> None:
        """Updates the generators, and then the discriminators on a mix of new and earlier fakes."""
        fakes = self.update_generators(batch, rng)
        pooled = {name: pool.exchange(fakes[name], rng) for name, pool in self._pools.items()}
        self.update_discriminators(batch | fakes | pooled, rng)

    def state(self) -> State:
        """Returns the base trainer's state, and the pools' images."""
        state = super().state()
        for name, pool in self._pools.items():
            state |= prefixed(f"pool/{name}", pool.state())
        return state

    def load_state(self, state: State) -> None:
        """Restores what `state` returned."""
        super().load_state(state)
        for name, pool in self._pools.items():
            pool.load_state(under(f"pool/{name}", state))
