"""One process per device, on any number of hosts."""

import os
import socket
from collections import Counter
from collections.abc import Sequence

import horovod.tensorflow as hvd
import keras
import tensorflow as tf

from cyclegan_runner._internal.cluster.cluster import Cluster, T
from cyclegan_runner._internal.cluster.devices import pci_address
from cyclegan_runner._internal.cluster.launcher import Place
from cyclegan_runner._internal.console import log
from cyclegan_runner._internal.project import horovod_installer
from cyclegan_runner.utils.errors import UsageError

_ENVIRONMENT = {
    "HOROVOD_FUSION_THRESHOLD": "0",  # Fusion groups tensors by timing, and so changes the rounding from run to run.
    # Finding a hung rank is the watchdog's job; these limits would take a slow first step for one.
    "HOROVOD_GLOO_TIMEOUT_SECONDS": "604800",
    "HOROVOD_STALL_CHECK_DISABLE": "1",
    "HOROVOD_LOG_LEVEL": "fatal",
}
# Asking the other ranks for work every millisecond takes a tenth of a core, which a CPU needs for the step.
_WITHOUT_GPU = {"HOROVOD_CYCLE_TIME": "5"}


def back_ends() -> list[str]:
    built = {"Gloo": hvd.gloo_built(), "MPI": hvd.mpi_built(), "NCCL": hvd.nccl_built()}
    return [name for name, present in built.items() if present]


def _gpu_identity(index: int) -> str:
    return pci_address(index) or f"{index} of {os.environ.get('CUDA_VISIBLE_DEVICES')}"


class Horovod(Cluster):
    def __init__(self, place: Place, gpus: list[int], device: str) -> None:
        fix = f"Launch with horovodrun --gloo, or add MPI with: {horovod_installer()} --mpi"
        if place.size > 1 and place.launcher != "gloo" and not hvd.mpi_built():
            raise UsageError(f"this Horovod has no MPI, so each of the {place.size} ranks would train alone. {fix}")
        for name, value in (_ENVIRONMENT if gpus else _ENVIRONMENT | _WITHOUT_GPU).items():
            os.environ.setdefault(name, value)
        hvd.init()
        self.rank, self.size = hvd.rank(), hvd.size()
        if self.size != place.size:
            raise UsageError(
                f"the launcher started {place.size} rank(s), but Horovod sees {self.size}. "
                "Launch with horovodrun, Open MPI's mpirun, or srun --mpi=pmix."
            )
        super().__init__(bool(gpus), self._survey(device, _gpu_identity(gpus[0]) if gpus else None))

    def _survey(self, device: str, gpu: str | None) -> str:
        """Checks that the ranks' devices go together, and describes them."""
        ranks = self.gather((socket.gethostname(), device, gpu))
        without = [rank for rank, (_, _, gpu) in enumerate(ranks) if gpu is None]
        if 0 < len(without) < self.size:
            raise UsageError(f"ranks {without} have no GPU, and the others do. Run the `check` command on their host.")
        for (host, _, gpu), count in Counter(ranks).items():
            if gpu and count > 1:
                log.warning("%d ranks share one GPU on %s.", count, host)
        places = ", ".join(f"{device} of {host}" for host, device in dict.fromkeys(rank[:2] for rank in ranks))
        return f"{self.size} Horovod rank(s), on {places}"

    def gather(self, value: T) -> list[T]:
        with tf.device("CPU:0"):
            return list(hvd.allgather_object(value, name="gather"))

    def broadcast(self, value: T) -> T:
        with tf.device("CPU:0"):
            result: T = hvd.broadcast_object(value, name="broadcast")
        return result

    def maximum(self, numbers: Sequence[int]) -> list[int]:
        with tf.device("CPU:0"):  # So that it never waits for the GPU's queue.
            votes = hvd.allreduce(tf.constant(numbers, tf.int32), op=hvd.Max, name=f"maximum{len(numbers)}")
        return [int(vote) for vote in votes.numpy()]

    def average(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        # One flat buffer: with fusion off, it is several times faster than a tensor at a time.
        total = hvd.allreduce(tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0), op=hvd.Sum)
        pieces = tf.split(total / self.size, [tensor.shape.num_elements() for tensor in tensors])
        return [tf.reshape(piece, tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]

    def average_variables(self, variables: Sequence[keras.Variable]) -> None:
        if variables:
            means = self.average([tf.convert_to_tensor(variable) for variable in variables])
            for variable, mean in zip(variables, means, strict=True):
                variable.assign(mean)
