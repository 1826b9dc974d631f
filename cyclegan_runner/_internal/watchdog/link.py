"""A rank's side of the watchdog: it reports progress, stop requests and its end, and acts on the reply."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import psutil

from cyclegan_runner._internal.activity import SETTING_UP
from cyclegan_runner._internal.cluster.launcher import any_is_gone, find_place, launcher_processes
from cyclegan_runner._internal.console import log, print_error
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner._internal.watchdog.causes import LAUNCHER_DIED, describe_error
from cyclegan_runner._internal.watchdog.signals import STOP_SIGNALS, CaughtSignals, exit_status
from cyclegan_runner._internal.watchdog.spawn import reach_watchdog
from cyclegan_runner._internal.watchdog.stand_in import StandIn

if TYPE_CHECKING:
    from cyclegan_runner._internal.cluster.cluster import Cluster
    from cyclegan_runner.base.base_trainer import BaseTrainer

BEAT_SECONDS = 0.5
FAREWELL_SECONDS = 45  # How long a rank waits for the closing message to go out: a container ends with it.


class Link:
    current: ClassVar["Link | None"] = None

    def __init__(
        self, name: str, stand_in: StandIn | None = None, launchers: list[psutil.Process] | None = None
    ) -> None:
        self.began = time.monotonic()
        self.place = find_place()
        self._resume: Callable[[], str] = str
        self.seconds_left: int | None = None
        self.stop_reason: str | None = None
        self.was_opened = False
        self._trainer: BaseTrainer[Any] | None = None
        self._stand_in = stand_in
        self._launchers = launcher_processes() if launchers is None else launchers
        self._job = self.place.job or f"{os.getpid()}-{time.time_ns()}"
        self._sending = threading.RLock()
        self._lasting: list[dict[str, Any]] = []  # What a new watchdog has to be told, should this one die.
        self._welcome: dict[str, Any] = {}
        self._welcomed, self._dismissed = threading.Event(), threading.Event()
        self._joined = self._ended = self._stopping = False
        self._cause_rank = self.place.rank

        self._socket = reach_watchdog(self._job)
        self._signals = CaughtSignals()
        identity = {"host": socket.gethostname(), "pid": os.getpid(), "stacks": self._signals.stacks_path}
        self._send("hello", True, name=name, size=self.place.size, local_size=self.place.local_size, **identity)
        threading.Thread(target=self._listen, name="watchdog link", daemon=True).start()
        Link.current = self

    def join_hosts(self, cluster: "Cluster") -> None:
        """Tells other hosts' watchdogs where the master's listens. A collective, the first time."""
        if self._joined or self.place.size == self.place.local_size:
            return
        self._joined = True
        self._welcomed.wait(FAREWELL_SECONDS)
        ranks = cluster.gather((self.place.local_rank, self._welcome))
        first_ranks = [rank for rank, (local_rank, _) in enumerate(ranks) if local_rank == 0 and rank != 0]
        if cluster.rank in first_ranks:  # If the master's host is lost, the first of these says so.
            self._send("upstream", True, deputy=cluster.rank == first_ranks[0], **ranks[0][1])

    def opened(
        self, trainer: "BaseTrainer[Any]", run: RunFolder, status: dict[str, Any], resume: dict[str, str], summary: str
    ) -> None:
        """From here on there is a run folder, and a stop request leads to a save."""
        self._trainer, self.was_opened = trainer, True
        self._resume = lambda: resume["saved" if run.has_checkpoint() else "unsaved"]
        name, folder = trainer.config.exp.name, os.path.abspath(run.path)
        stall_seconds = 60 * trainer.config.trainer.stall_minutes
        self._send("opened", True, name=name, folder=folder, status=status, resume=resume, stall_seconds=stall_seconds)
        if self.place.is_master:
            self.message(f"{name} started\nHost {socket.gethostname()}, folder {folder}\n{summary}")

    def resume_now(self) -> str:
        """The command that continues the run, as its folder now stands."""
        return self._resume()

    def message(self, text: str, photo: Path | None = None) -> None:
        self._send("message", text=text, photo=photo and os.path.abspath(photo))

    def beat(self) -> None:
        trainer = self._trainer
        place: dict[str, Any] = {"step": trainer.progress.step, "epoch": trainer.progress.epoch} if trainer else {}
        activity = trainer._activity if trainer else SETTING_UP
        self._send("beat", **place, **activity._asdict(), seconds_left=self.seconds_left)

    def end(self, state: str, reason: str | None = None, **details: Any) -> None:
        """Reports the end, and waits until the watchdog has passed it on. Later calls do nothing."""
        if self._ended:
            return
        self._ended, self.stop_reason = True, reason
        self.beat()
        self._send("end", True, state=state, reason=reason, **details)
        if not self._dismissed.wait(FAREWELL_SECONDS):
            log.warning("the closing message has not gone out yet; it is still being tried.")
        self._signals.release()
        Link.current = None

    def fail(self, error: BaseException) -> bool:
        """Returns whether this rank's error is the first cause, and not the echo of another's."""
        self.end("failed", **describe_error(error, self.place.size))
        return self._cause_rank == self.place.rank

    def _send(self, kind: str, lasting: bool = False, **fields: Any) -> None:
        event = {"kind": kind, "rank": self.place.rank, **fields}
        with self._sending, contextlib.suppress(OSError):
            if lasting:
                self._lasting.append(event)
            self._socket.sendall(json.dumps(event).encode() + b"\n")

    def _listen(self) -> None:
        pipes: list[Any] = [self._signals.pipe, *([self._stand_in.signals] if self._stand_in else [])]
        received, replacements = b"", 0
        while not self._dismissed.is_set():
            for source in select.select([self._socket, *pipes], [], [], BEAT_SECONDS)[0]:
                if isinstance(source, int):
                    numbers = os.read(source, 1)
                    if not numbers:
                        pipes.remove(source)
                    self._on_signal(numbers[0] if numbers else signal.SIGTERM)
                elif data := self._receive():
                    *lines, received = (received + data).split(b"\n")
                    for line in lines:
                        self._on_reply(json.loads(line))
                elif (replacements := replacements + 1) <= 5:
                    self._replace_watchdog()
                else:
                    log.warning("the watchdog keeps dying, so this run's end will not be reported.")
                    self._dismissed.set()
            if not self._stopping and any_is_gone(self._launchers):
                self._stop(LAUNCHER_DIED)
            self.beat()
        self._socket.close()

    def _receive(self) -> bytes:
        try:
            return self._socket.recv(65536)
        except OSError:
            return b""

    def _replace_watchdog(self) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._socket = reach_watchdog(self._job)
            self._socket.sendall(b"".join(json.dumps(event).encode() + b"\n" for event in self._lasting))

    def _on_signal(self, number: int) -> None:
        if number not in STOP_SIGNALS:
            return
        if not self._stopping:
            self._stop(LAUNCHER_DIED if any_is_gone(self._launchers) else signal.Signals(number).name)
        elif number == signal.SIGINT and self.place.launcher is None:
            self.exit(128 + number)

    def _stop(self, reason: str) -> None:
        self._stopping = True
        self._send("stopping", True, reason=reason)
        if self._ended:
            return
        if self._trainer is None:  # Still setting up, with nothing to save.
            self.exit(exit_status(reason))
        else:
            self._trainer.request_stop(reason)
            again = " Press Ctrl-C again to leave at once." * (reason == "SIGINT" and self.place.launcher is None)
            log.info("%s: saving and stopping after this step.%s", reason, again)

    def _on_reply(self, reply: dict[str, Any]) -> None:
        if reply.pop("kind") == "welcome":
            self._welcome = reply
            self._welcomed.set()
            return
        self._cause_rank = reply["cause_rank"]
        if self.place.is_master:
            for warning in reply["warnings"]:
                print_error(f"warning: {warning}")
            if reply["error"] and (not self._ended or self._cause_rank != 0):
                print_error(f"error: {reply['error']}")
        if not self._ended and not reply["orderly"]:  # The main thread may be stuck in a collective.
            self.exit(reply["exit_status"])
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
