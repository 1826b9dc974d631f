"""Keeps a closed pipe or an unwritable home folder from ending a run."""

import contextlib
import io
import os
import select
import sys
import tempfile
from pathlib import Path
from typing import Any

_READER_SECONDS = 5
_CACHES = {"HF_HOME": ".cache/huggingface", "MPLCONFIGDIR": ".config/matplotlib", "CUDA_CACHE_PATH": ".nv/ComputeCache"}


class _Output(io.FileIO):
    """Drops output that nobody reads. After `horovodrun … | head`, a rank's pipe would fill up and block it."""

    _is_full = False

    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            self._is_full = not select.select([], [self], [], 0 if self._is_full else _READER_SECONDS)[1]
            if not self._is_full:
                return super().write(data[: select.PIPE_BUF]) or 0  # A pipe with any room takes that much at once.
        return len(data)


def outlive_readers_of_output() -> None:
    """Replaces stdout and stderr, so that printing never fails or blocks when their reader has gone."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        if (stream := getattr(sys, name)) and stream is getattr(sys, f"__{name}__"):
            with contextlib.suppress(OSError):
                stream.flush()
            buffer = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True))


def find_writable_caches() -> None:
    """Points libraries' caches at the working folder if the home is read-only, as under `docker run --user`."""
    home = os.path.expanduser("~")
    if os.access(home, os.W_OK) or "XDG_CACHE_HOME" in os.environ:
        return
    for name, usual in _CACHES.items():
        # A Docker image may bring its own cache.
        if name not in os.environ and not os.access(Path(home, usual), os.R_OK):
            spare = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp())
            os.environ[name] = str(spare / ".cache" / Path(usual).name)
