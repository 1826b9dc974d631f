"""Moves a file that is in the way of a command's output to `superseded/<time>/` beside it, so that none is lost."""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.services.runs.folder import timestamped
from cyclegan_runner.utils.errors import UsageError, some_of

SUPERSEDED = "superseded"


class Aside:
    """Moves the files that a command would overwrite into one `superseded/<time>/` folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._moved = folder, list[Path]()
        self._place: Path | None = None

    def take(self, file: Path) -> None:
        name = file.relative_to(self._folder)
        while self._place is None or os.path.lexists(self._place / name):
            with contextlib.suppress(FileExistsError):  # Another job has taken that name just now.
                (place := timestamped(self._folder / SUPERSEDED)).mkdir(parents=True)
                self._place = place
        Audience([file], self._place).restrict(self._place)
        (self._place / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, self._place / name)
        self._moved.append(name)

    def announce(self) -> None:
        if self._moved:
            log.warning(
                "%d file(s) in %s were in the way: %s. They are now in %s",
                *(len(self._moved), self._folder, some_of(sorted(self._moved)), self._place),
            )


@contextlib.contextmanager
def superseding(target: Path, made_from: Iterable[Path] = ()) -> Iterator[Path]:
    """Like `atomically`, but moves aside a different file that is already at `target`, which the user has named.

    Only those who can read `made_from` can read the new file.
    """
    if target.is_dir():
        raise UsageError(f"{target} is a folder. Give a file's name.")
    aside = Aside(target.parent)
    with atomically(target) as partial:
        yield partial
        Audience(made_from, target).restrict(partial)
        if os.path.lexists(target) and not (target.is_file() and filecmp.cmp(target, partial, shallow=False)):
            aside.take(target)
    aside.announce()
