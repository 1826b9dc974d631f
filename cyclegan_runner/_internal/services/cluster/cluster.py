"""The interface to the devices, and its plainest back end: one device."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.services.cluster.programs import between_programs

__all__ = ["Cluster"]

T = TypeVar("T")


class Cluster:
    """The devices that a run trains on. This class is one device; subclasses are several, or Horovod's ranks.

    A *rank* is a process, and a *replica* is a device with a copy of the weights. `gather`, `broadcast`, `maximum`
    and `average` are collectives: every rank must call them, in the same order. A trainer has its own as `cluster`.

    Args:
        on_gpu: Whether the devices are GPUs.
        description: The devices in words, for the log and messages.

    Attributes:
        rank: This process's number, from 0 to `size - 1`.
        size: The number of ranks.
        local_replicas: The number of devices that this rank has.

    Example:
        class ListHosts(Callback):
            every_rank = True  # `gather` is a collective.

            def on_start(self, trainer):
                hosts = trainer.cluster.gather(socket.gethostname())
                if trainer.cluster.is_master:
                    print(hosts)
    """

    rank = 0
    size = 1
    local_replicas = 1

    def __init__(self, on_gpu: bool = False, description: str = "the CPU") -> None:
        self.on_gpu = on_gpu
        self.description = description

    @property
    def is_master(self) -> bool:
        """Whether this is rank 0, which alone writes the run folder."""
        return self.rank == 0

    @property
    def replicas(self) -> int:
        """The number of devices, over all ranks."""
        return self.size * self.local_replicas

    # Between steps.

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Returns a context in which new variables get a copy on each of this rank's devices."""
        return contextlib.nullcontext()

    def gather(self, value: T) -> list[T]:
        """Returns every rank's value, in rank order, on every rank.

        Args:
            value: This rank's value. It can be anything that can be pickled.
        """
        return [value]

    def broadcast(self, value: T) -> T:
        """Returns the master's value on every rank.

        Args:
            value: On the master, anything that can be pickled. Other ranks' values are ignored.
        """
        return value

    def maximum(self, numbers: Sequence[int]) -> list[int]:
        """Returns the largest of the ranks' numbers at each position. With 0 and 1, that is whether any says yes.

        Args:
            numbers: Integers that fit in 32 bits, equally many on every rank.
        """
        return list(numbers)

    def distribute(self, batch: dict[str, np.ndarray]) -> Any:
        """Splits this rank's samples among its replicas, and copies each share to its device.

        Args:
            batch: Arrays by name. The length of each one's first axis is a multiple of `local_replicas`.

        Returns:
            The shares as tensors, to pass to `run`.
        """
        if self.on_gpu:
            return copied_to("GPU:0", batch)
        return tf.nest.map_structure(tf.constant, batch)  # Or the training thread would have to convert them.

    def local_variables(self, initial: np.ndarray) -> list[tf.Variable]:
        """Makes one separate, non-trainable variable on each of this rank's replicas.

        Args:
            initial: The value that each variable starts with.

        Returns:
            The variables. Inside a step, `local_replica()` is the index of the replica's own.
        """
        return [tf.Variable(initial, trainable=False)]

    def run(self, step: Callable[..., T], *arguments: Any) -> T:
        """Runs `step` on each of this rank's replicas, and returns the first one's result.

        Args:
            step: A function of tensors.
            *arguments: Its arguments. Of a result of `distribute`, each replica gets its own share.
        """
        return step(*arguments)

    # Inside a step.

    def local_replica(self) -> int:
        """Returns which of this rank's devices is running the step, from 0 to `local_replicas - 1`."""
        return 0

    def average(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """Returns the mean of each tensor over all replicas, by one all-reduce of one flat buffer.

        Args:
            tensors: This replica's float32 tensors. Their shapes are fully known, and the same on every replica.
        """
        if self.replicas == 1 or not tensors:
            return tensors
        total = between_programs(self._sum, tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0))
        pieces = tf.split(total / self.replicas, [tensor.shape.num_elements() for tensor in tensors])
        return [tf.reshape(piece, tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]

    def average_variables(self, variables: Sequence[keras.Variable]) -> None:
        """Sets each variable to its mean over the ranks, as a batch norm's running statistics need.

        Args:
            variables: float32 variables, in the same order on every rank.
        """
        if self.size > 1:
            means = self.average([tf.convert_to_tensor(variable) for variable in variables])
            for variable, mean in zip(variables, means, strict=True):
                variable.assign(mean)

    def apply(self, optimizer: keras.Optimizer, gradients: list[tf.Tensor], variables: list[Any], when: Any) -> None:
        """Applies gradients that have already been averaged over the replicas.

        Args:
            optimizer: The optimizer that makes the update.
            gradients: One for each variable, of its shape.
            variables: The variables to update.
            when: A boolean scalar tensor. If it is false, variables and optimizer stay as they were. None means always.
        """
        if when is None:
            return optimizer.apply(gradients, variables)
        # It always updates, and then selects the old or new values. A branch would make the host wait for the GPU.
        before = [(variable, tf.convert_to_tensor(variable)) for variable in (*variables, *optimizer.variables)]
        optimizer.apply(gradients, variables)
        for variable, old in before:
            variable.assign(tf.where(when, variable, old))

    def _sum(self, buffer: tf.Tensor) -> tf.Tensor:
        return buffer


def copied_to(device: str, arrays: dict[str, np.ndarray]) -> dict[str, tf.Tensor]:
    """Copies the arrays to a device, as tensors.

    It returns when the copies have arrived, which on a GPU is after all the work that was queued before them.
    """
    with tf.device("CPU:0"):
        tensors = {name: tf.constant(array) for name, array in arrays.items()}
    with tf.device(device):  # An op does the copy, so that other threads can run meanwhile.
        return {name: tf.identity(tensor) for name, tensor in tensors.items()}
