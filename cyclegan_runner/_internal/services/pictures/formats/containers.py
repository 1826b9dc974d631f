"""Tells whether a video file has been cut short. FFmpeg reads such a file as far as it goes, and reports no error.

AVI, MP4 and Matroska are all a row of parts, each of which begins with its own length.
"""

import os
import struct
from pathlib import Path

_MOST_PARTS = 1_000_000  # A fragmented MP4 has two for each fragment.
_MP4_PARTS = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"uuid", b"meta", b"sidx", b"styp")
_MATROSKA_PARTS = (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67")  # The header, and the segment.


def is_cut_short(path: Path) -> bool:
    size, end = path.stat().st_size, 0
    with path.open("rb") as file:
        for _ in range(_MOST_PARTS):
            if end >= size or not (length := _length_of(os.pread(file.fileno(), 16, end).ljust(16, b"\0"))):
                break
            end += length
    return end > size


def _length_of(start: bytes) -> int | None:
    """The length of the part that begins with these bytes. None for an unknown part, or a live recording's."""
    if start.startswith(b"RIFF"):
        length = struct.unpack_from("<I", start, 4)[0]
        return 8 + length if 0 < length < 2**32 - 1 else None
    if start.startswith(_MATROSKA_PARTS) and start[4]:
        width = 9 - start[4].bit_length()  # The leading zeros say how many bytes the number has.
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(start[4 : 4 + width]) & unknown
        return None if length == unknown else 4 + width + length
    if start[4:8] in _MP4_PARTS:
        length, _, long_length = struct.unpack(">I4sQ", start)
        return long_length if length == 1 else length
    return None
