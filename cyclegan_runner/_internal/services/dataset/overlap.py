"""Finds the files of one split that also belong to another: the same file or bytes, DICOM series, or patient."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from cyclegan_runner._internal.ground.system.checksum import sha256_of
from cyclegan_runner._internal.services.dataset.cases import Cases
from cyclegan_runner._internal.services.dataset.files import Files
from cyclegan_runner._internal.services.dataset.groups import same_people
from cyclegan_runner._internal.services.pictures.decoded import ImageError

_NO_ONE = re.compile(r"(?i)anon\D*|unknown|none|0*")  # What anonymisers put in place of a patient's id.
_PROBE_BYTES = 4096


class Overlap:
    """Compares the cases of different splits, to keep held-out data out of training."""

    def __init__(self, splits: Iterable[Cases]) -> None:
        """Takes the cases of all splits, since a patient id that all their files share is a placeholder."""
        readers = (reader for cases in splits for files in cases.domains.values() for reader in files.kept.values())
        patients = {reader.patient for reader in readers if reader.patient}
        self._patients = {patient for patient in patients if len(patients) > 1 and not _NO_ONE.fullmatch(patient)}
        self._status = functools.cache(os.stat)
        self._probe, self._digest = functools.cache(self._read_probe), functools.cache(sha256_of)

    def groups(self, cases: Cases) -> list[str]:
        """Returns each case's patient id if it has one, and otherwise the group that its name gives it."""
        named = zip(cases, cases.groups(), strict=True)
        return [self._patient(cases.lead, case.file_name) or group or case.name for case, group in named]

    def find(self, cases: Cases, held_out: list[Cases]) -> dict[int, str]:
        """Returns the numbers of the cases that are held out too, each with the reason."""
        sides, held = list(cases.domains.values()), [files for other in held_out for files in other.domains.values()]
        owners = {mark: files.path(file) for files in held for file, mark in self._marks(files)}
        found = {
            file: f"{files.path(file)} (the {mark[0]} of {owners[mark]})"
            for files in sides
            for file, mark in self._marks(files)
            if mark in owners
        }
        if cases.settings.group_by_name:
            found = _of_the_same_people(cases, held_out) | found
        twins = self._twins(_paths(sides), _paths(held))
        if not twins:
            return found
        for file in range(len(cases)):
            copies = [files for files in sides if files.path(file) in twins]
            # Many pairs may share one blank half, such as an empty label map, and have nothing else in common.
            if copies and (len(copies) == len(sides) or not _is_blank(copies[0], file)):
                found[file] = f"{copies[0].path(file)} (the same as {twins[copies[0].path(file)]})"
        return found

    def forget_files(self) -> None:
        """Frees what `find` has noted of each file, which takes far more memory than the file's name."""
        for cache in (self._status, self._probe, self._digest):
            cache.cache_clear()

    def _patient(self, files: Files, name: str) -> str | None:
        reader = files.kept.get(name)
        return reader.patient if reader and reader.patient in self._patients else None

    def _marks(self, files: Files) -> Iterable[tuple[int, tuple[str, str]]]:
        for file, name in enumerate(files.names):
            if patient := self._patient(files, name):
                yield file, ("patient", patient)
            if name in files.kept and (series := files.kept[name].series_id):
                yield file, ("series", series)

    def _twins(self, paths: list[str], held: list[str]) -> dict[str, str]:
        """Maps each path to a held-out file with the same bytes, if any.

        Cheap tests come first, so few files are read whole.
        """
        twins = _matches(paths, held, lambda path: (self._status(path).st_dev, self._status(path).st_ino))
        matches, paths = {}, [path for path in paths if path not in twins]
        for test in (lambda path: self._status(path).st_size, self._probe, self._digest):
            matches, held = _matches(paths, held, test), list(_matches(held, paths, test))
            paths = list(matches)
        return twins | matches

    def _read_probe(self, path: str) -> int:
        with open(path, "rb") as file:
            file.seek(self._status(path).st_size // 2)
            return hash(file.read(_PROBE_BYTES))


def _of_the_same_people(cases: Cases, held_out: list[Cases]) -> dict[int, str]:
    """Returns the numbers of the cases whose names say that they are of a held-out patient, each with the reason."""
    groups, found = cases.groups(), dict[int, str]()
    for other in held_out:
        owners = {group: other.lead.path(number) for number, group in enumerate(other.groups()) if group}
        shared = same_people(set(groups) - {""}, owners)
        found |= {
            number: f"{cases.lead.path(number)} (named as {owners[group]} is)"
            for number, group in enumerate(groups)
            if group in shared
        }
    return found


def _matches(paths: list[str], others: list[str], test: Callable[[str], Hashable]) -> dict[str, str]:
    """Maps each of `paths` to a file in `others` for which `test` gives the same result, if there is one."""

    def results(paths: list[str]) -> Iterable[tuple[str, Hashable]]:
        for path in paths:
            with contextlib.suppress(OSError):  # An unreadable file is reported later, when it is read as an image.
                yield path, test(path)

    known = {result: path for path, result in results(others if paths else [])}
    return {path: known[result] for path, result in results(paths if known else []) if result in known}


def _paths(sides: list[Files]) -> list[str]:
    return [files.path(file) for files in sides for file in range(len(files.names))]


def _is_blank(files: Files, file: int) -> bool:
    try:
        values = files.reader(file).sampled_values()
    except ImageError:
        return False
    return not np.ptp(values, axis=0).any()
