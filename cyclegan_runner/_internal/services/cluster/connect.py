"""Sets up this process's devices, and picks the `Cluster` that suits them."""

import functools
import json
import os
import subprocess
from typing import TYPE_CHECKING, cast

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.processes import start_own
from cyclegan_runner._internal.services.cluster.devices import (
    Gpu,
    UnusableGpuError,
    choose_gpus,
    claim_devices,
    describe_gpu,
    load_tensorflow,
    measure_gpu,
    visible_gpus,
    warn_of_new_cards,
)
from cyclegan_runner._internal.services.cluster.driver import may_have_gpu
from cyclegan_runner._internal.services.cluster.launcher import check_launch, find_place
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

if TYPE_CHECKING:
    from cyclegan_runner._internal.services.cluster.cluster import Cluster
    from cyclegan_runner._internal.services.cluster.horovod import Horovod


@functools.cache
def connect(use_horovod: bool, gpus: int, cpu: bool) -> "Cluster":
    """Loads TensorFlow and sets up its devices. Under Horovod, waits for the other ranks."""
    place = find_place()
    check_launch(place, use_horovod)
    chosen = claim_devices(gpus, cpu, place if use_horovod else None)
    warn_of_new_cards(chosen)
    names = ", ".join(map(describe_gpu, chosen))
    if use_horovod:
        from cyclegan_runner._internal.services.cluster.horovod import Horovod

        return Horovod(place, chosen, names or "the CPU")
    if gpus > 1:
        from cyclegan_runner._internal.services.cluster.mirrored import Mirrored

        return Mirrored(gpus, bool(chosen), names or f"{gpus} logical CPU devices")
    from cyclegan_runner._internal.services.cluster.cluster import Cluster

    return Cluster(bool(chosen), names or ("the CPU" if cpu else "the CPU (no GPU was found)"))


def connect_for(config: Config, cpu: bool) -> "Cluster":
    """Sets up the devices that the config trains on, and returns their `Cluster`."""
    horovod = config.trainer.use_horovod
    return connect(horovod, 1 if horovod else config.trainer.n_gpus, cpu)


def connect_if_free(config: Config | None = None, cpu: bool = False) -> None:
    """Sets up the config's devices, unless this process has its devices already.

    Without a config it takes one device, since any will do for translating or scoring.
    """
    if config and not connect.cache_info().currsize:
        connect_for(config, cpu)
    load_tensorflow()
    if not connect.cache_info().currsize:
        try:
            connect(False, 1, cpu)
        except UnusableGpuError:  # The results are the same, and such callers have no `cpu` to give.
            log.warning("there is a GPU here, but TensorFlow cannot use it, so this runs on the CPU.")
        except UsageError:  # The program has started TensorFlow itself.
            pass


def connect_if_gpu(cpu: bool) -> None:
    """Sets up one GPU for translating, if there may be one. On a CPU, TensorFlow is loaded only when it is needed."""
    check_launch(find_place(), False)
    if cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if may_have_gpu():
        connect(False, 1, False)


def training_gpus(config: Config, cpu: bool) -> list[Gpu]:
    """Returns the GPUs that the config will train on, or none for the CPU.

    Several Horovod ranks set up their devices for this, since each may see only its own. Otherwise no device is taken.
    """
    if cpu or not may_have_gpu():
        return []
    if config.trainer.use_horovod and find_place().size > 1:
        return cast("Horovod", connect_for(config, cpu)).gpus
    gpus = _gpus_seen_by_child()
    wanted = 1 if config.trainer.use_horovod else config.trainer.n_gpus
    return [gpus[index] for index in choose_gpus(len(gpus), wanted, None)]


@functools.cache
def _gpus_seen_by_child() -> list[Gpu]:
    """Asks TensorFlow in a child process. Once CUDA has started in this one, it could not fork or change its GPUs."""
    # The child's standard error is ours, so that TF_CPP_MIN_LOG_LEVEL=0 shows why a GPU cannot be used.
    child = start_own(f"{__name__}:_print_gpus", stdout=subprocess.PIPE, stderr=None)
    output = child.communicate()[0]
    if child.returncode:
        raise UnusableGpuError
    return [Gpu(*facts) for facts in json.loads(output.splitlines()[-1])]


def _print_gpus() -> None:
    try:
        print(json.dumps([measure_gpu(index) for index in range(len(visible_gpus()))]))
    except UnusableGpuError:
        raise SystemExit(2) from None
