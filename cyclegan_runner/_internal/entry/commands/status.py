"""Show what runs are doing: one run, or all in a folder."""

import argparse
import dataclasses
import json
import sys
import time
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.services.runs.folder import RunFolder, find_sweep, runs_in, senders_in
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.utils.errors import UsageError

_WATCH_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="a run, a sweep, or a folder of runs (default: experiments)"
    )
    parser.add_argument("--json", action="store_true", help="an object for one run, and a list for a folder")
    parser.add_argument("--watch", action="store_true", help="keep showing changes, until Ctrl-C")
    parser.add_argument("--notify", action="store_true", help="with --watch: send the messages that runs could not")


def run(flags: argparse.Namespace) -> None:
    relay = None
    if flags.notify:
        from cyclegan_runner._internal.services.notify.relay import Relay

        if not flags.watch:
            raise UsageError("--notify goes with --watch.")
        relay = Relay()
    folder = (flags.run and find_sweep(flags.run)) or Path(flags.run or "experiments").expanduser()
    is_folder_of_runs = flags.run is None or (folder.is_dir() and not RunFolder(folder).is_run())
    one = None if is_folder_of_runs else RunFolder.find(flags.run)
    last = None
    while True:
        statuses = {run: Status.to_show(run) for run in ([one] if one else runs_in(folder)) if run.status.exists()}
        seen = [(run, status.state, status.step) for run, status in statuses.items()]
        if seen != last:
            last = seen
            if flags.watch and sys.stdout.isatty() and not flags.json:
                print("\x1b[H\x1b[J", end="")
            _show(statuses, flags, folder, bool(one))
        if not flags.watch:
            return
        if relay:
            relay.pass_on([one] if one else senders_in(folder))
        time.sleep(_WATCH_SECONDS)


def _show(statuses: dict[RunFolder, Status], flags: argparse.Namespace, folder: Path, one: bool) -> None:
    if flags.json:
        rows = [{"name": run.full_name, "path": str(run.path), **dataclasses.asdict(s)} for run, s in statuses.items()]
        print(json.dumps(rows[0] if one and rows else rows, indent=None if flags.watch else 2), flush=True)
        return
    if not statuses:
        print(f"There are no runs in {folder}.", flush=True)
        return
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(name, no_wrap=True) for name in ("run", "state", "epoch", "step", "updated"))
    table = Table(*columns, "", box=None)
    for run, status in statuses.items():
        left = f"{duration(status.seconds_left)} left" if status.seconds_left else ""
        note = "" if one and status.error else (status.error or status.stop_reason or left).partition("\n")[0][:100]
        note = ", ".join(filter(None, [note, f"{status.restarts} restart(s)" if status.restarts else ""]))
        age = f"{duration(max(0, time.time() - status.heartbeat))} ago" if status.heartbeat else ""
        table.add_row(run.full_name, status.state, f"{status.epoch}/{status.num_epochs}", str(status.step), age, note)
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = max(console.width, max(len(run.full_name) for run in statuses) + 60)  # A name is never cut.
    console.print(table)
    if not one:
        return
    for status in statuses.values():
        if status.state == "running":
            print("\n".join("rank {rank}: pid {pid} on {host}".format(**rank) for rank in status.ranks), flush=True)
        elif status.state != "finished":
            print(*filter(None, [status.error, status.resume and f"Resume: {status.resume}"]), sep="\n", flush=True)
