"""What the adversarial trainers share: updating each side as often as the config says, and a pool of earlier fakes."""

import math
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner.base.base_model import Batch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import State
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.translator import Translator

Gan = TypeVar("Gan", bound=Translator)


class GanTrainer(BaseTrainer[Gan]):
    """The base of the adversarial trainers. A subclass's `step` chooses the order of the two updates."""

    def update_generators(self, batch: Batch, rng: Rng) -> Any:
        """Updates the generators `trainer.gen_steps` times, and returns the outputs of the last forward pass."""
        for _ in range(self.config.trainer.gen_steps):
            outputs = self.update("generator", self.model.generator_losses, batch, rng)
        return outputs

    def update_discriminators(self, batch: Batch, rng: Rng) -> None:
        """Updates the discriminators `trainer.dis_steps` times."""
        for _ in range(self.config.trainer.dis_steps):
            self.update("discriminator", self.model.discriminator_losses, batch, rng)


class ImagePool:
    """A history of fakes for the discriminator (Shrivastava et al. 2017), kept on the device.

    Each position in the global batch has its own part of the pool, so the number of devices changes nothing.
    """

    def __init__(self, size: int, batch_size: int, shape: tuple[int, ...], cluster: Cluster) -> None:
        self._cluster = cluster
        self._slots = batch_size * cluster.replicas
        self._depth = math.ceil(size / self._slots)
        self._shape = shape
        self._images = cluster.local_variables(np.zeros((batch_size, self._depth, *shape), np.float32))
        self._filled = cluster.local_variables(np.zeros(batch_size, np.int64))

    def exchange(self, fakes: tf.Tensor, rng: Rng) -> tf.Tensor:
        """Returns the fakes for the discriminator to see.

        While the pool fills, each fake is stored and returned. After that, half are swapped for stored ones.
        """
        images, filled = (variables[self._cluster.local_replica()] for variables in (self._images, self._filled))
        count = filled.read_value()
        filling = count < self._depth
        swapping = ~filling & (rng.uniform() < 0.5)
        depth = tf.where(filling, count, tf.cast(rng.integers(self._depth), tf.int64))
        places = tf.stack([tf.range(fakes.shape[0], dtype=tf.int64), depth], axis=1)
        stored = tf.gather_nd(images.read_value(), places)  # XLA has no such op for variables.
        for_each_image = (slice(None), *[None] * len(self._shape))
        images.scatter_nd_update(places, tf.where((filling | swapping)[for_each_image], fakes, stored))
        filled.assign(tf.minimum(count + 1, self._depth))
        return tf.where(swapping[for_each_image], stored, fakes)

    def state(self) -> State:
        """Returns the stored images as (count, height, width, channels): each batch position's first, and so on."""
        filled = int(self._filled[0].numpy().min())
        local = np.concatenate([images[:, :filled].numpy() for images in self._images])
        by_slot = np.concatenate(self._cluster.gather(local))
        return {"images": by_slot.swapaxes(0, 1).reshape(-1, *self._shape)}

    def load_state(self, state: State) -> None:
        """Shares the stored images out among the batch's positions, whose number may have changed."""
        stored = state.get("images")
        if stored is None or stored.shape[1:] != self._shape:  # The pool was off, or the crop has changed.
            return
        filled = min(len(stored) // self._slots, self._depth)
        by_slot = np.zeros((self._slots, self._depth, *self._shape), np.float32)
        by_slot[:, :filled] = stored[: filled * self._slots].reshape(filled, self._slots, *self._shape).swapaxes(0, 1)
        shares = np.split(np.split(by_slot, self._cluster.size)[self._cluster.rank], self._cluster.local_replicas)
        for images, counts, share in zip(self._images, self._filled, shares, strict=True):
            images.assign(share)
            counts.assign(np.full(len(share), filled))
