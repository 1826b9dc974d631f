"""The folder that `translate` writes to. Only an equal result is overwritten; any other file is moved aside.

A result is made in a hidden folder, and moved into place once it is whole. If the job is killed while it moves a
series, the next job in that folder moves the rest.
"""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, Self

from filelock import FileLock, Timeout

from cyclegan_runner._internal.ground.system.atomic import PARTIAL_PREFIX
from cyclegan_runner._internal.ground.system.checksum import sha256_of
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.results.inference.names import Outputs
from cyclegan_runner._internal.results.inference.record import Entry, Record
from cyclegan_runner._internal.services.runs.superseding import Aside

_WORKSHOP = f"{PARTIAL_PREFIX}results-"  # A job's hidden folder. Each result is made in its own `bench` folder there.
# In a result's hidden folder. entry.json is written last, and so marks it complete.
_ENTRY, _FILES = "entry.json", "files"


class Work(Protocol):
    """Files that are to be made from one source."""

    @property
    def source(self) -> Path: ...
    @property
    def sha256(self) -> str: ...
    @property
    def outputs(self) -> Outputs: ...
    @property
    def files(self) -> list[str]: ...


class OutputFolder:
    """The `--out` folder, open for one command. Use it as a context manager."""

    def __init__(
        self, record: Record, audience: Audience, model: str, model_sha256: str, options: dict[str, Any]
    ) -> None:
        """Notes the model and `options`, which go into each result's record. `audience` is who can read the inputs."""
        self._path, self._record, self._audience = record.file.parent, record, audience
        self._recipe = Entry("", "", model, model_sha256, options, {})
        self._aside = Aside(self._path)
        self._workshop = self._path / f"{_WORKSHOP}{uuid.uuid4().hex}"
        self._in_use = _lock_of(self._workshop)

    def __enter__(self) -> Self:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._make_folder(self._path)
        for workshop in {path.with_suffix("") for path in self._path.glob(f"{_WORKSHOP}*")}:
            # A hidden folder that is locked, or is another user's, may belong to a running job, and is left alone.
            with contextlib.suppress(Timeout, PermissionError), _lock_of(workshop).acquire(timeout=0):
                self._clear(workshop)
        self._in_use.acquire()
        self._workshop.mkdir(mode=0o700)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._clear(self._workshop)
        finally:
            self._in_use.release()
            self._aside.announce()

    def has(self, job: Work) -> bool:
        """Whether the job's result is there, whole and unchanged, and was made as this job would make it."""
        entry = self._record.owners.get(job.files[0]) if job.files else None
        try:
            return bool(entry and entry.files.keys() == set(job.files) and self._is_same(entry, self._entry_for(job)))
        except OSError:
            return False

    @contextlib.contextmanager
    def making(self, job: Work) -> Iterator[list[list[Path]]]:
        """Yields the paths at which to write `job.outputs`. The files move into `--out` if the block succeeds."""
        bench = Path(tempfile.mkdtemp(dir=self._workshop))
        try:
            yield [[bench / _FILES / name for name in names] for names in job.outputs]
            for name in job.files:
                self._audience.restrict(bench / _FILES / name)
                self._make_folder((self._path / name).parent)
                if (self._path / name).is_dir():
                    raise IsADirectoryError(f"its result would be {self._path / name}, which is a folder")
            files = {name: sha256_of(bench / _FILES / name) for name in job.files}
            (bench / _ENTRY).write_bytes(dataclasses.replace(self._entry_for(job), files=files).line())
        except BaseException:
            shutil.rmtree(bench, ignore_errors=True)
            raise
        self._put_in_place(bench)

    def _entry_for(self, job: Work) -> Entry:
        return dataclasses.replace(self._recipe, input=os.path.abspath(job.source), input_sha256=job.sha256)

    def _is_same(self, earlier: Entry, entry: Entry) -> bool:
        return earlier.is_made_like(entry) and all(self._holds(*file) for file in earlier.files.items())

    def _holds(self, name: str, sha256: str | None) -> bool:
        file = self._path / name
        return file.is_file() and os.access(file, os.R_OK) and sha256_of(file) == sha256

    def _put_in_place(self, bench: Path) -> None:
        """Moves a finished result in. Safe to repeat after a kill. Old files go first, so two series never mix."""
        if (bench / _ENTRY).exists() and (entry := Entry.parse((bench / _ENTRY).read_bytes(), self._record.file)):
            waiting = [name for name in entry.files if (bench / _FILES / name).exists()]
            with self._record.locked():
                self._audience.restrict(self._record.file)
                if len(waiting) == len(entry.files):
                    self._make_room(entry)
                    self._record.add(entry)
                for name in waiting:
                    shutil.move(bench / _FILES / name, self._path / name)
        shutil.rmtree(bench)

    def _make_room(self, entry: Entry) -> None:
        """Moves aside the files that a new result would overwrite or make stale, unless they are the same result."""
        earlier = self._record.sharing_a_name(entry.files)
        repeated = {name for other in earlier if self._is_same(other, entry) for name in other.files} & set(entry.files)
        for name in dict.fromkeys([*entry.files, *(name for other in earlier for name in other.files)]):
            file = self._path / name
            if name in repeated and len(entry.files) > 1:  # A rewritten series has a new id, so the old files must go.
                file.unlink()
            elif os.path.lexists(file) and name not in repeated and not self._holds(name, entry.files.get(name)):
                self._aside.take(file)

    def _clear(self, workshop: Path) -> None:
        """Moves a job's finished results out of its hidden folder, and deletes the unfinished ones."""
        for bench in list(workshop.glob("*")):
            self._put_in_place(bench)
        shutil.rmtree(workshop, ignore_errors=True)
        Path(_lock_of(workshop).lock_file).unlink(missing_ok=True)

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            self._audience.restrict(folder)


def _lock_of(workshop: Path) -> FileLock:
    return FileLock(workshop.with_suffix(".lock"), thread_local=False)
