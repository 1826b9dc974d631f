"""The record of a public data set's files, which shows that a folder still holds only what was published."""

import os
from collections.abc import Iterable
from pathlib import Path

from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.ground.system.checksum import sha256_of
from cyclegan_runner._internal.ground.system.stored import read_stored, stamped

_RECORD = ".public.json"


def record_as_public(folder: Path) -> None:
    """Records the files that are in the folder now as published ones."""
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
    digests = {name: sha256_of(file) for name, file in files.items()}
    stamps = {name: _stamp(file) for name, file in files.items()}
    write_json(folder / _RECORD, stamped({"sha256": digests, "stamps": stamps}))


def are_published(files: Iterable[str], folder: Path) -> bool:
    """Whether a record in or above `folder`, which is a real path, lists all these files as they are.

    A file whose size and time are as recorded is not read, since a set may have gigabytes.
    """
    root = next((place for place in (folder, *folder.parents) if (place / _RECORD).exists()), None)
    if root is None or not folder.is_dir():
        return False
    record = read_stored(root / _RECORD)
    digests, stamps = record.get("sha256", {}), record.get("stamps", {})

    def is_published(file: str) -> bool:
        name = file.removeprefix(f"{root}/")
        return name in digests and (_stamp(file) == stamps.get(name) or sha256_of(file) == digests[name])

    return all(map(is_published, files))


def _stamp(file: str | Path) -> str:
    stat = os.stat(file)
    return f"{stat.st_size} {stat.st_mtime_ns}"
