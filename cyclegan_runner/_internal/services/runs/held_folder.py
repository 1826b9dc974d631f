"""A live run's folder, which someone may rename or delete, and then use the name for another run."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from cyclegan_runner._internal.services.runs.folder import RunFolder, timestamped
from cyclegan_runner._internal.services.runs.status import Status

_AWAY_SECONDS, _EMPTIED_SECONDS = 300, 10  # How long to wait for a missing folder, and a missing status.json.


class HeldFolder(RunFolder):
    """A run folder whose paths follow it if it is renamed. If it is deleted, they lead to a new `.rescued-` folder."""

    def __init__(self, path: Path) -> None:
        self.first_path = self._path = path
        self.has_moved = False
        self._launch: str | None = None
        self._path_lock = threading.RLock()

    def hold(self, launch: str, on_move: Callable[[RunFolder], None]) -> None:
        """Starts to follow the folder.

        `launch` is the id in status.json. `on_move` is called with a new folder before it is written to.
        """
        self._handle = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY)
        self._launch, self._on_move = launch, on_move

    def let_go(self) -> None:
        with self._path_lock:
            if self._launch:
                self._launch = None
                os.close(self._handle)

    @property
    def path(self) -> Path:
        with self._path_lock:
            if self._launch and (found := self._find()) != self._path:
                self._path, self.has_moved = found, True
                self._on_move(RunFolder(found))
            return self._path

    def _find(self) -> Path:
        began = time.monotonic()
        while (holder := _launch_in(self._path)) != self._launch:
            renamed = os.readlink(f"/proc/self/fd/{self._handle}")
            if _launch_in(Path(renamed)) == self._launch:
                return self._path if Path(renamed) == self._path.resolve() else Path(renamed)
            patience = _EMPTIED_SECONDS if _has_lost_its_status(renamed) else _AWAY_SECONDS
            if holder is not None or renamed.endswith(" (deleted)") or time.monotonic() - began > patience:
                return timestamped(self.first_path.parent, f"{self.first_path.name}.rescued-")
            time.sleep(0.2)
        return self._path


def _launch_in(path: Path) -> str | None:
    status = Status.read(RunFolder(path))
    return status.launch if status else None


def _has_lost_its_status(folder: str) -> bool:
    try:
        return "status.json" not in os.listdir(folder)
    except OSError:
        return False
