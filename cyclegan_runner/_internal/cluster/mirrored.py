"""Several devices in one process."""

import contextlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.cluster.cluster import Cluster, T


class Mirrored(Cluster):
    def __init__(self, count: int, on_gpu: bool, description: str) -> None:
        super().__init__(on_gpu, description)
        self.local_replicas = count
        self._devices = [device.name for device in tf.config.list_logical_devices("GPU" if on_gpu else "CPU")]
        self._strategy = tf.distribute.MirroredStrategy(self._devices)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        scope: contextlib.AbstractContextManager[Any] = self._strategy.scope()
        return scope

    def distribute(self, batch: dict[str, np.ndarray]) -> Any:
        def share(context: Any) -> dict[str, tf.Tensor]:
            index = context.replica_id_in_sync_group
            with tf.device(self._devices[index]):
                return {name: tf.identity(np.split(rows, self.local_replicas)[index]) for name, rows in batch.items()}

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

    def average(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        return list(tf.distribute.get_replica_context().all_reduce("mean", tensors))

    def apply(self, optimizer: keras.Optimizer, gradients: list[tf.Tensor], variables: list[Any], when: Any) -> None:
        def on_each(shares: list[tf.Tensor]) -> None:
            optimizer.apply(shares, variables)

        # The optimizer synchronises the replicas, which cannot happen inside one replica's branch.
        def on_all(strategy: Any, shares: Any, when: Any) -> None:
            def update() -> None:
                strategy.extended.call_for_each_replica(on_each, args=(shares,))

            tf.cond(strategy.experimental_local_results(when)[0], update, lambda: None)

        # A Keras optimizer sums over the replicas once more, so each hands in its share.
        shares = [gradient / self.local_replicas for gradient in gradients]
        if when is None:
            return on_each(shares)
        tf.distribute.get_replica_context().merge_call(on_all, args=(shares, when))
