"""Make a run or a sweep save and stop, from any machine that sees its folder."""

import argparse
import time

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.runs.folder import RunFolder, find_sweep, records_of_sweep, runs_in
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.utils.errors import RunError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run or sweep folder, or a name in experiments/")
    parser.add_argument("--wait", action="store_true", help="return only when it has stopped")
    parser.add_argument("--reason", default="the stop command", help="for stop_reason in status.json, and the message")


def run(flags: argparse.Namespace) -> None:
    reason = flags.reason.strip() or "the stop command"
    if sweep := find_sweep(flags.run):
        records_of_sweep(sweep).ask_to_stop(reason)
        log.info("%s will start no more runs.", sweep.name)
    statuses = {folder: _status(folder) for folder in (runs_in(sweep) if sweep else [RunFolder.find(flags.run)])}
    for folder, status in statuses.items():
        if status.state == "running":
            folder.ask_to_stop(reason)
            log.info("%s will save and stop after its current step.", folder.name)
        elif not sweep:
            log.info("%s is not running: it has %s.", folder.name, status.state)
    for folder, status in statuses.items():
        if flags.wait and status.state == "running":
            _wait_for(folder, status.launch)


def _wait_for(folder: RunFolder, launch: str) -> None:
    while (status := _status(folder)).state == "running" and (status.launch == launch or status.restarts):
        time.sleep(0.2)
    if status.state == "failed":
        raise RunError(f"{folder.name} failed: {status.error}")
    log.info("%s has %s at step %d.", folder.name, "finished" if status.state == "finished" else "stopped", status.step)


def _status(folder: RunFolder) -> Status:
    return (Status.read(folder) or Status(state="no status.json")).as_of_now()
