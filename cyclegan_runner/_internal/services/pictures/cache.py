"""Keeps decoded pixels in memory, up to a size."""

import threading
from collections.abc import Hashable
from typing import Any

from cyclegan_runner._internal.services.pictures.shelf import Shelf


class Cache:
    """A thread-safe store of limited size.

    When full it takes nothing new, which suits shuffled passes best. With `evicts`, it drops its oldest entries
    instead.
    """

    def __init__(self, megabytes: float = 0, evicts: bool = False) -> None:
        self._room, self._evicts = megabytes * 1e6, evicts
        self._entries: dict[Hashable, tuple[Any, int]] = {}
        self._lock = threading.Lock()
        self.shelf = Shelf() if megabytes else None
        """The disk, where a caller may put the arrays that memory has no room for."""

    @property
    def is_full(self) -> bool:
        return not self.shelf or self.shelf.is_full

    def get(self, key: Hashable) -> Any:
        return self._entries.get(key, (None,))[0]

    def put(self, key: Hashable, value: Any, size: int) -> bool:
        """Keeps a value that takes `size` bytes of memory, if there is room. Returns whether it is kept."""
        with self._lock:
            if key in self._entries:
                return True
            while self._evicts and self._entries and size > self._room:
                self._room += self._entries.pop(next(iter(self._entries)))[1]
            if size > self._room:
                return False
            self._entries[key] = value, size
            self._room -= size
            return True
