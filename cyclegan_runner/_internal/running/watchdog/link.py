"""A rank's connection to the watchdog. It reports progress and the end, and acts on signals and on the replies."""

import contextlib
import itertools
import math
import os
import select
import signal
import socket
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from cyclegan_runner._internal.ground.activity import SETTING_UP
from cyclegan_runner._internal.ground.log.console import log, print_error
from cyclegan_runner._internal.ground.run_errors import HangError
from cyclegan_runner._internal.ground.system.processes import STOP_SIGNALS, any_is_gone, wait_until
from cyclegan_runner._internal.running.watchdog.causes import LAUNCHER_DIED, describe_error
from cyclegan_runner._internal.running.watchdog.closing import resume_hint
from cyclegan_runner._internal.running.watchdog.messages import (
    Beat,
    End,
    Ending,
    Failing,
    Failure,
    Farewell,
    Hello,
    KeepPrivate,
    Message,
    Notice,
    Opened,
    Opening,
    Stopping,
    Upstream,
    Welcome,
    parse,
)
from cyclegan_runner._internal.running.watchdog.signals import CaughtSignals, exit_status
from cyclegan_runner._internal.running.watchdog.stand_in import StandIn
from cyclegan_runner._internal.running.watchdog.supervision import supervisor_address, sweep_processes
from cyclegan_runner._internal.running.watchdog.wire import reach_watchdog
from cyclegan_runner._internal.services.cluster.launcher import find_place, launcher_processes
from cyclegan_runner._internal.services.step.schedule import seconds_left

if TYPE_CHECKING:
    from cyclegan_runner._internal.services.cluster.cluster import Cluster
    from cyclegan_runner.base.base_trainer import BaseTrainer

BEAT_SECONDS = 0.5
FAREWELL_SECONDS = 45  # How long a rank waits for the closing message to go out: a container ends with its ranks.
_GRACE_SECONDS = 3  # In a notebook, a save may go on this long after a second interrupt, such as a double click.
_HOW_TO_LEAVE = {False: " Press Ctrl-C again to leave at once.", True: " Interrupt again to leave without saving."}

_launch_numbers = itertools.count()  # One job may train several runs, and each has a watchdog of its own.


