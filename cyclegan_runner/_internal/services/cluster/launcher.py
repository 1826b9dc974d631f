"""This process's place in its job, read from the launcher's environment before any library is loaded."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import psutil

from cyclegan_runner._internal.ground.system.processes import ancestors, command_line
from cyclegan_runner._internal.ground.system.project import horovod_installer
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner.utils.errors import UsageError

_LAUNCHERS = {"horovodrun", "mpirun", "mpiexec", "orterun", "prterun", "orted", "prted"}
# `horovodrun --mpi` replaces itself with a shell command that starts with these words.
HOROVODRUN_MPI = "mpirun --allow-run-as-root --tag-output"


@dataclass(frozen=True)
class Place:
    """A process's rank in its job and on its host. The defaults describe a process with no launcher."""

    launcher: str | None = None  # "gloo", "mpi" or "slurm"
    job: str = ""  # The same for all ranks of one launch.
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def is_master(self) -> bool:
        return self.rank == 0


def find_place() -> Place:
    """Reads this process's place from the variables that horovodrun, Open MPI or SLURM has set."""
    env = os.environ

    def numbers(prefix: str) -> list[int]:
        return [int(env[prefix + name]) for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")]

    if "HOROVOD_GLOO_RENDEZVOUS_PORT" in env and "HOROVOD_RANK" in env:
        job = f"{env.get('HOROVOD_GLOO_RENDEZVOUS_ADDR')}:{env['HOROVOD_GLOO_RENDEZVOUS_PORT']}"
        return Place("gloo", job, *numbers("HOROVOD_"))
    if "OMPI_COMM_WORLD_RANK" in env:
        job = env.get("PMIX_NAMESPACE") or env.get("OMPI_MCA_ess_base_jobid", "")
        return Place("mpi", job, *numbers("OMPI_COMM_WORLD_"))
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PTY_PORT" not in env:  # Not `srun --pty bash`.
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])  # As in "4(x2),3".
        tasks = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
        rank, size, local_rank = (int(env[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS", "LOCALID"))
        job = f"{env['SLURM_JOB_ID']}.{env['SLURM_STEP_ID']}"
        return Place("slurm", job, rank, size, local_rank, tasks[int(env["SLURM_NODEID"])])
    return Place()


def check_launch(place: Place, use_horovod: bool) -> None:
    """Refuses launches in which several ranks would each believe that they are alone."""
    if place.size > 1 and not use_horovod:
        raise UsageError(
            f"this is one of {place.size} processes that would each train alone in the same folder. "
            f"Add {flag('horovod', True)} to train together, or launch one process."
        )
    if use_horovod and not horovod_is_installed():
        raise UsageError(
            f"{flag('horovod', True)} needs Horovod, which is not installed. Build it with: {horovod_installer()}"
        )


def horovod_is_installed() -> bool:
    from importlib.util import find_spec

    return find_spec("horovod") is not None


def launcher_processes() -> list[psutil.Process]:
    """Returns the launchers among this process's ancestors, nearest first."""
    found = []
    for parent in ancestors():
        words = command_line(parent)
        if _LAUNCHERS & {Path(word).name for word in words[:2]} or "".join(words[2:3]).startswith(HOROVODRUN_MPI):
            found.append(parent)
    return found
