"""A sweep as a SLURM job array: the script, and what each of its tasks does."""

import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

from cyclegan_runner._internal.entry.sweep.devices import Devices
from cyclegan_runner._internal.entry.sweep.reporting import Messages
from cyclegan_runner._internal.entry.sweep.runner import Runner, Slot
from cyclegan_runner._internal.ground.system.atomic import write_text
from cyclegan_runner._internal.ground.system.project import own_command
from cyclegan_runner._internal.services.runs.folder import RunFolder, records_of_sweep, runs_in
from cyclegan_runner._internal.services.runs.status import Status

_SCRIPT = """\
#!/usr/bin/env bash
# One task for each unfinished run of a sweep. Give sbatch your site's flags, such as --partition.
# Before its time limit, a task saves and goes back into the queue.
{directives}
cd {folder} || exit 2
exec {command} <<'END'
{launches}
END
"""


def write_script(
    folder: Path, launches: dict[RunFolder, list[str]], jobs: int | None, cpu: bool, devices: Devices
) -> Path:
    """Writes the job array's script, and returns its path.

    The script holds the launches' arguments. SLURM copies it, so a later sweep cannot change queued tasks.
    """
    logs = records_of_sweep(folder).path.absolute() / "logs"
    logs.mkdir(exist_ok=True)
    directives = [
        "job-name=" + re.sub(r"[^\w.-]", "_", folder.name),
        f"array=0-{len(launches) - 1}" + (f"%{jobs}" if jobs else ""),
        *([] if cpu else [f"gres=gpu:{devices.count}"]),
        *("nodes=1", f"cpus-per-task={4 * devices.count}", f"mem={16 * devices.count}G"),
        # An #SBATCH line cannot quote a path, so an unusual one gets SLURM's default output file.
        *([f"output={logs}/slurm-%A_%a.out"] if re.fullmatch(r"[\w./-]+", str(logs)) else []),
        *("time=24:00:00", "signal=B:USR1@300", "requeue", "open-mode=append"),
    ]
    text = _SCRIPT.format(
        directives="\n".join(f"#SBATCH --{directive}" for directive in directives),
        folder=shlex.quote(os.getcwd()),
        command=shlex.join([*own_command(), "sweep", "--array-task", *devices.flags]),
        launches="\n".join(json.dumps([str(run.path), *words]) for run, words in launches.items()),
    )
    write_text(script := folder / "sweep.sbatch", text)
    return script


def run_task(lines: list[str], devices: Devices) -> int:
    """Trains this task's run. The first task to start and the last to end send the sweep's two messages."""
    launches = {RunFolder(Path(path)): words for path, *words in map(json.loads, lines)}
    array, number = os.environ.get("SLURM_ARRAY_JOB_ID", "0"), int(os.environ["SLURM_ARRAY_TASK_ID"])
    run = list(launches)[number]
    folder = run.path.parent
    runner, messages = Runner(folder, {run: launches[run]}, [Slot()], devices), Messages(folder)
    marks = records_of_sweep(folder).path / "arrays" / array
    marks.mkdir(parents=True, exist_ok=True)
    (marks / f"task-{number}").unlink(missing_ok=True)  # Left by this task before it was preempted, if it was.
    count = int(os.environ.get("SLURM_ARRAY_TASK_COUNT", len(launches)))
    if _is_first_to_make(marks / "started"):
        messages.started(f"A sweep of {count} run(s), as the job array {array}.")
    runner.run()

    status = Status.read(run) or Status()
    is_out_of_time = runner.signal == signal.SIGUSR1 or (not runner.signal and status.stop_reason == "max_minutes")
    if is_out_of_time and runner.states[run] in ("stopped", "waiting"):
        messages.wait_for_delivery()
        return subprocess.run(["scontrol", "requeue", f"{array}_{number}"], check=False).returncode
    write_text(marks / f"task-{number}", runner.states[run])
    ended = {list(launches)[int(mark.name.removeprefix("task-"))]: mark.read_text() for mark in marks.glob("task-*")}
    if len(ended) >= count and _is_first_to_make(marks / f"ended-{list(ended.values()).count('finished')}"):
        messages.ended({other: (Status.read(other) or Status()).state for other in runs_in(folder)} | ended)
    messages.wait_for_delivery()
    return runner.exit_status


def _is_first_to_make(mark: Path) -> bool:
    try:
        mark.mkdir()  # Atomic on network file systems too.
    except FileExistsError:
        return False
    return True
