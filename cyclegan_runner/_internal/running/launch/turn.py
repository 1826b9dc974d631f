"""One run at a time in a process. Two would share its random generators, its log and its signals."""

import contextlib
import threading
from collections.abc import Iterator

from cyclegan_runner.utils.errors import UsageError

_turn = threading.RLock()


@contextlib.contextmanager
def only_training_thread() -> Iterator[None]:
    """Refuses while another thread is in such a block."""
    if not _turn.acquire(blocking=False):
        raise UsageError(
            "another thread of this process is training. Wait for its end, or give each run a process of its own, "
            "as the sweep command does."
        )
    try:
        yield
    finally:
        _turn.release()
