"""Several devices in one process."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.optimizers.base_optimizer import BaseOptimizer

from cyclegan_runner._internal.services.cluster.cluster import Cluster, T, copied_to


class Mirrored(Cluster):
    """Several devices in one process, through TensorFlow's `MirroredStrategy`."""

    def __init__(self, count: int, on_gpu: bool, description: str) -> None:
        super().__init__(on_gpu, description)
        self.local_replicas = count
        self._devices = [device.name for device in tf.config.list_logical_devices("GPU" if on_gpu else "CPU")]
        # The host waits for this op. XLA's all-reduce would not help: a step across devices ends in a copy that waits.
        nccl = tf.distribute.NcclAllReduce(num_packs=0) if on_gpu else None  # The buffer is packed already.
        self._strategy = tf.distribute.MirroredStrategy(self._devices, nccl)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        scope: contextlib.AbstractContextManager[Any] = self._strategy.scope()
        return scope

    def distribute(self, batch: dict[str, np.ndarray]) -> Any:
        def share(context: Any) -> dict[str, tf.Tensor]:
            index = context.replica_id_in_sync_group
            arrays = {name: np.split(rows, self.local_replicas)[index] for name, rows in batch.items()}
            return copied_to(self._devices[index], arrays)

        return self._strategy.experimental_distribute_values_from_function(share)

    def local_variables(self, initial: np.ndarray) -> list[tf.Variable]:
        variables = []
        for device in self._devices:
            with tf.device(device):
                variables.append(tf.Variable(initial, trainable=False))
        return variables

    def run(self, step: Callable[..., T], *arguments: Any) -> T:
        result: T = self._strategy.experimental_local_results(self._strategy.run(step, arguments))[0]
        return result

    def local_replica(self) -> int:
        return int(tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group))

    def apply(self, optimizer: keras.Optimizer, gradients: list[tf.Tensor], variables: list[Any], when: Any) -> None:
        # Under a strategy, Keras would sum the gradients over the replicas once more, and update all copies together.
        # The base class's versions of these two methods let each replica update its own copy.
        for method in ("_backend_update_step", "_apply_weight_decay"):
            setattr(optimizer, method, functools.partial(getattr(BaseOptimizer, method), optimizer))
        super().apply(optimizer, gradients, variables, when)

    def _sum(self, buffer: tf.Tensor) -> tf.Tensor:
        total = tf.distribute.get_replica_context().all_reduce("sum", buffer)
        if tf.is_symbolic_tensor(total):  # Keep the op: if one replica's were pruned, NCCL would hang.
            total.graph.control_outputs.append(total.op)
        return total
