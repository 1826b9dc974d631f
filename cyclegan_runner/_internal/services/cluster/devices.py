"""Loads TensorFlow quietly, and gives it its devices and threads before it touches any."""

import contextlib
import functools
import gc
import importlib.metadata
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from cyclegan_runner._internal.ground.log.console import log, native_stderr_hidden
from cyclegan_runner._internal.ground.system.surroundings import find_writable_caches
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.services.cluster.driver import gpus_are_off, has_gpu, memory_of, pci_address
from cyclegan_runner._internal.services.cluster.launcher import Place
from cyclegan_runner.utils.errors import UsageError

_NEWEST_GENERATION = 9  # The highest compute capability that TensorFlow is built for: the H100's.


class Gpu(NamedTuple):
    """A GPU's memory, and the major number of its compute capability."""

    gigabytes: float
    generation: int


class UnusableGpuError(UsageError):
    """This process has been given a GPU, and TensorFlow does not see it."""

    def __init__(self) -> None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        super().__init__(
            "there is a GPU here, but TensorFlow cannot use it. Install the `gpu` extra (./scripts/run does), and "
            f"check the driver with nvidia-smi{f', and CUDA_VISIBLE_DEVICES={visible}' if visible else ''}. "
            f"TF_CPP_MIN_LOG_LEVEL=0 shows the reason. To use the CPU, add {flag('cpu', True)}."
        )


def load_tensorflow() -> Any:
    """Imports TensorFlow without its start-up messages, and returns the module."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    _point_xla_to_our_cuda()
    _keep_onednn_to_avx512()
    find_writable_caches()
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:  # The user has set it, or an earlier call has.
        import tensorflow as tf
    else:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        with native_stderr_hidden(), _never_collected():
            import tensorflow as tf

            tf.config.list_physical_devices()
        tf.get_logger().setLevel("ERROR")
    return tf


@contextlib.contextmanager
def _never_collected() -> Iterator[None]:
    """Pauses garbage collection, and exempts from it all objects that exist when the block ends.

    An import makes millions of objects that stay. Searching them for garbage again and again takes seconds.
    """
    was_on = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


@functools.cache
def _keep_onednn_to_avx512() -> None:
    """Turns oneDNN off on a CPU that has AVX2 but not AVX-512.

    With AVX2 alone, as on most desktops, oneDNN takes up to a thousand times as long for some convolutions with a
    stride or a batch of one.
    """
    if "avx2" in (flags := _cpu_flags()) and "avx512f" not in flags:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def cpu_has_bfloat16() -> bool:
    return "avx512_bf16" in _cpu_flags() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"


def _cpu_flags() -> list[str]:
    try:
        return Path("/proc/cpuinfo").read_text(encoding="utf-8").split()
    except OSError:
        return []


@functools.cache
def _point_xla_to_our_cuda() -> None:
    """Makes XLA use the `gpu` extra's CUDA.

    It would prefer the system's, even a version that cannot compile for the card.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    is_file = flags.strip() and not flags.strip().startswith("--")  # Then it names a file of flags.
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        if "xla_gpu_cuda_data_dir" not in flags and not is_file:
            cuda = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc")
            os.environ["XLA_FLAGS"] = f'{flags} --xla_gpu_cuda_data_dir="{cuda}"'.strip()


def visible_gpus() -> list[Any]:
    """Returns the GPUs that this process may use. Refuses to go on if it has some, and TensorFlow sees none."""
    gpus = list(load_tensorflow().config.list_physical_devices("GPU"))
    if not gpus and has_gpu():
        raise UnusableGpuError
    if gpus and gpus_are_off() and "CUDA_VISIBLE_DEVICES" not in os.environ:
        log.warning(
            "this SLURM job was given no GPU, so it leaves the node's alone. Ask for one with --gres=gpu:1 or, if "
            "SLURM does not share out GPUs here, name them in CUDA_VISIBLE_DEVICES."
        )
    return [] if gpus_are_off() else gpus


