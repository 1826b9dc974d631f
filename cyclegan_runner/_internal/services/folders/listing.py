"""Finds the images in a folder and its sub-folders."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.pictures.formats.table import (
    FORMAT_LABELS,
    START_BYTES,
    SUFFIXES,
    formats_of,
    suffix_of,
)
from cyclegan_runner._internal.services.pictures.formats.text_header import TextHeader, has_text_header
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.errors import UsageError, some_of

TEXT_SUFFIXES = frozenset(".txt .md .csv .tsv .json .xml .yml .yaml .ini .log .html .py .ipynb .sh".split())
_OTHER_IMAGE_SUFFIXES = frozenset(".svg .eps .xpm .heic .heif .avif .jxl .jp2 .dcm .nii .exr .hdr .psd .fits".split())
_CLUTTER = frozenset({"thumbs.db", "ehthumbs.db", "__macosx", "@eadir", "icon\r"})
_RAW_SUFFIXES = (".cr2", ".nef", ".arw", ".dng")  # Camera raw. It looks like TIFF, but would read as a thumbnail.


@dataclass
class Listing:
    """Names are relative to the folder, and sorted."""

    folder: Path
    images: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # In no known format, but numbered like the images beside them.

    def warn_of_unsupported(self) -> None:
        if self.unsupported:
            log.warning(
                "%s: %d file(s) are in a format that is not read: %s. Convert them; the formats are %s.",
                *(self.folder, len(self.unsupported), some_of(self.unsupported), FORMAT_LABELS),
            )


def list_images(folder: Path) -> Listing:
    listing = Listing(folder)
    others: list[str] = []
    _walk(listing, others, "", ancestors=frozenset())
    data_files = set(_data_files(listing))
    listing.images = sorted(name for name in listing.images if name not in data_files or has_text_header(name))
    patterns = set(map(name_pattern, listing.images)) if others else set()
    listing.damaged = sorted(name for name in others if name_pattern(name) in patterns and name not in data_files)
    listing.unsupported = sorted(set(listing.unsupported).difference(listing.damaged, data_files))
    return listing


def _data_files(listing: Listing) -> Iterator[str]:
    """The files that hold the voxels of a header such as an `.mhd`. They are read through that."""
    for name in filter(has_text_header, listing.images):
        with contextlib.suppress(OSError):
            if (listing.folder / name).is_file() and (data_file := TextHeader(listing.folder / name).data_file):
                yield os.path.normpath(os.path.join(os.path.dirname(name), data_file))


def name_pattern(path: str | Path) -> tuple[str, str]:
    """The path with its numbers blanked out, which is the same for all slices of a series."""
    folder, name = os.path.split(path)
    return folder, re.sub(r"(?i)[a-f]*\d[\da-f]*", "0", name)


def _walk(listing: Listing, others: list[str], prefix: str, ancestors: frozenset[Path]) -> None:
    """`others` gets the files that are neither images nor text."""
    folder = (listing.folder / prefix).resolve()
    if folder in ancestors:  # A link that leads back up.
        return
    try:
        entries = os.scandir(folder)
    except OSError as error:
        raise UsageError(f"cannot list {listing.folder / prefix}: {error.strerror}.") from None
    with entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                continue
            suffix = suffix_of(entry.name)
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                if not RunFolder(Path(entry)).is_run():  # A run's sample sheets are not training data.
                    _walk(listing, others, f"{prefix}{entry.name}/", ancestors | {folder})
            elif suffix in SUFFIXES:
                listing.images.append(prefix + entry.name)
            elif suffix not in TEXT_SUFFIXES and os.path.isfile(entry):
                _sort_by_content(listing, others, prefix + entry.name, suffix)


def _sort_by_content(listing: Listing, others: list[str], name: str, suffix: str) -> None:
    try:
        with open(listing.folder / name, "rb") as file:
            start = file.read(START_BYTES)
    except OSError:
        start = b"\0"
    if suffix not in _RAW_SUFFIXES and formats_of(start, suffix):
        listing.images.append(name)
        return
    others.append(name)
    if suffix in _OTHER_IMAGE_SUFFIXES or any(byte < 7 for byte in start):  # Warn of any unknown binary file.
        listing.unsupported.append(name)
