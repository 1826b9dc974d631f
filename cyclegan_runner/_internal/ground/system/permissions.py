"""Sets file permissions so that results can be read only by those who can read the data."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterable
from pathlib import Path

_ALL, _GROUP, _OTHERS = 0o7777, 0o070, 0o007


class Audience:
    """The users, besides the owner, who can read every one of a set of files."""

    def __init__(self, files: Iterable[str | Path], destination: Path) -> None:
        """Finds who can read all the `files`.

        Folders above `destination` are ignored, since their permissions protect the results too.
        """
        self._groups: set[int] | None = None  # The groups that can read the files. None if everyone can.
        seen = {os.sep, *map(str, Path(os.path.realpath(destination)).parents)}
        real_folder = functools.cache(os.path.realpath)  # Cached, since it is slow for many files.
        for file in files:
            folder, name = os.path.split(file)
            is_plain = name not in ("", ".", "..") and not os.path.islink(file)
            path = os.path.join(real_folder(folder), name) if is_plain else os.path.realpath(file)
            self._note(path, stat.S_IROTH)
            while (path := os.path.dirname(path)) not in seen:
                seen.add(path)
                self._note(path, stat.S_IXOTH)

    def _note(self, path: str, needed: int) -> None:
        """Narrows the audience to those who have access to `path`.

        `needed` is the permission bit that others must have. The group's is three bits higher.
        """
        with contextlib.suppress(OSError):
            status = os.stat(path)
            if not status.st_mode & needed:
                groups = {status.st_gid} if status.st_mode & needed << 3 else set()
                self._groups = groups if self._groups is None else self._groups & groups

    def restrict(self, path: Path) -> None:
        """Removes the permissions of everyone outside this audience, if the file system has permissions."""
        if self._groups is not None:
            with contextlib.suppress(OSError):
                status = path.stat()
                path.chmod(status.st_mode & _ALL & ~_OTHERS & ~(0 if status.st_gid in self._groups else _GROUP))
