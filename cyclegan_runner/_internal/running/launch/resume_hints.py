"""What to type to continue a launch: a shell command, or a line of Python.

Each function gives two hints: `saved`, for a folder that has a checkpoint by then, and `unsaved`.
"""

import json
import os
import shlex
import sys

import psutil

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.files import override
from cyclegan_runner._internal.ground.config.request import FILLED_IN, FROM_DICT
from cyclegan_runner._internal.ground.log.console import shown
from cyclegan_runner._internal.ground.log.secrets import redact, redact_all
from cyclegan_runner._internal.ground.system.processes import command_line
from cyclegan_runner._internal.running.launch.plan import Plan
from cyclegan_runner._internal.services.cluster.launcher import HOROVODRUN_MPI, find_place
from cyclegan_runner._internal.services.runs.folder import RunFolder


def python_hints(plan: Plan, moved: RunFolder | None, has_callbacks: bool) -> dict[str, str]:
    """Returns the `cr.train` calls that continue the run. `moved` is its new folder, if it has been moved."""
    request, settings = plan.request, plan.config.trainer
    config = None if request.file_is_default else request.from_file if request.source == FROM_DICT else request.source
    overrides = tree.without(request.overrides, *FILLED_IN, "trainer.max_steps")
    if tree.get(request.from_file, "trainer.max_steps"):  # Otherwise the resume would stop at once.
        overrides = tree.merge(overrides, {"trainer": {"max_steps": None}})
    devices = {"horovod": True} if settings.use_horovod else {"gpus": settings.n_gpus} if settings.n_gpus > 1 else {}
    flags = "".join(f", {name}={value}" for name, value in (devices | ({"cpu": True} if request.cpu else {})).items())
    reminder = "  # Pass your callbacks again." if has_callbacks else ""

    def call(checkpoint: str, more: dict[str, str]) -> str:
        dotted = json.loads(
            json.dumps(tree.flatten(overrides) | _naming(moved) | more, default=str)
        )  # No Path objects.
        arguments = f"{config!r}, {dotted!r}" if dotted else repr(config)
        return redact(f"import cyclegan_runner as cr; cr.train({arguments}, chkpt={checkpoint!r}{flags}){reminder}")

    unsaved = call(plan.fork, {"exp.if_exists": "archive"}) if plan.fork else call("auto", {})
    return {"saved": call("latest", {}), "unsaved": unsaved}


def shell_hints(
    plan: Plan, moved: RunFolder | None, supervisor: list[str], launchers: list[psutil.Process]
) -> dict[str, str]:
    """Returns the shell commands that continue the run.

    `supervisor` is the `supervise` command that the launch runs under, or empty.
    """
    config, request = plan.config, plan.request
    arguments = _without_checkpoint_flag(sys.argv[1:])
    if config.trainer.max_steps:  # Otherwise the resume would stop at once.
        arguments = [word for word in arguments if not word.startswith("trainer.max_steps=")]
        arguments += ["trainer.max_steps=null"] if "max_steps" in request.from_file.get("trainer", {}) else []
    is_named_by_checkpoint = request.file_is_default and (
        request.is_restart or os.path.isdir(os.path.expanduser(request.checkpoint))
    )
    naming = _naming(moved or (plan.run if is_named_by_checkpoint and not plan.fork else None))
    arguments += [override(key, value) for key, value in naming.items()]
    program = [sys.executable, sys.argv[0]] if sys.argv[0].endswith(".py") else [sys.argv[0]]
    words = redact_all([*supervisor, *_launcher_words(launchers), *program, *arguments])
    command = f"cd {shlex.quote(os.getcwd())} && {shlex.join(words)}"
    again = f"{shlex.quote(plan.fork)} exp.if_exists=archive" if plan.fork else "auto"
    return {"saved": f"{command} --chkpt latest", "unsaved": f"{command} --chkpt {again}"}


def _naming(run: RunFolder | None) -> dict[str, str]:
    return {"exp.name": run.path.name, "exp.experiment_dir": shown(run.path.parent)} if run else {}


def _without_checkpoint_flag(words: list[str]) -> list[str]:
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if "--chkpt" not in (before, word) and not word.startswith("--chkpt=")
    ]


def _launcher_words(launchers: list[psutil.Process]) -> list[str]:
    """Returns the words that come before `python main.py`, such as `horovodrun -np 4`."""
    place = find_place()
    for words in map(command_line, reversed(launchers)):
        # horovodrun's own mpirun line is far too long.
        if " ".join(words).startswith(HOROVODRUN_MPI) and "-H" in words:
            return ["horovodrun", "--mpi", "-np", str(place.size), "-H", words[words.index("-H") + 1]]
        if sys.argv[0] in words or os.path.basename(sys.argv[0]) in words:
            words = words[: len(words) - len(sys.orig_argv) + (not sys.argv[0].endswith(".py"))]
            return words[1:] if os.path.basename(words[0]).startswith("python") else words
    if place.launcher is None:
        return []
    return ["srun"] if place.launcher == "slurm" else ["horovodrun", "-np", str(place.size)]
