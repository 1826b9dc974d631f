"""The command that continues this launch, to paste into a shell."""

import contextlib
import os
import shlex
import sys

import psutil

from cyclegan_runner._internal.cluster.launcher import HOROVODRUN_MPI, find_place, launcher_processes
from cyclegan_runner._internal.launch.plan import Start
from cyclegan_runner.utils.schema import Config


def resume_commands(config: Config, start: Start) -> dict[str, str]:
    """By whether the folder has a checkpoint by then: `saved` or `unsaved`."""
    arguments = _without_checkpoint_flag(sys.argv[1:])
    if config.trainer.max_steps:  # Or it would stop again at once.
        arguments = [word for word in arguments if not word.startswith("trainer.max_steps=")]
        arguments += ["trainer.max_steps=null"] * ("max_steps" in start.request.from_file.get("trainer", {}))
    forked = start.checkpoint is not None and not start.continues
    if start.continues and start.request.resolved["exp"]["name"] != config.exp.name:
        arguments += [f"exp.name={config.exp.name}", f"exp.experiment_dir={config.exp.experiment_dir}"]
    program = [sys.executable, sys.argv[0]] if sys.argv[0].endswith(".py") else [sys.argv[0]]
    command = f"cd {shlex.quote(os.getcwd())} && {shlex.join([*_launcher_words(), *program, *arguments])}"
    again = f"{shlex.quote(start.request.checkpoint)} exp.if_exists=archive" if forked else "auto"
    return {"saved": f"{command} --chkpt latest", "unsaved": f"{command} --chkpt {again}"}


def _without_checkpoint_flag(words: list[str]) -> list[str]:
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if "--chkpt" not in (before, word) and not word.startswith("--chkpt=")
    ]


def _launcher_words() -> list[str]:
    """The outermost launcher's command line, up to where ours begins."""
    place = find_place()
    for launcher in reversed(launcher_processes()):
        with contextlib.suppress(psutil.Error):
            words = launcher.cmdline()
            if " ".join(words).startswith(HOROVODRUN_MPI) and "-H" in words:  # Which names every variable that is set.
                return ["horovodrun", "--mpi", "-np", str(place.size), "-H", words[words.index("-H") + 1]]
            if sys.argv[0] in words or os.path.basename(sys.argv[0]) in words:
                words = words[: len(words) - len(sys.orig_argv) + (not sys.argv[0].endswith(".py"))]
                return words[1:] if os.path.basename(words[0]).startswith("python") else words
    if place.launcher is None:
        return []
    return ["srun"] if place.launcher == "slurm" else ["horovodrun", "-np", str(place.size)]
