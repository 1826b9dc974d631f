"""Starts and ends a run's followers: one process for each tracker. Every wait for them has a time limit."""

import contextlib
import dataclasses
import json
import os
import shlex
import signal
import subprocess
import threading
import time
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.log.console import log, shown
from cyclegan_runner._internal.ground.log.secrets import redact_all
from cyclegan_runner._internal.ground.system.extras import require
from cyclegan_runner._internal.ground.system.processes import signal_group, start_own
from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner._internal.results.tracking.service import TITLES, Order
from cyclegan_runner._internal.services.notify.privacy import HOW_TO_SEND, may_name_a_file
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.schema import Config

_OF_THIS_MACHINE = ("exp.source_dir", "exp.experiment_dir", "exp.if_exists", "tracking.")


def services_of(config: Config) -> list[str]:
    """Returns the trackers that the config switches on. Raises if one's library is not installed."""
    services = [service for service in TITLES if getattr(config.tracking, service)]
    for service in services:
        require(service, service, f"tracking.{service}")
    return services


class Trackers:
    """A run's follower processes. Making it starts one for each tracker that the config switches on."""

    def __init__(self, config: Config, run: RunFolder, again_after: tuple[int, int] | None = None) -> None:
        self._run = run
        self._followers: dict[str, tuple[subprocess.Popen[str], threading.Thread]] = {}
        sweep, _, _ = run.full_name.rpartition("/")
        for service in services_of(config):
            options = getattr(config.tracking, service)
            order = Order(
                service=service,
                options={} if options is True else options.model_dump(mode="json"),
                folder=os.path.abspath(run.path),
                name=run.full_name,
                sweep=sweep or None,
                config=_shareable(config),
                is_private=config.notify.private is True,
                again_after=again_after,
            )
            try:
                self._followers[service] = _start(order)
            except OSError as error:
                log.warning("%s gets nothing of this launch: %s", TITLES[service], error)
        if self._followers and config.notify.private is True:
            log.info("Trackers get only the settings, losses and scores. %s", HOW_TO_SEND)

    def end(self, state: str, seconds: float) -> bool:
        """Tells the followers that the run has ended, and waits `seconds` for them. Returns whether all was sent."""
        followers, self._followers = self._followers, {}
        for process, _ in followers.values():
            with contextlib.suppress(OSError):
                assert process.stdin
                with process.stdin:
                    print(state, file=process.stdin)
        deadline, behind = time.monotonic() + seconds, []
        try:
            for process, _ in followers.values():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
        finally:
            for service, (process, reader) in followers.items():
                signal_group(process.pid, signal.SIGKILL)
                if process.wait():
                    behind.append(TITLES[service])
                reader.join(1)
        if behind:
            command = f"{program()} track {shlex.quote(shown(self._run.path))}"
            log.warning("%s may not have all of this run. Send the rest with: %s", " and ".join(behind), command)
        return not behind


def _start(order: Order) -> tuple[subprocess.Popen[str], threading.Thread]:
    process = start_own(f"{__package__}.follower:main", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def pass_on_lines() -> None:
        assert process.stdout
        with process.stdout:
            for level, text in map(json.loads, process.stdout):
                log.log(level, "%s", text)

    reader = threading.Thread(target=pass_on_lines, daemon=True)
    reader.start()
    print(json.dumps(dataclasses.asdict(order)), file=process.stdin, flush=True)
    return process, reader


def _shareable(config: Config) -> dict[str, Any]:
    settings = redact_all(tree.flatten(config.model_dump(mode="json")))
    return {
        key: value
        for key, value in settings.items()
        if not key.startswith(_OF_THIS_MACHINE) and not (config.notify.private is True and may_name_a_file(key, value))
    }
