"""Reads a split's items. It replaces a bad file with another, and tells a bad file from a disk outage."""

import copy
import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import numpy as np
import tenacity

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.ground.run_errors import UnreadableError
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner.data_loader._items import Items, NewRng, Pictures
from cyclegan_runner.data_loader._layout import Location
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

T = TypeVar("T")

MAX_BAD_SHARE = 0.05
_FLICKER_SECONDS = 3  # How long one file may be missing before it counts as deleted.
_CHECKED_WINDOWS = 16


class Source(Items):
    def __init__(
        self, settings: DatasetConfig, locations: dict[str, Location], cache: Cache, is_training: bool
    ) -> None:
        """Training images are read with their masks, and too many bad ones are an error."""
        super().__init__(settings, locations, cache, with_masks=is_training)
        self.bad: dict[int, str] = {}
        self._strict = is_training
        self._lock = threading.Lock()
        self._known_good: deque[str] = deque(maxlen=8)  # Files read lately. If these fail too, the disk is at fault.

    def subset(self, chosen: Sequence[int], is_training: bool) -> Self:
        """The items of these files, numbered anew."""
        subset = copy.copy(self)
        subset._keep(chosen)  # noqa: SLF001
        subset.bad, subset._strict = {}, is_training  # noqa: SLF001
        return subset

    def read_or_replace(self, item: int, new_rng: NewRng | None = None) -> tuple[int, Pictures]:
        """Reads the item or, if it is bad, a replacement that is the same on every run. Returns its number too.

        While the disk is away it raises the system's error, since a replacement would change the run.
        """
        for candidate in self._candidates(item):
            try:
                return candidate, self._unless_away(candidate, functools.partial(self.read, candidate, new_rng))
            except ImageError as error:
                self._note_bad(candidate, str(error))
        raise self._too_many_bad()

    def count_bad(self, split: str) -> int:
        """Reads every file, and warns of each that cannot be used. Of a scene or slide it reads a few windows."""

        def is_bad(items: range) -> bool:
            try:
                sum(1 for _ in self.read_through(items, _CHECKED_WINDOWS))
            except ImageError as error:
                log.warning("%s", error)
                return True
            return False

        threads, files = ThreadPoolExecutor(), self.by_file()
        try:
            bad = sum(with_progress(threads.map(is_bad, files), len(files), "Reading"))
        finally:
            threads.shutdown(cancel_futures=True)
        folders = " and ".join(dict.fromkeys(map(str, self.folders.values())))
        log.info("Images: %d in %s, %d of them bad (%s).", len(self), folders, bad, split)
        return bad

    def patiently(self, item: int, read: Callable[[], T], seconds: float) -> T:
        """For a held-out item. It waits this long for a disk, and never replaces a file: that would change a score."""
        tries = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OSError),
            wait=tenacity.wait_fixed(1),
            stop=tenacity.stop_after_delay(seconds),
            reraise=True,
        )
        try:
            return tries(self._unless_away, item, read)
        except ImageError as error:
            raise UnreadableError(str(error)) from None

    def _unless_away(self, item: int, read: Callable[[], T]) -> T:
        """Raises an ImageError for a bad file, and the system's error while the disk is away."""
        deadline = time.monotonic() + (_FLICKER_SECONDS if self._known_good and item not in self.bad else 0)
        while True:
            is_last_try = time.monotonic() >= deadline
            try:
                found = read()
            except ImageError as error:
                if not isinstance(refusal := error.__cause__, OSError):
                    raise
                if self._is_away(item):
                    raise refusal from None
                if is_last_try:
                    raise
                time.sleep(0.2)
            else:
                self._known_good.extend(self.paths(item))
                return found

    def _is_away(self, item: int) -> bool:
        paths = self.paths(item)
        others = set(self._known_good.copy()).difference(paths)
        folders_are_there = all(os.path.isdir(os.path.dirname(path)) for path in paths)
        return not folders_are_there or (bool(others) and not any(map(_can_be_read, others)))

    def _candidates(self, item: int) -> Iterator[int]:
        yield item
        yield from map(int, np.random.default_rng(item).permutation(len(self)))

    def _note_bad(self, item: int, problem: str) -> None:
        with self._lock:
            if item not in self.bad and problem not in self.bad.values():
                log.warning("%s. Another image takes its place.", problem)
            self.bad[item] = problem
            if self._strict and len(self.bad) > MAX_BAD_SHARE * len(self):
                raise self._too_many_bad()

    def _too_many_bad(self) -> UsageError:
        folders = some_of(self.folders.values())
        return UsageError(
            f"over {MAX_BAD_SHARE:.0%} of the {len(self)} images in {folders} cannot be used: "
            f"{some_of(dict.fromkeys(self.bad.values()), limit=3)}. "
            "Repair or remove them; the `check` command lists them all."
        )


def _can_be_read(path: str) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            return bool(file.read(1))
    except OSError:
        return False
