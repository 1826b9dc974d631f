"""Finds the damaged runs among many, so that one of them does not stop a command that reads them all."""

import os
import zipfile
from collections.abc import Iterable

from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.stored import NewerFormatError, parse_stored, read_stored
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import first_bad_line
from cyclegan_runner._internal.services.runs.model_file import read_summary
from cyclegan_runner.utils.errors import UsageError


def sound_runs(runs: Iterable[RunFolder]) -> list[RunFolder]:
    """Returns the runs that can be read, and warns of each other run."""
    problems = {run: damage_of(run) for run in runs}
    for run, problem in problems.items():
        if problem:
            log.warning("%s is left out: %s", printable(run.path), problem)
    return [run for run, problem in problems.items() if not problem]


def damage_of(run: RunFolder) -> str | None:
    """Says what is wrong with the run's files and how to fix it. Returns None if nothing is."""
    if printable(run.full_name) != run.full_name:
        return "its name is not UTF-8. Rename it."
    try:
        stored_config(run.config)
        if number := first_bad_line(run):
            return f"line {number} of its metrics.jsonl is damaged, or is another program's. Delete that line."
        for file in (file for file in (run.status, run.environment) if file.exists()):
            if not parse_stored(file.read_bytes(), file):
                return f"its {file.name} is damaged. Restore or delete that file."
        for file in (run.health, run.scoring, run.test_scores):
            read_stored(file)
        for file in sorted(run.path.glob("models/[!.]*/[!.]*.keras")):
            if not zipfile.is_zipfile(file):
                return f"its {file.relative_to(run.path)} is damaged. Restore or delete that file."
            read_summary(file)
    except NewerFormatError as error:
        return str(error)
    except UsageError as error:
        return f"{error} Each checkpoint has the settings too, in its config.json."
    except OSError as error:
        return f"{error.filename} cannot be read ({error.strerror})."
    return None


def printable(name: str | os.PathLike[str]) -> str:
    """Returns a file's name with backslash escapes for any bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
