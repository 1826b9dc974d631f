"""What the system, the scheduler and NVIDIA's driver say of this process's GPUs, without TensorFlow.

The driver numbers GPUs as TensorFlow does, after `CUDA_VISIBLE_DEVICES` and MIG. nvidia-smi does not.
"""

import ctypes
import os
from pathlib import Path

_DEVICE_FILES = Path("/dev")
_WSL_DRIVER = Path("/usr/lib/wsl/lib/libcuda.so.1")


def gpus_are_off() -> bool:
    """Whether this process is to use no GPU, whatever the machine has."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return "SLURM_JOB_ID" in os.environ and not _job_has_gpus()
    return visible.strip() in ("", "NoDevFiles") or visible.startswith("-")  # SLURM has used "NoDevFiles" for none.


def may_have_gpu() -> bool:
    """Whether TensorFlow is worth asking for GPUs. This is quick, and does not start CUDA."""
    return not gpus_are_off() and (_shows_gpu() or _library() is not None)


def has_gpu() -> bool:
    """Whether this process has been given a GPU, usable or not. This starts CUDA."""
    return not gpus_are_off() and (_shows_gpu() or _device(0) is not None)


def pci_address(index: int) -> str | None:
    """Returns a GPU's address on the PCI bus, or None."""
    cuda, device, address = _library(), _device(index), ctypes.create_string_buffer(32)
    if cuda is None or device is None or cuda.cuDeviceGetPCIBusId(address, 32, device):
        return None
    return address.value.decode().lower()


def memory_of(index: int) -> int:
    """Returns the bytes of memory that a GPU or a MIG instance has, or 0 if the driver does not say."""
    cuda, device, size = _library(), _device(index), ctypes.c_size_t()
    if cuda is not None and device is not None:
        cuda.cuDeviceTotalMem_v2(ctypes.byref(size), device)
    return size.value


def _shows_gpu() -> bool:
    """Whether there is a sign of a GPU that needs no working driver."""
    # WSL2 has /dev/dxg for any maker's card. /proc and /sys would also show a card that a container was not given.
    is_in_wsl = (_DEVICE_FILES / "dxg").exists() and _WSL_DRIVER.exists()
    return is_in_wsl or _job_has_gpus() or any(_DEVICE_FILES.glob("nvidia[0-9]*"))


def _job_has_gpus() -> bool:
    has_ids = os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")
    return bool(has_ids) or os.environ.get("SLURM_GPUS_ON_NODE", "0") not in ("", "0")


def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _device(index: int) -> ctypes.c_int | None:
    cuda, device = _library(), ctypes.c_int()
    return None if cuda is None or cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), index) else device
