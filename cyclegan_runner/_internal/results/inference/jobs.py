"""Finds the inputs of `translate`, and makes a job of each picture, volume or series."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from cyclegan_runner._internal.results.inference.names import Outputs, name_results
from cyclegan_runner._internal.results.inference.record import Record, sha256_of
from cyclegan_runner._internal.services.folders.listing import list_images, name_pattern
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading
from cyclegan_runner._internal.services.runs.superseding import SUPERSEDED
from cyclegan_runner.utils.errors import UsageError


@dataclass(frozen=True)
class Job:
    source: Path
    reader: Reader | None  # None if it cannot be translated.
    outputs: Outputs
    problem: str = ""  # Why it cannot be translated.

    @property
    def files(self) -> list[str]:
        return [name for names in self.outputs for name in names]

    @functools.cached_property
    def sha256(self) -> str:
        return sha256_of(self.opened().files)

    def opened(self) -> Reader:
        if self.reader is None:
            raise ImageError(self.problem)
        return self.reader


def find_inputs(inputs: list[Path], record: Record) -> tuple[dict[Path, Path], int]:
    """Each image's path relative to its argument, and the number of files in other formats."""
    out = record.file.parent.resolve()
    found: dict[str, tuple[Path, Path]] = {}  # By absolute path, since a file may be given twice.
    unsupported = 0
    for given in inputs:
        if given.is_dir():
            listing = list_images(given)
            listing.warn_of_unsupported()
            unsupported += len(listing.unsupported)
            names = sorted([*listing.images, *listing.damaged])
            if out == given.resolve():
                names = [name for name in names if name not in record.owners and not name.startswith(f"{SUPERSEDED}/")]
            elif out.is_relative_to(given.resolve()):
                names = [name for name in names if not name.startswith(f"{out.relative_to(given.resolve())}/")]
            found |= {os.path.abspath(given / name): (given / name, Path(name)) for name in names}
        elif os.path.lexists(given):
            found.setdefault(os.path.abspath(given), (given, Path(given.name)))
        else:
            raise UsageError(f"there is no file or folder {given}.")
    if not found:
        raise UsageError(f"there are no images in {', '.join(map(str, inputs))}.")
    return dict(found.values()), unsupported


def plan_jobs(inputs: dict[Path, Path], record: Record, results: dict[str, Intensity], reading: Reading) -> list[Job]:
    """`results` has each result's `Intensity`, by the tag that is added to its name: "" or "_cycle"."""
    opened = open_all(inputs, reading)
    problems = {source: _problem_of(source, reading) for source, reader in opened.items() if reader is None}
    damaged = {name_pattern(source): source for source in problems}
    for source, reader in opened.items():
        if reader and reader.series and len(reader.files) > 1 and (gap := damaged.get(name_pattern(source))):
            problems[source] = f"its series is skipped, since {gap.name} may be a slice of it. Repair or remove that"
    readers = {source: reader for source, reader in opened.items() if reader and source not in problems}
    outputs = name_results(readers, inputs, results, record)
    sources, out = set(map(os.path.realpath, inputs)), record.file.parent
    jobs = [Job(source, readers.get(source), outputs.get(source, []), problems.get(source, "")) for source in opened]
    for file in (out / name for job in jobs for name in job.files):
        if os.path.realpath(file) in sources:
            raise UsageError(f"{file} is an input, and would be overwritten. Choose another --out folder.")
    return jobs


def _problem_of(source: Path, reading: Reading) -> str:
    try:
        open_file(source, reading)
    except ImageError as error:
        return str(error)
    return "changed while it was being read"
