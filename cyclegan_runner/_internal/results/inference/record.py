"""The `.results` file, which says what input, model and options each result was made from, in one line of JSON each."""

import contextlib
import dataclasses
import fcntl
import json
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.system.stored import Upgrades, fields_of, parse_stored, stamped

_UPGRADES: Upgrades = [lambda _: {}]  # Format 1 names no input, so its results count as unknown.


@dataclass(frozen=True)
class Entry:
    """One result: what it was made from, and which files it has."""

    input: str
    """The input's absolute path. For a series, that of its first file."""
    input_sha256: str
    model: str
    model_sha256: str
    options: dict[str, Any]
    files: dict[str, str]
    """Each file's SHA-256, by its path inside the folder."""

    @classmethod
    def parse(cls, line: bytes, file: Path) -> "Entry | None":
        """Parses one line of the record. Returns None if a killed job has cut it short, or if it is of format 1."""
        stored = fields_of(cls, parse_stored(line, file, _UPGRADES))
        if len(stored) < len(dataclasses.fields(cls)):
            return None
        entry = cls(**stored)
        # The names decide which files are moved, so a record from elsewhere must not lead out of the folder.
        return None if any(Path(name).is_absolute() or ".." in Path(name).parts for name in entry.files) else entry

    def line(self) -> bytes:
        return json.dumps(stamped(dataclasses.asdict(self), _UPGRADES)).encode() + b"\n"

    def is_made_like(self, other: "Entry") -> bool:
        """Whether input, model and options are the same. Paths do not count, since files may have been moved."""
        return all(getattr(self, key) == getattr(other, key) for key in ("input_sha256", "model_sha256", "options"))


class Record:
    """An output folder's `.results` file. Several threads and processes may add to it."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / ".results"
        self.owners: dict[str, Entry] = {}
        """The result that each file belongs to, by the file's path inside the folder."""
        self._offset = 0
        self._threads = threading.Lock()
        self._read_new_lines()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs from changing the folder, and takes in what they have added."""
        with self._threads, self.file.open("ab") as file:
            with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            self._read_new_lines()
            yield

    def add(self, entry: Entry) -> None:
        """Appends an entry to the file. Call it inside `locked`."""
        with self.file.open("ab") as file:
            has_half_a_line = file.tell() > self._offset
            file.write(b"\n" + entry.line() if has_half_a_line else entry.line())
        self._read_new_lines()

    def sharing_a_name(self, names: Iterable[str]) -> list[Entry]:
        """Returns the entries that own a file with one of these names."""
        return list({id(entry): entry for entry in map(self.owners.get, names) if entry}.values())

    def _read_new_lines(self) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self.file.open("rb") as file:
            file.seek(self._offset)
            for line in (line for line in file if line.endswith(b"\n")):
                self._offset += len(line)
                if entry := Entry.parse(line, self.file):
                    for name in [name for earlier in self.sharing_a_name(entry.files) for name in earlier.files]:
                        del self.owners[name]
                    self.owners |= dict.fromkeys(entry.files, entry)
