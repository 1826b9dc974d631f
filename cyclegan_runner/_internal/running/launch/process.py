"""What a launch owns of its process: the right to train and, on the command line, the title and exit status."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from dotmap import DotMap

from cyclegan_runner._internal.ground.log.console import is_interactive, print_error
from cyclegan_runner._internal.ground.log.secrets import redact
from cyclegan_runner._internal.ground.system.processes import set_title
from cyclegan_runner._internal.ground.system.surroundings import outlive_readers_of_output
from cyclegan_runner._internal.running.watchdog.causes import describe_error
from cyclegan_runner._internal.running.watchdog.link import Link
from cyclegan_runner._internal.running.watchdog.signals import exit_status
from cyclegan_runner._internal.running.watchdog.stand_in import leave_stand_in
from cyclegan_runner._internal.running.watchdog.supervision import is_in_sweep, sweep_processes
from cyclegan_runner._internal.services.cluster.launcher import check_launch, find_place, launcher_processes
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.lock import RunInUseError
from cyclegan_runner.utils.errors import UsageError

_EXIT_SECONDS = 30
_turn = threading.RLock()


@contextlib.contextmanager
def watched_process(config: DotMap) -> Iterator[Link]:
    """Yields the link to the watchdog, before TensorFlow loads. Then exits, with a status for how the block ended."""
    place, name = find_place(), config.exp.name
    if is_in_sweep():
        name = RunFolder(Path(config.exp.experiment_dir, name)).full_name
    check_launch(place, config.trainer.use_horovod)
    if is_interactive():  # As under `%run main.py`, where the process is the user's kernel.
        yield Link(name, from_python=True)
        return
    outlive_readers_of_output()
    # Behind a stand-in, a sweep is no longer among the ancestors. So it is watched as the launchers are.
    launchers = [*(sweep_processes() if place.launcher == "gloo" else []), *launcher_processes()]
    stand_in = leave_stand_in(f"{name} stand-in {place.rank}") if place.launcher == "gloo" else None
    set_title(f"{name} rank {place.rank}")
    link = Link(name, stand_in, launchers)
    try:
        yield link
    except BaseException as error:
        if isinstance(error, RunInUseError) or link.fail(error):
            failure = describe_error(error, place.size)
            print_error(f"{failure.stack}error: {failure.cause}")
            if link.was_opened:
                print_error(redact(f"Continue with:\n  {link.resume_hint()}"))
        link.exit(2 if isinstance(error, UsageError) and not link.was_opened else 1)

    status = exit_status(link.stop_reason)
    if stand_in:
        stand_in.exit_with(status)
    # Python waits for its threads, and a loader's may be stuck on a dead disk.
    deadline = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    deadline.daemon = True
    deadline.start()
    raise SystemExit(status)


@contextlib.contextmanager
def only_training_thread() -> Iterator[None]:
    """Allows one run at a time in a process, since two would share its random generators, log and signals."""
    if not _turn.acquire(blocking=False):
        raise UsageError(
            "another thread of this process is training. Wait for its end, or give each run a process of its own, "
            "as the sweep command does."
        )
    try:
        yield
    finally:
        _turn.release()
