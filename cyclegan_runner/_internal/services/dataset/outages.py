"""Tells a bad file from a disk that is unreachable for a while. Only a bad file may be replaced or left out."""

import os
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

import tenacity

from cyclegan_runner._internal.ground.run_errors import UnreadableError
from cyclegan_runner._internal.services.pictures.decoded import ImageError

T = TypeVar("T")
_FLICKER_SECONDS = 3  # How long one file may be missing before it counts as deleted.


class DiskWatch:
    """Runs reads, and tells whether a failure is the file's or the disk's by trying files that were read lately."""

    def __init__(self) -> None:
        self._known_good: deque[str] = deque(maxlen=8)  # Files read lately. If these fail too, the disk is at fault.

    def read(self, paths: list[str], read: Callable[[], T], is_known_bad: bool = False) -> T:
        """Calls `read`, which reads these files. Raises an ImageError for a bad one, and an OSError in an outage."""
        deadline = time.monotonic() + (_FLICKER_SECONDS if self._known_good and not is_known_bad else 0)
        while True:
            is_last_try = time.monotonic() >= deadline
            try:
                found = read()
            except ImageError as error:
                if not isinstance(refusal := error.__cause__, OSError):
                    raise
                if self._is_away(paths):
                    raise refusal from None
                if is_last_try:
                    raise
                time.sleep(0.2)
            else:
                self._known_good.extend(paths)
                return found

    def read_patiently(self, paths: list[str], read: Callable[[], T], seconds: float) -> T:
        """Reads held-out files, waiting up to `seconds` for the disk. Raises an UnreadableError for a bad file."""
        tries = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OSError),
            wait=tenacity.wait_fixed(1),
            stop=tenacity.stop_after_delay(seconds),
            reraise=True,
        )
        try:
            return tries(self.read, paths, read)
        except ImageError as error:
            raise UnreadableError(str(error)) from None

    def _is_away(self, paths: list[str]) -> bool:
        others = set(self._known_good.copy()).difference(paths)
        folders_are_there = all(os.path.isdir(os.path.dirname(path)) for path in paths)
        return not folders_are_there or (bool(others) and not any(map(_can_be_read, others)))


def _can_be_read(path: str) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            return bool(file.read(1))
    except OSError:
        return False
