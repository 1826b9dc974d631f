"""One folder's files, as a domain's pictures or as masks."""

import contextlib
import copy
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.ground.run_errors import is_outage
from cyclegan_runner._internal.services.folders.listing import list_images
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.formats.table import FORMATS, STILL_SUFFIXES, split_suffix, suffix_of
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader, Reading
from cyclegan_runner.utils.errors import UsageError, some_of


class Files:
    """Keeps a reader for each file that holds many pictures. Of a photo it keeps only the name."""

    def __init__(self, folder: Path, reading: Reading) -> None:
        if unknown_formats := set(reading.skip_formats) - FORMATS.keys():
            raise UsageError(f"dataset.skip_formats has {some_of(unknown_formats)}. The formats: {', '.join(FORMATS)}.")
        self.folder, self.reading = folder, reading
        listing = list_images(folder)
        listing.warn_of_unsupported()
        if listing.damaged:
            log.warning("%s: these files are empty or damaged, and are left out: %s.", folder, some_of(listing.damaged))
        stills = () if "photo" in reading.skip_formats else STILL_SUFFIXES
        unknown = {folder / name: name for name in listing.images if suffix_of(name) not in stills}
        opened = open_all(with_progress(unknown, len(unknown), "Opening"), reading, keep_plain=False)
        left_out = {name for path, name in unknown.items() if path not in opened}
        self.names = [name for name in listing.images if name not in left_out]
        self.kept = {unknown[path]: reader for path, reader in opened.items() if reader}

    def subset(self, chosen: Sequence[int]) -> "Files":
        subset = copy.copy(self)
        subset.names = [self.names[file] for file in chosen]
        subset.kept = {name: self.kept[name] for name in subset.names if name in self.kept}
        return subset

    def path(self, file: int) -> str:
        return os.path.join(self.folder, self.names[file])

    def stem(self, name: str) -> str:
        """The name by which a partner or mask is matched. For a DICOM series that is its folder's."""
        reader = self.kept.get(name)
        is_series = reader and reader.series and len(reader.files) > 1
        return f"{os.path.dirname(name)}/" if is_series else split_suffix(name)[0]

    def reader(self, file: int) -> Reader:
        with naming(self.path(file)):
            return self.kept.get(self.names[file]) or open_file(Path(self.path(file)), self.reading)

    def pictures(self, file: int, planes: Sequence[int]) -> Iterator[Picture]:
        reader = self.reader(file)
        with naming(self.path(file)):
            yield from reader.pictures(planes)


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Adds the file's name to an ImageError. If a disk outage may be to blame, the OSError becomes its cause."""
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{error.file or path}: {error}") from error.__context__ if is_outage(error) else None