def choose_gpus(available: int, wanted: int, rank: Place | None) -> list[int]:
    """Returns the indices of this process's GPUs; an empty list means the CPU. `rank` is given under Horovod."""
    if rank is None:
        if wanted > max(available, 1):
            raise UsageError(
                f"{flag('gpus', wanted)} was asked for, but TensorFlow sees {available} GPU(s). "
                f"Lower {flag('gpus')}, check CUDA_VISIBLE_DEVICES, or add {flag('cpu', True)} to try it on the CPU."
            )
        return list(range(min(wanted, available)))
    if available <= 1:  # A scheduler may give each rank a GPU of its own.
        return list(range(available))
    if rank.local_size > available:
        raise UsageError(
            f"{rank.local_size} ranks run on this host, but TensorFlow sees {available} GPUs. "
            f"Start at most {available} here, or check CUDA_VISIBLE_DEVICES."
        )
    return [rank.local_rank]


def claim_devices(wanted: int, cpu: bool, rank: Place | None = None) -> list[int]:
    """Makes the chosen GPUs the only visible ones and returns their indices. With none, splits the CPU."""
    config = load_tensorflow().config
    gpus = [] if cpu else visible_gpus()
    chosen = [] if cpu else choose_gpus(len(gpus), wanted, rank)
    if not chosen:  # Reuses freed memory. Otherwise each step asks the system anew for its large tensors' pages.
        os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
        os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(psutil.virtual_memory().total >> 19))
    try:
        config.set_visible_devices([gpus[index] for index in chosen], "GPU")
        for index in chosen:
            with contextlib.suppress(RuntimeError):  # A notebook may have used this very GPU already.
                config.experimental.set_memory_growth(gpus[index], True)
        if wanted > 1 and not chosen:
            split = [config.LogicalDeviceConfiguration()] * wanted
            config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], split)
        if rank:
            _share_cores(rank, chosen)
    except RuntimeError:
        raise UsageError(
            "TensorFlow has already set up other devices in this process, and cannot change them. "
            "Keep gpus and cpu as they were, or restart Python (in a notebook: the kernel) and train first."
        ) from None
    return chosen


def describe_gpu(index: int) -> str:
    return f"GPU {index} ({_details(index).get('device_name', 'unknown model')})"


def measure_gpu(index: int) -> Gpu:
    return Gpu(memory_of(index) / 1e9, _generation(index))


def warn_of_new_cards(indices: Iterable[int]) -> None:
    """Warns of a GPU that is newer than TensorFlow's kernels. Our log level hides TensorFlow's own warning."""
    if new := [index for index in indices if _generation(index) > _NEWEST_GENERATION]:
        log.warning(
            "%s is newer than TensorFlow's kernels, so the driver compiles them first. That can take many minutes, "
            "and is not a hang. It happens once, if ~/.nv (or CUDA_CACHE_PATH) can be written and is kept.",
            describe_gpu(new[0]),
        )


def _generation(index: int) -> int:
    return int(_details(index).get("compute_capability", (0,))[0])


def _details(index: int) -> dict[str, Any]:
    config = load_tensorflow().config
    return dict(config.experimental.get_device_details(config.list_physical_devices("GPU")[index]))


def cores_near(address: str | None, pci_devices: Path = Path("/sys/bus/pci/devices")) -> set[int]:
    """Returns the CPU cores closest to the GPU at that address, or none if the system does not say."""
    try:
        spans = [span.split("-") for span in (pci_devices / str(address) / "local_cpulist").read_text().split(",")]
        return {core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)}
    except (OSError, ValueError):
        return set()


def _share_cores(rank: Place, gpus: list[int]) -> None:
    allowed = os.sched_getaffinity(0)
    if gpus and (near := cores_near(pci_address(gpus[0])) & allowed):
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), near)
    # Where the launcher has bound ranks to cores, a rank's share is no more than those.
    threads = max(1, min(len(allowed), (os.cpu_count() or 1) // rank.local_size))
    threading = load_tensorflow().config.threading
    threading.set_intra_op_parallelism_threads(threads)
    if not gpus:
        threading.set_inter_op_parallelism_threads(threads)
