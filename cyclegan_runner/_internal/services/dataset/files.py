"""One folder's files, as a domain's pictures or as masks."""

import contextlib
import copy
import functools
import hashlib
import os
import sys
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.ground.run_errors import is_outage
from cyclegan_runner._internal.services.dataset.groups import groups_by_name
from cyclegan_runner._internal.services.dataset.layout import Location
from cyclegan_runner._internal.services.dataset.listing import Contents, Listing
from cyclegan_runner._internal.services.dataset.partners import words_of
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.formats.table import FORMATS, STILL_SUFFIXES, split_suffix, suffix_of
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading
from cyclegan_runner._internal.services.pictures.stacked import stacked
from cyclegan_runner.utils.errors import UsageError, some_of

Readers = dict[str, Reader | None]  # By name. None for a file that holds one picture, or cannot be opened.
_PARTS, _PART_BYTES = 16, 2**16


class Opener:
    """Lists folders and reads their files' headers, each once, however often and with whatever channels it is asked."""

    def __init__(self) -> None:
        self.listing = Listing()
        self._contents: dict[Location, Contents] = {}
        self._readers: dict[Hashable, Readers] = {}

    def files(self, location: Location, reading: Reading) -> "Files":
        """Returns the location's files, to be read in this way."""
        if unknown := set(reading.skip_formats) - FORMATS.keys():
            raise UsageError(f"dataset.skip_formats has {some_of(unknown)}. The formats: {', '.join(FORMATS)}.")
        contents = self.contents(location)
        # Both domains may be among the same files, if their headers tell them apart.
        opened = location._replace(patterns=None) if location.patterns and location.patterns.needs_headers else location
        if (key := (opened, reading.of_headers)) not in self._readers:
            self._readers[key] = _open_unless_still(self.contents(opened), reading)
        kept = {name: _read_as(reader, reading) for name, reader in self._readers[key].items() if reader}
        stills = _still_suffixes(reading)
        names = [name for name in contents.images if name in self._readers[key] or suffix_of(name) in stills]
        return Files(location, names, kept, reading, contents.unsupported)

    def contents(self, location: Location) -> Contents:
        """Lists a location. The first time, it warns of the files that are left out."""
        if location not in self._contents:
            folder, patterns, ignored = location
            contents = self.listing.contents(folder)
            if words := {word.casefold() for word in ignored}:
                contents = contents.only(lambda name: words.isdisjoint(words_of(name)))
            contents = self._contents[location] = contents.only(patterns.hit) if patterns else contents
            contents.warn_of_unsupported()
            if contents.damaged:
                log.warning(
                    "%s: these files are empty or damaged, and are left out: %s.", folder, some_of(contents.damaged)
                )
        return self._contents[location]


def modality_of(reader: Reader | None) -> str:
    return reader.meaning.get("modality", "") if reader and reader.series_id else ""


def _still_suffixes(reading: Reading) -> frozenset[str]:
    return frozenset() if "photo" in reading.skip_formats else STILL_SUFFIXES


def _open_unless_still(contents: Contents, reading: Reading) -> Readers:
    """Opens the files that may hold many pictures. The later files of a series get no entry."""
    stills = _still_suffixes(reading)
    names = {contents.folder / name: name for name in contents.images if suffix_of(name) not in stills}
    opened = open_all(with_progress(names, len(names), "Opening"), reading, keep_plain=False)
    return {names[path]: reader for path, reader in opened.items()}


def _read_as(reader: Reader, reading: Reading) -> Reader:
    """Returns a reader of the same file with other options.

    A scene is opened again, since the channels decide whether its transparency is a band or a mask.
    """
    return (
        open_file(reader.path, reading)
        if reader.is_scene and reader.reading is not reading
        else reader.with_reading(reading)
    )


