"""Divides the machine into slots, starts a sweep's launches as they come free, and passes on a request to stop."""

import contextlib
import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.entry.sweep.devices import Devices
from cyclegan_runner._internal.ground.log.console import log, shown
from cyclegan_runner._internal.ground.system.processes import STOP_SIGNALS, handle_signals
from cyclegan_runner._internal.running.watchdog.supervision import SWEEP_VARIABLE
from cyclegan_runner._internal.services.runs.folder import RunFolder, records_of_sweep
from cyclegan_runner._internal.services.runs.status import Status

_POLL_SECONDS = 0.2
_STATUS_SECONDS, _SAVE_SECONDS = 10, 120  # For a watchdog to write the status; for ranks that outlive horovodrun.


@dataclass(frozen=True)
class Slot:
    """The share of the machine that one run gets. With neither a GPU nor cores, it is all that the sweep has."""

    gpu: str | None = None  # As CUDA_VISIBLE_DEVICES names it, or them.
    cores: frozenset[int] = frozenset()

    def __str__(self) -> str:
        return f"GPU {self.gpu}" if self.gpu else f"{len(self.cores)} core(s)" if self.cores else "this machine"


def slots_for(gpus: int, jobs: int | None, runs: int, each: int = 1) -> list[Slot]:
    """Divides the machine into slots, by default one for `each` GPUs or one for the whole CPU.

    More `jobs` than GPUs or cores share those.
    """
    count = min(jobs or gpus // each or 1, runs)
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")  # A scheduler may have chosen some for us.
        names = visible.replace(" ", "").split(",") if visible else list(map(str, range(gpus)))
        groups = [",".join(names[first : first + each]) for first in range(0, gpus - each + 1, each)]
        return [Slot(gpu=groups[number % len(groups)]) for number in range(count)]
    cores = sorted(os.sched_getaffinity(0))
    shares = np.array_split(cores, min(count, len(cores)))
    return [Slot(cores=frozenset(shares[number % len(shares)].tolist())) for number in range(count)]


@dataclass(frozen=True)
class _Child:
    """A launch that the sweep has started."""

    run: RunFolder
    slot: Slot
    process: subprocess.Popen[bytes]
    earlier_launch: str | None

    def status(self) -> Status | None:
        """Returns this launch's status, or None if it has written none."""
        status = Status.read(self.run)
        return status if status and status.launch != self.earlier_launch else None


class Runner:
    """Runs a sweep's launches as child processes, one in each free slot."""

    def __init__(self, folder: Path, launches: dict[RunFolder, list[str]], slots: list[Slot], devices: Devices) -> None:
        """`launches` has each run's arguments. From now on, a stop signal is passed on to the runs."""
        self.states = dict.fromkeys(launches, "waiting")
        self.signal: signal.Signals | None = None
        self._records, self._launches, self._devices = records_of_sweep(folder), launches, devices
        self._waiting, self._free, self._children = deque(launches), deque(slots), list[_Child]()
        self._signals = deque[int]()
        self._is_stopping = False
        handle_signals(self._signals.append)

    def run(self, show: Callable[[], None] = lambda: None) -> None:
        """Starts the launches in turn, and returns when no run is left, or all have stopped on request."""
        while True:
            self._pass_on_stop()
            for child in [child for child in self._children if child.process.poll() is not None]:
                self._note_end(child)
            while self._waiting and self._free and not self._is_stopping:
                self._start(self._waiting.popleft(), self._free.popleft())
            if not self._children:
                return
            show()
            time.sleep(_POLL_SECONDS)

    @property
    def exit_status(self) -> int:
        return 128 + self.signal if self.signal else int("failed" in self.states.values())

    def _pass_on_stop(self) -> None:
        while self._signals:
            self.signal = signal.Signals(self._signals.popleft())
            self._stop(self.signal, self.signal.name)
        if not self._is_stopping and (reason := self._records.reason_to_stop()) is not None:
            self._stop(signal.SIGTERM, reason)

    def _stop(self, number: int, reason: str) -> None:
        if not self._is_stopping:
            log.info("%s: each run saves and stops after its step, and no more start.", reason)
        self._is_stopping = True
        for child in self._children:
            if not self._devices.horovod:
                child.process.send_signal(number)
            elif not _ask_to_stop(child, reason):
                child.process.terminate()

    def _output_of(self, run: RunFolder) -> Path:
        return self._records.path / "logs" / f"{run.name}.log"

    def _start(self, run: RunFolder, slot: Slot) -> None:
        earlier = Status.read(run)
        environment = os.environ | {SWEEP_VARIABLE: str(os.getpid())}
        if slot.gpu:
            environment["CUDA_VISIBLE_DEVICES"] = slot.gpu
        own_cores = os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, slot.cores or own_cores)  # The child inherits it.
            self._output_of(run).parent.mkdir(exist_ok=True)
            with self._output_of(run).open("ab") as output:
                process = subprocess.Popen(
                    [*self._devices.command(), *self._launches[run]],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    start_new_session=True,  # Otherwise it gets each Ctrl-C twice, and exits unsaved.
                )
        except OSError as error:
            log.error("%s could not start: %s", run.name, error)
            self.states[run] = "failed"
            self._free.append(slot)
        else:
            log.info("%s: started on %s", run.name, slot)
            self.states[run] = "running"
            self._children.append(_Child(run, slot, process, earlier.launch if earlier else None))
        finally:
            os.sched_setaffinity(0, own_cores)

    def _note_end(self, child: _Child) -> None:
        self._children.remove(child)
        self._free.append(child.slot)
        run, code = child.run, child.process.returncode
        status = _final_status(child, _SAVE_SECONDS if self._devices.horovod else _STATUS_SECONDS)
        if status and status.state != "running":
            self.states[run] = status.state
        else:  # It ended during its set-up.
            was_signalled = code - 128 in STOP_SIGNALS or -code in STOP_SIGNALS
            was_signalled |= self._devices.horovod and self._is_stopping  # horovodrun hides its ranks' statuses.
            self.states[run] = "stopped" if was_signalled else "failed" if code else "finished"
        if self.states[run] == "failed":
            cause = (status and status.error) or f"exit status {code}"
            log.error("%s failed: %s\n  Its output is in %s", run.name, cause, shown(self._output_of(run)))
        else:
            log.info("%s: %s", run.name, self.states[run])


def _ask_to_stop(child: _Child, reason: str) -> bool:
    """Asks a run that has begun to stop, through its folder. horovodrun would die of a signal before the save."""
    with contextlib.suppress(OSError):
        if child.status():
            child.run.ask_to_stop(reason)
            return True
    return False


def _final_status(child: _Child, seconds: float) -> Status | None:
    """Returns the launch's last status, or None if it wrote none. After a kill, waits for the watchdog to write it."""
    deadline = time.monotonic() + seconds
    while status := child.status():
        if status.state != "running" or time.monotonic() > deadline:
            return status
        time.sleep(_POLL_SECONDS)
    return None
