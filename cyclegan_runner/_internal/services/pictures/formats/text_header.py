"""The text that begins a MetaImage or NRRD file. It is read here, since ITK does not say which data file it names."""

import os
import re
from pathlib import Path

from cyclegan_runner._internal.services.pictures.formats.table import has_suffix, suffix_of, suffixes_of

META_DATA_FILE = b"ElementDataFile"  # The last field of a MetaImage header.
_SUFFIXES = suffixes_of(lambda row: row.has_text_header)
_MOST_BYTES = 2**22
_META_END = re.compile(META_DATA_FILE + rb"[ \t]*=[ \t]*[^\s=:][^\n]*\n?")
_NRRD_END = re.compile(rb"\n\r?\n")


def has_text_header(name: str) -> bool:
    return suffix_of(name) in _SUFFIXES


class TextHeader:
    """The fields of a MetaImage or NRRD header, and its length in bytes."""

    def __init__(self, path: Path) -> None:
        is_nrrd = has_suffix("nrrd", suffix_of(path.name))
        with path.open("rb") as file:
            start = file.read(2**14)
            pattern = _NRRD_END if is_nrrd else _META_END
            if not (end := pattern.search(start)) or end.end() == len(start):
                start += file.read(_MOST_BYTES)
                end = pattern.search(start)
        self.size = end.end() if end else len(start)
        self.is_whole = self.size < _MOST_BYTES and (is_nrrd or bool(end))  # A detached NRRD header may just stop.
        self._text, self._separator = os.fsdecode(start[: self.size]), ": " if is_nrrd else "[ \t]*="
        name = self.field("data ?file" if is_nrrd else META_DATA_FILE.decode())
        self.data_file = None if not is_nrrd and name in ("LOCAL", "Local", "local") else name
        """What the header says of where its voxels are, unchecked. None if they follow it in the same file."""

    def field(self, pattern: str) -> str | None:
        """Returns the value of the last field whose name matches."""
        values = re.findall(rf"(?i)(?:^|[\r\n])[ \t]*(?:{pattern}){self._separator}([^\r\n]*)", self._text)
        return values[-1].strip(" \t") if values else None
