"""Lists the files in folders, without reading their pixels. It needs no NumPy, so the watchdog can use it."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.project import data_set_at
from cyclegan_runner._internal.services.pictures.formats.table import (
    FORMAT_LABELS,
    RAW_SUFFIXES,
    START_BYTES,
    SUFFIXES,
    UNREAD_SUFFIXES,
    formats_of,
    suffix_of,
)
from cyclegan_runner._internal.services.pictures.formats.text_header import TextHeader, has_text_header
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

TEXT_SUFFIXES = frozenset(".txt .md .csv .tsv .json .xml .yml .yaml .ini .log .html .py .ipynb .sh".split())
_YOLO_CACHE = ".cache"  # It has the signature of a NumPy array.
_CLUTTER = frozenset({"thumbs.db", "ehthumbs.db", "__macosx", "@eadir", "icon\r"})


@dataclass
class Contents:
    """The files below one folder, by what can be done with them. Names are relative to it, and sorted."""

    folder: Path
    images: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # In no known format, but numbered like the images beside them.

    def only(self, is_wanted: Callable[[str], object]) -> "Contents":
        """Returns the contents without the names that fail the test."""
        kinds = self.images, self.unsupported, self.damaged
        return Contents(self.folder, *(list(filter(is_wanted, names)) for names in kinds))

    def warn_of_unsupported(self) -> None:
        if self.unsupported:
            log.warning(
                "%s: %d file(s) are in a format that is not read: %s. Convert them; the formats are %s.",
                *(self.folder, len(self.unsupported), some_of(self.unsupported), FORMAT_LABELS),
            )


class Listing:
    """Walks folders, and remembers them, so that each is read from the disk once.

    It follows links, and skips hidden files and run folders: a run's sample sheets are not training data.
    """

    def __init__(self) -> None:
        self._entries: dict[str, tuple[list[str], list[str]]] = {}  # By real path.
        self._contents: dict[Path, Contents] = {}

    def entries(self, folder: Path) -> tuple[list[str], list[str]]:
        """Returns the names of one folder's files, and those of its sub-folders. Raises the system's error."""
        if (real := os.path.realpath(folder)) not in self._entries:
            files, folders = [], []
            with os.scandir(real) as found:
                for entry in found:
                    if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                        continue
                    if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                        files.append(entry.name)
                    elif not RunFolder(Path(entry)).is_run():
                        folders.append(entry.name)
            self._entries[real] = files, folders
        return self._entries[real]

    def contents(self, folder: Path) -> Contents:
        """Finds the images in a folder and its sub-folders. Raises a UsageError if one cannot be listed."""
        if folder not in self._contents:
            self._contents[folder] = _sorted_by_kind(folder, self._walk(folder, is_strict=True))
        return self._contents[folder]

    def images(self, folder: Path) -> list[str]:
        """Returns the names of the images in `contents`, without keeping them."""
        return (self._contents.get(folder) or _sorted_by_kind(folder, self._walk(folder, is_strict=True))).images

    def files(self, folders: Iterable[Path]) -> Iterator[str]:
        """Yields the path of every file below the folders, image or not. It skips folders that cannot be listed."""
        return (f"{folder}/{name}" for folder in folders for name in self._walk(folder, is_strict=False))

    def _walk(self, top: Path, is_strict: bool, prefix: str = "", above: frozenset[str] = frozenset()) -> Iterator[str]:
        if (real := os.path.realpath(top / prefix)) in above:  # A link that leads back up.
            return
        try:
            files, folders = self.entries(top / prefix)
        except OSError as error:
            if is_strict:
                raise UsageError(f"cannot list {top / prefix}: {error.strerror}.") from None
            return
        yield from (prefix + name for name in files)
        for name in folders:
            yield from self._walk(top, is_strict, f"{prefix}{name}/", above | {real})


def data_folders(settings: DatasetConfig, working_folder: Path = Path()) -> list[Path]:
    """Returns the folders that the config names, whether or not they exist, and any in a plugin loader's options."""
    values = settings.model_dump(mode="json")
    keys = [key for key in values if key in ("path", "regions") or key.endswith(("_a", "_b"))]
    named = [values[key] for key in keys if values[key] and "{case}" not in values[key]]
    options = (value for _, value in tree.leaves(values["data_loader"]["options"]) if isinstance(value, str))
    in_options = (working_folder / os.path.expanduser(value) for value in options if value)
    return [*(data_set_at(path, working_folder) for path in named), *filter(os.path.isdir, in_options)]


def name_pattern(path: str | Path) -> tuple[str, str]:
    """Returns the path with its numbers blanked out, which is the same for all slices of a series."""
    folder, name = os.path.split(path)
    return folder, re.sub(r"(?i)[a-f]*\d[\da-f]*", "0", name)


def _sorted_by_kind(folder: Path, names: Iterable[str]) -> Contents:
    images, others, binary = [], [], set()
    for name in names:
        if (suffix := suffix_of(name)) in SUFFIXES:
            images.append(name)
        elif suffix not in TEXT_SUFFIXES and suffix != _YOLO_CACHE and os.path.isfile(folder / name):
            start = _start_of(folder / name)
            if suffix not in RAW_SUFFIXES and formats_of(start, suffix):
                images.append(name)
                continue
            others.append(name)
            if suffix in UNREAD_SUFFIXES or any(byte < 7 for byte in start):  # Warn of any unknown binary file.
                binary.add(name)
    voxels = set(_voxel_files(folder, images))
    images = sorted(name for name in images if name not in voxels or has_text_header(name))
    patterns = set(map(name_pattern, images)) if others else set()
    damaged = sorted(name for name in others if name_pattern(name) in patterns and name not in voxels)
    return Contents(folder, images, sorted(binary.difference(damaged, voxels)), damaged)


def _voxel_files(folder: Path, images: list[str]) -> Iterator[str]:
    """Yields the files that hold the voxels of a header such as an `.mhd`. They are read through that."""
    for name in filter(has_text_header, images):
        with contextlib.suppress(OSError):
            if (folder / name).is_file() and (data_file := TextHeader(folder / name).data_file):
                yield os.path.normpath(os.path.join(os.path.dirname(name), data_file))


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(START_BYTES)
    except OSError:
        return b"\0"
