"""Names each input's results. No two inputs get the same name, and one that was translated before keeps its name."""

import functools
import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.services.pictures.formats.table import SUFFIXES, split_suffix
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner.utils.errors import some_of

Outputs = list[list[str]]  # For each result of an input: its files, inside --out. Only a DICOM series has several.


def name_results(
    readers: dict[Path, Reader], inputs: dict[Path, Path], results: dict[str, Intensity], record: Record
) -> dict[Path, Outputs]:
    """Returns each input's result files, under names that do not clash.

    `inputs` has each file's path relative to its argument.
    """
    stems_in = functools.cache(functools.partial(_image_stems, record=record))
    main = next(iter(results.values()))

    def choices(source: Path, keeps_extension: bool) -> Iterator[Outputs]:
        return _choices(readers[source], inputs, results, keeps_extension)

    def has_a_twin(source: Path) -> bool:
        """Whether its result gets another suffix, and any other image in its folder, input or not, has its stem."""
        stem, suffix = split_suffix(source.name)
        return stems_in(source.parent)[stem.casefold()] > 1 and readers[source].result_suffix(main) != suffix

    named: dict[Path, Outputs] = {}
    taken: set[str] = set()

    def take(source: Path, outputs: Outputs) -> None:
        if taken.isdisjoint(_folded(outputs)):
            named[source] = outputs
            taken.update(_folded(outputs))

    known = {entry.input for entry in record.owners.values()}
    for source in (source for source in readers if os.path.abspath(source) in known):
        for outputs in itertools.chain(choices(source, False), choices(source, True)):
            if (entry := record.owners.get(outputs[0][0])) and entry.input == os.path.abspath(source):
                take(source, outputs)
                break
    waiting = {source: choices(source, has_a_twin(source)) for source in readers if source not in named}
    renamed = set(filter(has_a_twin, waiting))
    while waiting:  # Inputs that want the same name all move on to their next choice, so their order does not matter.
        wishes = {source: next(remaining) for source, remaining in waiting.items()}
        wanted = Counter(name for outputs in wishes.values() for name in _folded(outputs))
        for source, outputs in wishes.items():
            if all(wanted[name] == 1 for name in _folded(outputs)):
                take(source, outputs)
        waiting = {source: remaining for source, remaining in waiting.items() if source not in named}
        renamed |= waiting.keys()
    if renamed:
        changes = some_of(f"{readers[each].files[0]} becomes {named[each][0][0]}" for each in sorted(renamed))
        log.warning("%d input(s) share a name with another, so %s", len(renamed), changes)
    return named


def _choices(
    reader: Reader, inputs: dict[Path, Path], results: dict[str, Intensity], keeps_extension: bool
) -> Iterator[Outputs]:
    """Yields names to try: the input's relative path, then with ever more parent folders, and last with a digest."""
    suffixes = {tag: reader.result_suffix(intensity) for tag, intensity in results.items()}
    relative, absolute = inputs[reader.path], Path(os.path.abspath(reader.path))
    if next(iter(suffixes.values())) is None:
        names = [_around_tag(str(inputs[file]), ".dcm") for file in reader.files]
    else:
        names = [_around_tag(str(relative) if keeps_extension else split_suffix(str(relative))[0], ".ome")]

    def outputs(folders: tuple[str, ...], mark: str = "") -> Outputs:
        return [
            [
                os.path.join(*folders, f"{stem if suffix else _apart(stem, tag)}{mark}{tag}{end}{suffix or ''}")
                for stem, end in names
            ]
            for tag, suffix in suffixes.items()
        ]

    above = absolute.parts[1 : -len(relative.parts)]
    yield from (outputs(above[len(above) - count :]) for count in range(len(above) + 1))
    digest = hashlib.sha256(os.fsencode(absolute)).hexdigest()
    yield from (outputs((), f"-{digest[:length]}") for length in (6, len(digest)))


def _image_stems(folder: Path, record: Record) -> Counter[str]:
    """Counts the folder's images by stem, leaving out earlier results that lie among them."""
    inside_out = os.path.relpath(os.path.realpath(folder), os.path.realpath(record.file.parent))
    try:
        names = [name for name in os.listdir(folder) if os.path.normpath(f"{inside_out}/{name}") not in record.owners]
    except OSError:
        return Counter()
    return Counter(stem.casefold() for stem, suffix in map(split_suffix, names) if suffix.lower() in SUFFIXES)


def _apart(name: str, tag: str) -> str:
    """Gives a DICOM file's uncertainty a folder of its own, so that importing the result's folder brings no map."""
    folder, file = os.path.split(name)
    return os.path.join(folder + tag if folder else tag[1:], file) if tag.endswith("_uncertainty") else name


def _around_tag(name: str, ending: str) -> tuple[str, str]:
    """Splits off an ending such as `.dcm`, so that a tag such as `_cycle` can go before it."""
    return (name[: -len(ending)], name[-len(ending) :]) if name.lower().endswith(ending) else (name, "")


def _folded(outputs: Outputs) -> set[str]:
    return {name.casefold() for names in outputs for name in names}  # Some file systems ignore case.