class Link:
    """A rank's connection to the watchdog.

    Making one starts the watchdog, and catches the stop signals until `end`. Make it in the main thread.
    """

    def __init__(
        self,
        name: str,
        stand_in: StandIn | None = None,
        launchers: list[psutil.Process] | None = None,
        from_python: bool = False,
    ) -> None:
        """With `from_python`, as in a notebook, a stop or a hang raises an exception and does not end the process."""
        self.began = time.monotonic()
        self.place = find_place()
        self.from_python = from_python
        self.stop_request: str | None = None  # The signal's name, if one has asked this rank to stop.
        self.stop_reason: str | None = None  # Why the run stopped, once it has.
        self.has_ended = False
        self._opening: Opening | None = None
        self._trainer: BaseTrainer[Any] | None = None
        self._stand_in = stand_in
        self.launchers = launcher_processes() if launchers is None else launchers
        self._parents = [*self.launchers, *sweep_processes()]  # If one of these dies, the run saves and stops.
        self._job = f"{self.place.job}-{next(_launch_numbers)}" if self.place.job else f"{os.getpid()}-{time.time_ns()}"
        # One rank of several may be stuck in a collective operation, which only an exit can end.
        self._spares_process = from_python and self.place.size == 1
        self._interrupt_at = math.inf
        self._sending = threading.RLock()
        self._lasting: list[Message] = []  # Sent again to a new watchdog, if this one dies.
        self._welcome: Welcome | None = None
        self._end_sent, self._dismissed = threading.Event(), threading.Event()
        self._joined = False
        self._cause_rank = rank = self.place.rank
        self._socket = reach_watchdog(self._job)
        self._signals = CaughtSignals()
        process = socket.gethostname(), os.getpid(), self._signals.stacks_path
        self._send(Hello(rank, name, self.place.size, self.place.local_size, *process, supervisor_address()))
        threading.Thread(target=self._listen, name="watchdog link", daemon=True).start()

    @property
    def was_opened(self) -> bool:
        return self._opening is not None

    def join_hosts(self, cluster: "Cluster") -> None:
        """Tells other hosts' watchdogs how to reach the master's. All ranks make the first call together."""
        if self._joined or self.place.size == self.place.local_size:
            return
        self._joined = True
        if cluster.is_master:
            wait_until(lambda: self._welcome, FAREWELL_SECONDS)
        ranks = cluster.gather((self.place.local_rank, self._welcome))
        first_ranks = [rank for rank, (local_rank, _) in enumerate(ranks) if local_rank == 0 and rank != 0]
        if cluster.rank in first_ranks and (master := ranks[0][1]):
            self._send(Upstream(master, is_deputy=cluster.rank == first_ranks[0]))

    def opened(self, trainer: "BaseTrainer[Any]", opening: Opening) -> None:
        """Tells the watchdog about the run folder. From here on, a request to stop leads to a save."""
        self._trainer, self._opening = trainer, opening
        if self.stop_request:
            trainer.request_stop(self.stop_request)
        self._send(Opened(self.place.rank, opening))

    def keep_private(self) -> None:
        self._send(KeepPrivate(self.place.rank))

    def moved(self, folder: str, hints: dict[str, str]) -> None:
        """Tells the watchdog where the run folder is now."""
        if self._opening:
            self._opening = replace(self._opening, folder=folder, resume=hints)
            self._send(Opened(self.place.rank, self._opening))

    def resume_hint(self) -> str:
        """Returns what to type to continue the run, or nothing if it has no folder yet."""
        return resume_hint(self._opening) if self._opening else ""

    def message(self, text: str, photo: Path | None = None) -> None:
        """Has the watchdog send a message, and returns at once."""
        self._send(Notice(self.place.rank, text, os.path.abspath(photo) if photo else None))

    def beat(self) -> None:
        """Tells the watchdog where this rank is, and what it is doing."""
        if trainer := self._trainer:
            progress = trainer.progress
            self._send(Beat(self.place.rank, *trainer.activity, progress.step, progress.epoch, seconds_left(trainer)))
        else:
            self._send(Beat(self.place.rank, *SETTING_UP))

    def end(self, state: Ending, reason: str | None = None, failure: Failure | None = None, saved: bool = True) -> None:
        """Reports the end, and waits until the watchdog has passed it on. Later calls do nothing."""
        if self.has_ended:
            return
        self.has_ended, self.stop_reason = True, reason
        try:
            self.beat()
            self._send(End(self.place.rank, state, reason, failure, saved))
            self._end_sent.set()
            if not self._dismissed.wait(FAREWELL_SECONDS):
                log.warning("the closing message has not gone out yet; it is still being tried.")
        finally:
            self._signals.release()
            self._trainer = None

    def failing(self, error: BaseException) -> None:
        """Reports an error that will end the launch, once the ranks have saved."""
        if not (failure := describe_error(error, self.place.size)).is_echo:
            self._send(Failing(self.place.rank, failure))

    def fail(self, error: BaseException) -> bool:
        """Reports an error as the end. Returns whether it is the first cause, and not a result of another rank's."""
        if isinstance(error, KeyboardInterrupt) and self._spares_process:
            self.end("stopped", "SIGINT", saved=False)
        else:
            self.end("failed", failure=describe_error(error, self.place.size))
        return self._cause_rank == self.place.rank

    def _send(self, message: Message) -> None:
        with self._sending, contextlib.suppress(OSError):
            if not isinstance(message, Beat | Notice):
                self._lasting.append(message)
            self._socket.sendall(message.line())

    def _listen(self) -> None:
        pipes: list[Any] = [self._signals.pipe, *([self._stand_in.signals] if self._stand_in else [])]
        received, replacements = b"", 0
        while not self._dismissed.is_set():
            for source in select.select([self._socket, *pipes], [], [], BEAT_SECONDS)[0]:
                if isinstance(source, int):
                    if numbers := os.read(source, 1):
                        self._on_signal(numbers[0])
                    else:
                        pipes.remove(source)
                        if source != self._signals.pipe and not self.stop_request:  # The stand-in was killed.
                            self._stop(LAUNCHER_DIED)
                elif data := self._receive():
                    *lines, received = (received + data).split(b"\n")
                    for line in lines:
                        self._on_reply(parse(line))
                elif (replacements := replacements + 1) <= 5:
                    self._replace_watchdog()
                else:
                    log.warning("the watchdog keeps dying, so this run's end will not be reported.")
                    self._dismissed.set()
            if time.monotonic() > self._interrupt_at:
                self._interrupt_at = math.inf
                self._signals.raise_in_main_thread(KeyboardInterrupt())
            if not self.stop_request and any_is_gone(self._parents):
                self._stop(LAUNCHER_DIED)
            self.beat()
        self._socket.close()
        self._signals.close_pipe()

    def _receive(self) -> bytes:
        try:
            return self._socket.recv(65536)
        except OSError:
            return b""

    def _replace_watchdog(self) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._socket = reach_watchdog(self._job)
            self._socket.sendall(b"".join(message.line() for message in self._lasting))

    def _on_signal(self, number: int) -> None:
        if number not in STOP_SIGNALS:
            return
        if not self.stop_request:
            self._stop(LAUNCHER_DIED if any_is_gone(self._parents) else signal.Signals(number).name)
        elif number == signal.SIGINT and self._spares_process:
            self._interrupt_at = min(self._interrupt_at, time.monotonic() + _GRACE_SECONDS)
        elif number == signal.SIGINT and self.place.launcher is None:
            self.exit(128 + number)

    def _stop(self, reason: str) -> None:
        self.stop_request, trainer = reason, self._trainer
        self._send(Stopping(self.place.rank, reason))
        if self.has_ended:
            return
        if trainer:
            trainer.request_stop(reason)
            hint = _HOW_TO_LEAVE[self.from_python] if reason == "SIGINT" and self.place.launcher is None else ""
            log.info("%s: saving and stopping after this step.%s", reason, hint)
        elif reason == "SIGINT" and self._spares_process:  # An exception now could leave TensorFlow half imported.
            log.info("SIGINT: stopping when the set-up is over. Interrupt again to break it off.")
        else:  # Still setting up, with nothing to save.
            self.exit(exit_status(reason))

    def _on_reply(self, reply: Message) -> None:
        if isinstance(reply, Welcome):
            self._welcome = reply
        elif isinstance(reply, Farewell):
            self._on_farewell(reply)

    def _on_farewell(self, farewell: Farewell) -> None:
        self._cause_rank = farewell.cause_rank
        if self.place.is_master:
            for warning in farewell.warnings:
                print_error(f"warning: {warning}")
            if farewell.error and (not self.has_ended or self._cause_rank != 0) and not self._spares_process:
                print_error(f"error: {farewell.error}")
        if not self.has_ended and not farewell.orderly:  # The main thread hangs, or waits for a rank that has gone.
            if not self._spares_process:
                self.exit(farewell.exit_status)
            self._signals.raise_in_main_thread(HangError(farewell.error))
            self._end_sent.wait()  # If the main thread stays stuck, the watchdog kills the process.
        self._dismissed.set()

    def exit(self, status: int) -> None:
        """Leaves at once, without waiting for any thread or rank."""
        if self._stand_in:
            self._stand_in.exit_with(status)
        with contextlib.suppress(OSError):
            if os.isatty(1):
                os.write(1, b"\x1b[?25h")  # The progress bar hides the cursor.
            sys.stdout.flush()
        os._exit(status)
