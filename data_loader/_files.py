"""One folder's files, as a domain's pictures or as masks."""

import contextlib
import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.log.progress_lines import with_progress
from cyclegan_runner._internal.ground.run_errors import is_outage
from cyclegan_runner._internal.services.images.decoded import ImageError
from cyclegan_runner._internal.services.images.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.images.formats.reader import Reader, Reading, Size
from cyclegan_runner._internal.services.images.kinds import STILL_SUFFIXES, split_suffix
from cyclegan_runner._internal.services.images.listing import list_images
from cyclegan_runner._internal.services.images.pixels import percentile_range
from cyclegan_runner.utils.errors import some_of


@dataclass(frozen=True)
class Picture:
    """A photo, a slice or a frame; or a window of a scene or slide, which is at the network's resolution already."""

    pixels: np.ndarray
    size: Size  # In the file. A large photo's `pixels` are fewer.
    reader: Reader
    is_window: bool = False

    def own_range(self) -> tuple[float, float]:
        """What `value_range: auto` scales it by: its percentiles, or those of all its volume or scene."""
        if self.reader.is_plain and not self.is_window:
            return percentile_range(self.pixels)
        with naming(str(self.reader.path)):
            return self.reader.own_range


class Files:
    """Opens at once only the files that may hold many pictures. A photo costs no more than its name."""

    def __init__(self, folder: Path, reading: Reading) -> None:
        self.folder, self.reading = folder, reading
        listing = list_images(folder, reading.first_rules)
        listing.warn_of_unsupported()
        if listing.damaged:
            log.warning("%s: these files are empty or damaged, and are left out: %s.", folder, some_of(listing.damaged))
        unknown = {} if reading.first_rules else {folder / name: name for name in listing.images if not _is_still(name)}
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
        """What a partner or a mask must be called. A series' files have arbitrary names, so it goes by its folder."""
        reader = self.kept.get(name)
        is_series = reader and reader.series and len(reader.files) > 1
        return f"{os.path.dirname(name)}/" if is_series else split_suffix(name)[0]

    def reader(self, file: int) -> Reader:
        with naming(self.path(file)):
            return self.kept.get(self.names[file]) or open_file(Path(self.path(file)), self.reading)

    def pictures(self, file: int, planes: Sequence[int]) -> Iterator[Picture]:
        reader = self.reader(file)
        with naming(self.path(file)):
            for pixels in reader.planes(planes):
                is_reduced = reader.kind == "JPEG"
                yield Picture(pixels, reader.size if is_reduced else pixels.shape[:2], reader)


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Adds the file's name to an ImageError. Its cause is the system's error, if the disk may be away."""
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{error.file or path}: {error}") from error.__context__ if is_outage(error) else None


def _is_still(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in STILL_SUFFIXES
