"""One folder's files, as a domain's pictures or as masks."""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.ground.run_errors import is_outage
from cyclegan_runner._internal.services.folders.listing import list_images
from cyclegan_runner._internal.services.folders.patterns import NamePatterns
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.formats.table import FORMATS, STILL_SUFFIXES, split_suffix, suffix_of
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader, Reading
from cyclegan_runner._internal.services.pictures.stacked import stacked
from cyclegan_runner.data_loader._layout import Location
from cyclegan_runner.utils.errors import UsageError, some_of


class Files:
    """Keeps a reader for each file that holds many pictures. Of a photo it keeps only the name."""

    def __init__(self, location: Location, reading: Reading) -> None:
        if unknown_formats := set(reading.skip_formats) - FORMATS.keys():
            raise UsageError(f"dataset.skip_formats has {some_of(unknown_formats)}. The formats: {', '.join(FORMATS)}.")
        (folder, patterns), listing = location, list_images(location.folder)
        self.folder, self.patterns, self.reading = folder, patterns, reading
        if patterns:
            for names in (listing.images, listing.unsupported, listing.damaged):
                names[:] = filter(patterns.hit, names)
        self.unsupported = listing.unsupported
        listing.warn_of_unsupported()
        if listing.damaged:
            log.warning("%s: these files are empty or damaged, and are left out: %s.", folder, some_of(listing.damaged))
        stills = () if "photo" in reading.skip_formats else STILL_SUFFIXES
        unknown = {folder / name: name for name in listing.images if suffix_of(name) not in stills}
        opened = open_all(with_progress(unknown, len(unknown), "Opening"), reading, keep_plain=False)
        left_out = {name for path, name in unknown.items() if path not in opened}
        self.names = [name for name in listing.images if name not in left_out]
        self.kept = {unknown[path]: reader for path, reader in opened.items() if reader}
        self._stems: dict[str, str] = {}
        if patterns:
            self._group(patterns)

    def _group(self, patterns: NamePatterns) -> None:
        """Names each picture after its case. If it is in several files, the first stands for all."""
        hits = ((name, hit) for name in self.names if (hit := patterns.hit(name)))
        pictures = patterns.pictures(hits, {name for name, reader in self.kept.items() if len(reader.files) > 1})
        for names in pictures.values() if patterns.stacks else ():
            # A picture that fails here stays a single file, and is reported when its channels prove too few.
            with _logging_bad(self.folder / names[0]):
                kept = {name: self.kept.pop(name) for name in names if name in self.kept}
                parts = [kept.get(name) or open_file(self.folder / name, self.reading) for name in names]
                self.kept[names[0]] = stacked(parts)
        self._stems = {names[0]: stem for stem, names in pictures.items()}
        self.names = list(self._stems)

    def subset(self, chosen: Sequence[int]) -> "Files":
        subset = copy.copy(self)
        subset.names = [self.names[file] for file in chosen]
        subset.kept = {name: self.kept[name] for name in subset.names if name in self.kept}
        return subset

    def path(self, file: int) -> str:
        return os.path.join(self.folder, self.names[file])

    def stem(self, name: str) -> str:
        """The name by which a partner or mask is matched. For a DICOM series that is its folder's."""
        if name in self._stems:
            return self._stems[name]
        reader = self.kept.get(name)
        is_series = reader and reader.series and len(reader.files) > 1
        return f"{os.path.dirname(name)}/" if is_series else split_suffix(name)[0]

    def case(self, name: str) -> str:
        """What is held out as a whole: a pattern's case, a folder of volumes or slides, or else the one picture."""
        stem = self.stem(name)
        return stem.partition("/")[0] if self.patterns or (name in self.kept and self._has_case_folders) else stem

    @functools.cached_property
    def _has_case_folders(self) -> bool:
        return len({name.partition("/")[0] for name in self.kept if "/" in name}) > 2

    def reader(self, file: int) -> Reader:
        with naming(self.path(file)):
            return self.kept.get(self.names[file]) or open_file(Path(self.path(file)), self.reading)

    def pictures(self, file: int, planes: Sequence[int]) -> Iterator[Picture]:
        reader = self.reader(file)
        with naming(self.path(file)):
            yield from reader.pictures(planes)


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
