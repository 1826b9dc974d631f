"""Lets a forked process, such as a PyTorch `DataLoader`'s worker, use a translator.

A network's threads do not survive a fork, so it would hang there. The work goes to a fresh process instead.
That is started with `subprocess`, since `multiprocessing` lets no daemonic process have children.
"""

import contextlib
import functools
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from cyclegan_runner.utils.errors import RunError

_FIRST_PROCESS = os.getpid()  # The one that has loaded the model.
# Ctrl-C is for the caller. This process ends when the caller closes the connection.
_PROGRAM = f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); import {__name__} as m; m.serve()"


def is_forked() -> bool:
    return os.getpid() != _FIRST_PROCESS


class StandIn:
    """Runs an object's methods in a fresh process, on the CPU. Each process that calls it gets its own."""

    def __init__(self, make: Callable[[], object]) -> None:
        """Takes a function that makes the object. It must be possible to pickle it."""
        self.make = make
        self._locks: dict[int, threading.Lock] = {}  # By process, since a fork copies them in any state.
        self._connections: dict[int, Connection] = {}

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Returns what the method returns, or raises what it raises."""
        with self._locks.setdefault(process := os.getpid(), threading.Lock()):
            # It is put back only after a whole exchange, or an interrupted call's answer would go to the next.
            connection = self._connections.pop(process, None) or self._start()
            try:
                connection.send((os.getcwd(), method, arguments, options))
                has_failed, answer = connection.recv()
            except (EOFError, ConnectionError):
                raise RunError("the process that translates for this forked one has died. Is memory short?") from None
            self._connections[process] = connection
        if has_failed:
            raise answer
        return answer

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        environment = os.environ | {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""}
        environment.pop("TF_CPP_MIN_LOG_LEVEL", None)  # `load_tensorflow` is quiet only if it sets this itself.
        with theirs:
            helper = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
            )
        weakref.finalize(ours, _end, helper, os.getpid())
        ours.send(self.make)
        return ours


def _end(helper: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent:
        helper.kill()
        helper.wait()


def serve() -> None:
    """Answers a `StandIn`'s calls until its process ends."""
    with contextlib.suppress(EOFError, ConnectionError), Connection(int(sys.argv[1])) as connection:
        make = functools.cache(connection.recv())
        while True:
            folder, method, arguments, options = connection.recv()
            try:
                os.chdir(folder)
                answer = False, getattr(make(), method)(*arguments, **options)
            except Exception as error:
                answer = True, error
            connection.send(answer)
