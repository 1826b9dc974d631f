"""A rank's process on the watchdog's own host."""

import asyncio
import contextlib
import os
import signal
from collections import deque

import psutil

from cyclegan_runner._internal.ground.system.processes import state_of
from cyclegan_runner._internal.running.watchdog.causes import describe_death, main_stack, out_of_memory_kills
from cyclegan_runner._internal.running.watchdog.messages import Died, Hello


class LocalRank:
    """The watchdog's handle on a rank's process: it can see its state, read its stack and signal it."""

    def __init__(self, hello: Hello, writer: asyncio.StreamWriter) -> None:
        self.number = hello.rank
        self.writer = writer
        self._memory_kills = deque([out_of_memory_kills()], maxlen=10)  # The host's count, at each of the last 10 s.
        self._process: psutil.Process | None = None
        self._stacks: int | None = None
        with contextlib.suppress(psutil.Error):
            self._process = psutil.Process(hello.pid)
        with contextlib.suppress(OSError):
            self._stacks = os.open(hello.stacks, os.O_RDONLY)
            os.unlink(hello.stacks)

    def status(self) -> str | None:
        """Returns the process's state. None if it cannot be seen; only its closed socket then shows its death."""
        return state_of(self._process) if self._process else None

    def is_gone(self) -> bool:
        return self.status() == psutil.STATUS_DEAD

    def note_alive(self) -> None:
        """Notes the host's count of out-of-memory kills each second, so that an old kill is not blamed later."""
        self._memory_kills.append(out_of_memory_kills())

    def death(self) -> Died:
        for_memory = out_of_memory_kills() > self._memory_kills[0]
        return Died(self.number, describe_death(self._read_stacks(), for_memory))

    async def stack(self) -> str:
        """Makes a hung rank write its stack, and returns that. A rank that was suspended is then killed."""
        was_stopped = self.status() == psutil.STATUS_STOPPED
        self._read_stacks()
        self.signal(signal.SIGUSR2)
        self.signal(signal.SIGCONT)
        await asyncio.sleep(0.3)
        if was_stopped:
            self.signal(signal.SIGKILL)  # SIGCONT has woken it, but it has been declared hung and must not train on.
        return main_stack(self._read_stacks())

    def signal(self, number: int) -> None:
        with contextlib.suppress(psutil.Error):
            if self._process:
                self._process.send_signal(number)  # psutil checks that the pid has not been reused.

    def _read_stacks(self) -> str:
        return "" if self._stacks is None else os.read(self._stacks, 1 << 20).decode(errors="replace")
