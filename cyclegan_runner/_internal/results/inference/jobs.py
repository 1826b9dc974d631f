"""Finds the inputs of `translate`, and makes a job of each picture, volume or series."""

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.atomic import PARTIAL_PREFIX
from cyclegan_runner._internal.ground.system.checksum import sha256_of
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.inference.names import Outputs, name_results
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.services.dataset.inputs import Inputs, readers_among
from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.photo import Converted, Photo, in_the_form_of
from cyclegan_runner._internal.services.pictures.formats.photo_writer import can_hold
from cyclegan_runner._internal.services.pictures.formats.table import SUFFIXES, suffix_of
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner._internal.services.runs.superseding import SUPERSEDED
from cyclegan_runner.utils.errors import UsageError, some_of

_MOST_NAMED = 100  # Of the files that are skipped unasked.


@dataclass(frozen=True)
class Job:
    """One case to translate, and the names of its results."""

    source: Path
    found: Reader | ImageError  # The case's reader, or why it has none.
    outputs: Outputs
    mask: Path | None = None

    @property
    def reader(self) -> Reader | None:
        return self.found if isinstance(self.found, Reader) else None

    @property
    def files(self) -> list[str]:
        return [name for names in self.outputs for name in names]

    @functools.cached_property
    def sha256(self) -> str:
        return sha256_of(*self.opened().files, *self.opened().other_files, *filter(None, [self.mask]))

    def opened(self) -> Reader:
        if isinstance(self.found, ImageError):
            raise self.found
        return self.found


def find_inputs(inputs: list[Path], record: Record) -> tuple[dict[Path, Path], int]:
    """Finds the images among the given files and folders, apart from earlier results.

    Returns each one's path relative to its argument, and the number of files in unsupported formats.
    """
    out = record.file.parent.resolve()
    found: dict[str, tuple[Path, Path]] = {}  # By absolute path, since a file may be given twice.
    unsupported = 0
    for given in inputs:
        if given.is_dir():
            listing = Listing().contents(given)
            listing.warn_of_unsupported()
            unsupported += len(listing.unsupported)
            names = sorted([*listing.images, *listing.damaged])
            if out == given.resolve():
                names = [name for name in names if name not in record.owners and not name.startswith(f"{SUPERSEDED}/")]
            elif out.is_relative_to(given.resolve()):
                names = [name for name in names if not name.startswith(f"{out.relative_to(given.resolve())}/")]
            if passed := sorted(_passed_over(given, set(names), record)):
                log.warning(
                    "%d image(s) are skipped, since they are hidden, in a run's folder or in --out: %s. "
                    "To translate one, name it.",
                    *(len(passed), some_of(passed, _MOST_NAMED)),
                )
            found |= {os.path.abspath(given / name): (given / name, Path(name)) for name in names}
        elif os.path.lexists(given):
            found.setdefault(os.path.abspath(given), (given, Path(given.name)))
        else:
            raise UsageError(f"there is no file or folder {given}.")
    if not found:
        raise UsageError(f"there are no images in {', '.join(map(str, inputs))}.")
    return dict(found.values()), unsupported


def _passed_over(folder: Path, taken: set[str], record: Record) -> Iterator[Path]:
    """Yields the folder's images that are not `taken`, apart from earlier results and what macOS puts beside a file."""
    out = record.file.parent.resolve()
    for top, folders, files in os.walk(folder):
        place, inside = os.path.relpath(os.path.realpath(top), out), Path(top).relative_to(folder)
        if place == ".":
            folders[:] = [name for name in folders if name != SUPERSEDED and not name.startswith(PARTIAL_PREFIX)]
        for name in files:
            is_image = suffix_of(name) in SUFFIXES and not name.startswith("._")
            if (
                is_image
                and str(inside / name) not in taken
                and os.path.normpath(f"{place}/{name}") not in record.owners
            ):
                yield Path(top, name)


def fitting(inputs: dict[Path, Path], named: list[Path], patterns: NamePatterns, card: Card) -> dict[Path, Path]:
    """Keeps only the inputs whose names fit the model's `patterns`, or all of them if none does.

    This picks the model's domain from a folder that is laid out as the training data was. Files that were `named` one
    by one always stay.
    """
    kept = {path: name for path, name in inputs.items() if path in named or patterns.hit_anywhere(path)}
    if not kept:
        return inputs
    of_targets = ((card.layout and card.layout.match) or {}).get(card.direction[-1])
    is_target = NamePatterns(of_targets).hit_anywhere if of_targets else lambda _: None
    others = [path for path in inputs if path not in kept]
    if targets := [path for path in others if is_target(path)]:
        log.info(
            "%d file(s) are named as the model's targets were, and are skipped: %s.", len(targets), some_of(targets, 3)
        )
    if strays := [path for path in others if not is_target(path)]:
        log.warning(
            "The model takes %s, so %d other file(s) are skipped: %s. To translate one, name it.",
            *(patterns, len(strays), some_of(strays, _MOST_NAMED)),
        )
    return kept


def plan_jobs(
    inputs: dict[Path, Path], cases: Inputs, record: Record, results: dict[str, Intensity], suffix: str | None
) -> list[Job]:
    """Names each case's results, and refuses to overwrite an input.

    Args:
        inputs: Each file's path relative to its argument.
        cases: What the translator has made of those files.
        record: What the output folder holds already.
        results: Each result's `Intensity`, by the tag that is added to its name: "", "_cycle" and so on.
            The first is the main result.
        suffix: The format that single pictures get, in place of their own.
    """
    readers = readers_among(cases)
    if several := [path for path, reader in readers.items() if isinstance(reader, Photo) and reader.unread_pictures]:
        log.warning(
            "%d file(s) hold several pictures, and only the main one is translated: %s.",
            len(several),
            some_of(several, _MOST_NAMED),
        )
    if suffix:
        readers = _converted(readers, suffix, results.values())
    else:
        readers = {path: in_the_form_of(next(iter(results.values())), reader) for path, reader in readers.items()}
    outputs = name_results(readers, inputs, results, record)
    sources, out = set(map(os.path.realpath, inputs)), record.file.parent
    jobs = [Job(source, readers.get(source, found), outputs.get(source, [])) for source, found in cases.items()]
    for file in (out / name for job in jobs for name in job.files):
        if os.path.realpath(file) in sources:
            raise UsageError(f"{file} is an input, and would be overwritten. Choose another --out folder.")
    return jobs


def _converted(readers: dict[Path, Reader], suffix: str, targets: Iterable[Intensity]) -> dict[Path, Reader]:
    has_pictures = any(reader.is_plain for reader in readers.values())
    for target in targets:
        if has_pictures and not can_hold(suffix, target):
            kind = "classes" if target.is_labels else f"{target.channels} channel(s) of {target.dtype}"
            raise UsageError(
                f"{flag('format', suffix[1:])} cannot hold this model's results, which are {kind}. Use tif."
            )
    if others := [path for path, reader in readers.items() if not reader.is_plain]:
        log.warning("%d input(s) are no single pictures, and keep their format: %s.", len(others), some_of(others))
    return {path: Converted(reader, suffix) if reader.is_plain else reader for path, reader in readers.items()}
