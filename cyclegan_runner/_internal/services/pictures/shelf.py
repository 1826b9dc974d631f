"""Keeps arrays on a local disk, for a cache whose memory is full.

The files have no names, so no other user can open them, and they vanish with the process, however that ends. The system
holds as much of them in memory as the job's limit allows.
"""

import contextlib
import mmap
import os
import shutil
import tempfile
import threading
from pathlib import Path
from typing import IO

import numpy as np
import psutil

from cyclegan_runner._internal.ground.log.console import log

_FILE_BYTES = 2**30  # A process may have only some thousand maps, so many arrays share one.
_ALIGNMENT = 64
_LEFT_FREE = 0.5  # The share of the disk's free space that stays free, for checkpoints and other jobs.


class Shelf:
    """Stores arrays for as long as they are in use. Several threads may call it."""

    def __init__(self) -> None:
        self.is_full = False
        self._lock, self._files = threading.Lock(), contextlib.ExitStack()
        self._file: IO[bytes]
        self._map: mmap.mmap | None = None
        self._used = 0
        self._free_at_first: int | None = None

    def stored(self, values: np.ndarray) -> np.ndarray | None:
        """Returns an equal, read-only array that lies on the disk, or None if there is no room."""
        with self._lock:
            try:
                return None if self.is_full else self._written(np.ascontiguousarray(values))
            except OSError as error:
                self.is_full = True
                log.warning(
                    "the decoded pictures outgrow the cache and the temporary folder (%s), so the rest are decoded at "
                    "each use, which is slow. Set TMPDIR to a local disk with room, or raise dataset.cache_megabytes.",
                    error.strerror or error,
                )
                return None

    def __del__(self) -> None:
        self._files.close()

    def _written(self, values: np.ndarray) -> np.ndarray:
        if self._map is None or self._used + values.nbytes > len(self._map):
            self._begin_file(max(_FILE_BYTES, values.nbytes))
        assert self._map is not None
        start, self._used = self._used, self._used + -(-values.nbytes // _ALIGNMENT) * _ALIGNMENT
        self._file.seek(start)
        self._file.write(values.data)  # A write through the map would kill the process when the disk is full.
        self._file.flush()
        return np.frombuffer(self._map, values.dtype, values.size, start).reshape(values.shape)

    def _begin_file(self, size: int) -> None:
        folder = _folder_on_a_disk()
        free = shutil.disk_usage(folder).free
        self._free_at_first = self._free_at_first or free
        if free - size < _LEFT_FREE * self._free_at_first:
            raise OSError(f"half of the free space in {folder} is used")
        self._files.close()  # A map keeps its own hold on the last file.
        self._file = self._files.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self._file.truncate(size)
        self._map, self._used = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ), 0


def _folder_on_a_disk() -> Path:
    """Returns the temporary folder, or /var/tmp if the files there would only take memory."""
    kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    for folder in (Path(os.path.realpath(each)) for each in (tempfile.gettempdir(), "/var/tmp")):
        if next((kinds[each] for each in (folder, *folder.parents) if each in kinds), None) not in ("tmpfs", "ramfs"):
            return folder
    raise OSError("it is in memory")