class Files:
    """Pictures in a fixed order. It keeps a reader for each file that holds many, and of a photo only the name."""

    def __init__(
        self, location: Location, names: list[str], kept: dict[str, Reader], reading: Reading, unsupported: list[str]
    ) -> None:
        self.folder, self.patterns = location.folder, location.patterns
        self.names, self.kept, self.reading, self.unsupported = names, kept, reading, unsupported
        self.classes: Collection[str] = ()
        """The names of the sub-folders that are classes, and so no groups."""
        self._stems: dict[str, str] = {}
        if self.patterns:
            self._stack_channels(self.patterns)
        self._groups = functools.cache(self._find_groups)  # A subset keeps the groups of the whole.

    def _find_groups(self) -> dict[str, str]:
        classes, parts = set(self.classes), (self.stem(name).partition("/") for name in self.names)
        stems = [rest if slash and top in classes else top + slash + rest for top, slash, rest in parts]
        found = groups_by_name(self.names, stems)
        return {name: sys.intern(group) for name, group in zip(self.names, found, strict=True) if group}

    def _stack_channels(self, patterns: NamePatterns) -> None:
        """Names each picture after its case. If it is in several files, the first stands for all."""
        hits = ((name, hit) for name in self.names if (hit := patterns.hit(name, modality_of(self.kept.get(name)))))
        pictures = patterns.pictures(hits, {name for name, reader in self.kept.items() if len(reader.files) > 1})
        if patterns.stacks:
            for names in pictures.values():
                # A picture that fails here stays a single file, and is reported when its channels prove too few.
                with _logging_bad(self.folder / names[0]):
                    kept = {name: self.kept.pop(name) for name in names if name in self.kept}
                    parts = [kept.get(name) or open_file(self.folder / name, self.reading) for name in names]
                    self.kept[names[0]] = stacked(parts)
        self._stems = {names[0]: stem for stem, names in pictures.items()}
        self.names = list(self._stems)
        self.kept = {name: reader for name, reader in self.kept.items() if name in self._stems}

    def only(self, names: Iterable[str]) -> "Files":
        """Returns only the files with these names, in this order."""
        subset = copy.copy(self)
        subset.names = list(names)
        subset.kept = {name: self.kept[name] for name in subset.names if name in self.kept}
        return subset

    def at_full_size(self) -> "Files":
        """Returns the same files, with no photo decoded at a lower resolution."""
        other = copy.copy(self)
        other.reading = replace(self.reading, must_cover=None)
        return other

    @property
    def numbers_of_many(self) -> list[int]:
        """The numbers of the files that hold many pictures: volumes, scenes and videos."""
        return [number for number, name in enumerate(self.names) if name in self.kept]

    def path(self, file: int) -> str:
        return os.path.join(self.folder, self.names[file])

    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.names]

    def stem(self, name: str) -> str:
        """Returns the name by which a partner or mask is matched. For a DICOM series that is its folder's."""
        if name in self._stems:
            return self._stems[name]
        reader = self.kept.get(name)
        is_series = reader and reader.series and len(reader.files) > 1
        return f"{os.path.dirname(name)}/" if is_series else split_suffix(name)[0]

    def group(self, name: str, by_name: bool) -> str:
        """Returns what is held out as a whole, such as a pattern's case or a folder, or "" if the file stands alone.

        Unless `by_name`, only a pattern's cases and folders of volumes or slides are groups.
        """
        if by_name and (group := self._groups().get(name)):
            return group
        return (
            self.stem(name).partition("/")[0] if self.patterns or (name in self.kept and self._has_case_folders) else ""
        )

    def content(self, file: int) -> str:
        """Returns the size and a digest of a file, which no renaming changes. A large one is read in parts."""
        digest, size = hashlib.sha256(), self.size(file)
        if size:  # Opening a pipe would block.
            with contextlib.suppress(OSError), open(self._first_file(file), "rb") as opened:
                for start in range(0, size, max(_PART_BYTES, size // _PARTS)):
                    digest.update(os.pread(opened.fileno(), _PART_BYTES, start))
        return f"{size}:{digest.hexdigest()[:16]}"

    def size(self, file: int) -> int:
        with contextlib.suppress(OSError):
            return os.path.getsize(self._first_file(file))
        return 0

    def _first_file(self, file: int) -> str | Path:
        """Returns the file's path or, for a series, that of its lowest slice."""
        return reader.files[0] if (reader := self.kept.get(self.names[file])) else self.path(file)

    @functools.cached_property
    def _has_case_folders(self) -> bool:
        return len({name.partition("/")[0] for name in self.kept if "/" in name}) > 2

    def reader(self, file: int) -> Reader:
        with naming(self.path(file)):
            return self.kept.get(self.names[file]) or open_file(Path(self.path(file)), self.reading)


@contextlib.contextmanager
def _logging_bad(path: Path) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        log.warning("%s: %s.", path, error)


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Adds the file's name to an ImageError. If a disk outage may be to blame, the OSError becomes its cause."""
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{error.file or path}: {error}") from error.__context__ if is_outage(error) else None
