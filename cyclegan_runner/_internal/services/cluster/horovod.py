"""One process per device, on any number of hosts."""

import contextlib
import os
import socket
from collections import Counter
from collections.abc import Sequence

import horovod.tensorflow as hvd
import tensorflow as tf

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.project import horovod_installer
from cyclegan_runner._internal.services.cluster.cluster import Cluster, T
from cyclegan_runner._internal.services.cluster.devices import measure_gpu
from cyclegan_runner._internal.services.cluster.driver import pci_address
from cyclegan_runner._internal.services.cluster.launcher import Place
from cyclegan_runner.utils.errors import UsageError

_ENVIRONMENT = {
    "HOROVOD_FUSION_THRESHOLD": "0",  # Fusion groups tensors by timing, and so changes the rounding from run to run.
    # Finding a hung rank is the watchdog's job; these limits would take a slow first step for one.
    "HOROVOD_GLOO_TIMEOUT_SECONDS": "604800",
    "HOROVOD_STALL_CHECK_DISABLE": "1",
    "HOROVOD_LOG_LEVEL": "fatal",
    "HOROVOD_ENABLE_ASYNC_COMPLETION": "1",  # The GPU waits for NCCL's result, and the host goes on queueing work.
}
# Horovod polls the other ranks every millisecond. That takes a tenth of a core, which CPU training needs.
_WITHOUT_GPU = {"HOROVOD_CYCLE_TIME": "5"}


def back_ends() -> list[str]:
    """Returns which of Gloo, MPI and NCCL this Horovod was built with."""
    built = {"Gloo": hvd.gloo_built(), "MPI": hvd.mpi_built(), "NCCL": hvd.nccl_built()}
    return [name for name, present in built.items() if present]


def _gpu_identity(index: int) -> str:
    return pci_address(index) or f"{index} of {os.environ.get('CUDA_VISIBLE_DEVICES')}"


class Horovod(Cluster):
    """One rank of a Horovod job, with one device."""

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
        self._through_host = False
        super().__init__(bool(gpus), self._survey(device, _gpu_identity(gpus[0]) if gpus else None))
        self.gpus = self.gather(measure_gpu(gpus[0])) if gpus else []
        """Every rank's GPU."""

    def _survey(self, device: str, gpu: str | None) -> str:
        """Checks that the ranks' devices go together, and describes them."""
        ranks = self.gather((socket.gethostname(), device, gpu))
        without = [rank for rank, (_, _, gpu) in enumerate(ranks) if gpu is None]
        if 0 < len(without) < self.size:
            raise UsageError(f"ranks {without} have no GPU, and the others do. Run the `check` command on their host.")
        sharing = [(count, host) for (host, _, gpu), count in Counter(ranks).items() if gpu and count > 1]
        self._through_host = bool(sharing)  # NCCL refuses two ranks on one GPU.
        if sharing and self.is_master:
            log.warning(
                "%d ranks share one GPU on %s, so gradients pass through host memory, without NCCL.", *sharing[0]
            )
        elif gpu and self.size > 1 and not hvd.nccl_built() and self.is_master:
            log.warning(
                "this Horovod has no NCCL, so each step copies all gradients to host memory and back (113 MB each way "
                "at the paper's settings), while the GPUs wait. `check --step` times that. To fix it, run: %s --nccl",
                horovod_installer(),
            )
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

    def _sum(self, buffer: tf.Tensor) -> tf.Tensor:
        with tf.device("CPU:0") if self._through_host else contextlib.nullcontext():
            return hvd.allreduce(buffer, op=hvd.Sum)
