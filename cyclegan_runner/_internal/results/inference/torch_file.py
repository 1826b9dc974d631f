"""Reads the tensors in a PyTorch file, in its zip or its older format, without PyTorch.

The file is a pickle, which can name any function to call. Only the few that rebuild tensors are honoured,
each by a harmless stand-in, so nothing in the file ever runs.
"""

import math
import pickle
import struct
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cyclegan_runner.utils.errors import UsageError

MAX_BYTES = 10**9
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "<u2", "Long": "<i8", "Int": "<i4"}


class _Storage(NamedTuple):
    """A reference to one block of bytes in the file."""

    key: str
    dtype: str


@dataclass(frozen=True)
class _Tensor:
    """Where a tensor's values lie in a storage, which may not have been read yet."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self, data: bytes) -> np.ndarray:
        dtype = np.dtype(self.storage.dtype)
        if np.prod(self.shape, dtype=float) * dtype.itemsize > len(data):
            raise ValueError("a tensor is larger than its storage")
        # NumPy checks that the view stays inside the buffer.
        view = np.ndarray(
            self.shape, dtype, data, self.offset * dtype.itemsize, [s * dtype.itemsize for s in self.strides]
        )
        return (view.astype("<u4") << 16).view("<f4") if dtype == "<u2" else view.astype(np.float32)


class _Unpickler(pickle.Unpickler):
    """Unpickles only the parts of a state dict, and refuses every other class and function."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _Tensor(storage, offset, tuple(shape), tuple(strides))
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module in ("torch", "torch.cuda") and name.removesuffix("Storage") in _STORAGE_TYPES:
            return _STORAGE_TYPES[name.removesuffix("Storage")]
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain tensors are loaded")

    def persistent_load(self, identity: Any) -> _Storage:
        _kind, dtype, key, _device, _count, *view = identity
        if dtype not in _STORAGE_TYPES.values() or any(view):
            raise pickle.UnpicklingError("it has a kind of storage that is not supported")
        return self.storages.setdefault(key, _Storage(key, dtype))


def refuse_if_too_large(path: Path) -> None:
    if path.is_file() and (size := path.stat().st_size) > MAX_BYTES:
        raise UsageError(
            f"{path} has {size / 1e9:.2f} GB, over the limit of {MAX_BYTES / 1e9:g} GB. "
            "Give a generator's file, such as latest_net_G_A.pth, which has about 45 MB."
        )


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Returns the file's tensors as float32 arrays, by name. Raises a UsageError if it is not a state dict."""
    refuse_if_too_large(path)
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            state, data = _read_zip(file) if is_zip else _read_legacy(file)
        tensors = {str(key): value for key, value in state.items() if isinstance(value, _Tensor)}
        # Tensors may be views of one storage, so together they can outgrow the file.
        if sum(4 * math.prod(tensor.shape) for tensor in tensors.values()) > 2 * MAX_BYTES:
            raise ValueError("its tensors are far larger than the file")
        return {key: tensor.array(data[tensor.storage.key]) for key, tensor in tensors.items()}
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # A damaged pickle can raise anything.
        raise UsageError(
            f"{path} is not a PyTorch state dict: {error}. Give a generator's file, such as latest_net_G_A.pth."
        ) from None


def _read_zip(file: IO[bytes]) -> tuple[Any, dict[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        index = next(name for name in archive.namelist() if name.endswith("data.pkl"))
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("PyTorch does not compress its files, and this one is")
        unpickler = _Unpickler(archive.open(index))
        state = unpickler.load()
        return state, {key: archive.read(f"{index.removesuffix('.pkl')}/{key}") for key in unpickler.storages}


def _read_legacy(file: IO[bytes]) -> tuple[Any, dict[str, bytes]]:
    """Reads PyTorch's older format: five pickles in a row, and then each storage's length and bytes."""
    if _Unpickler(file).load() != _LEGACY_MAGIC:
        raise ValueError("it does not start as one")
    _protocol, _system = _Unpickler(file).load(), _Unpickler(file).load()
    unpickler = _Unpickler(file)
    state, data = unpickler.load(), {}
    for key in _Unpickler(file).load():
        (count,) = struct.unpack("<Q", file.read(8))
        data[key] = file.read(count * np.dtype(unpickler.storages[key].dtype).itemsize)
    return state, data
