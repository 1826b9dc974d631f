"""Divides a step's work among a CPU's cores.

A small op runs no faster on several cores. So the step is cut into *lanes* that run side by side: its independent
passes, such as CycleGAN's two directions, times the equal shares into which narrow networks cut their batch. Only
with fewer lanes than cores does each op also spread its work, over one pool of all the cores.
"""

import contextlib
import os

from cyclegan_runner._internal.ground.methods.method import Method
from cyclegan_runner._internal.ground.methods.networks import generator_named
from cyclegan_runner._internal.services.cluster.devices import load_tensorflow
from cyclegan_runner.utils.schema import Config

_shares = 1


def divide_cores(config: Config, method: Method, replicas: int) -> None:
    """Chooses the lanes for the networks that are built next. Call it before TensorFlow runs its first op."""
    global _shares
    threading, batch = load_tensorflow().config.threading, config.trainer.batch_size
    cores = threading.get_inter_op_parallelism_threads() or len(os.sched_getaffinity(0))  # A rank has only some.
    passes = method.parallel_passes * replicas
    most = cores // passes if generator_named(config.model.generator.model).is_narrow else 1
    _shares = max((count for count in range(1, most + 1) if batch % count == 0), default=1)
    is_open = not threading.get_intra_op_parallelism_threads() and "TF_NUM_INTRAOP_THREADS" not in os.environ
    if is_open and passes * _shares >= cores:
        with contextlib.suppress(RuntimeError):  # TensorFlow has started already.
            threading.set_intra_op_parallelism_threads(1)


def batch_shares() -> int:
    """Returns into how many shares `divide_cores` has cut the batch."""
    return _shares
