"""Sets up this process's devices, and picks the `Cluster` that suits them."""

import contextlib
import functools
from typing import TYPE_CHECKING

from cyclegan_runner._internal.services.cluster.devices import (
    claim_devices,
    describe_gpu,
    load_tensorflow,
    warn_of_new_cards,
)
from cyclegan_runner._internal.services.cluster.launcher import check_launch, find_place
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

if TYPE_CHECKING:
    from cyclegan_runner._internal.services.cluster.cluster import Cluster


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
        with contextlib.suppress(UsageError):
            connect(False, 1, False)
