"""Tells the kinds of file apart, by their first bytes or by their names."""

import os
from typing import Literal

FORMATS = "PNG, JPEG, TIFF, BMP, WebP, GIF, PNM, HEIC, AVIF, DICOM, NIfTI, slides and video"
START_BYTES = 512
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
STILL_SUFFIXES = frozenset(".png .jpg .jpeg .jpe .jfif .bmp .ppm .pgm .pbm .pnm".split())
FIRST_SUFFIXES = STILL_SUFFIXES | {".tif", ".tiff", ".webp", ".gif"}  # All that release 0.1 knew.
SLIDE_SUFFIXES = frozenset(".svs .ndpi .scn .bif".split())
_NIFTI_SUFFIXES = frozenset({".nii", ".nii.gz"})
_VIDEO_SUFFIXES = frozenset(".mp4 .m4v .mov .mkv .webm .avi".split())
SUFFIXES = FIRST_SUFFIXES | SLIDE_SUFFIXES | _NIFTI_SUFFIXES | _VIDEO_SUFFIXES | {".heic", ".heif", ".avif", ".dcm"}

Kind = Literal["photo", "heic", "tiff", "dicom", "nifti", "video"]


def split_suffix(name: str) -> tuple[str, str]:
    """As `os.path.splitext`, but `.nii.gz` is one suffix."""
    return (name[:-7], name[-7:]) if name.lower().endswith(".nii.gz") else os.path.splitext(name)


def kind_of(start: bytes, suffix: str) -> Kind | None:
    """The content decides, where the format has a signature. `suffix` is in lower case."""
    if start[128:132] == b"DICM":  # First, since the 128 bytes before it may be a TIFF's header.
        return "dicom"
    if start.startswith(TIFF_SIGNATURES):
        return "tiff"
    if is_common_photo(start) or (start[4:8] == b"ftyp" and b"avi" in start[8:32]):
        return "photo"
    if start[4:8] == b"ftyp" and start[8:11] in (b"hei", b"hev", b"mif", b"msf"):
        return "heic"
    if suffix in _NIFTI_SUFFIXES:
        return "nifti"
    if suffix in _VIDEO_SUFFIXES:
        return "video"
    is_bare_dicom = start.startswith((b"\x08\0\x05\0", b"\x08\0\x08\0", b"\x08\0\0\0"))  # With no preamble.
    return "dicom" if is_bare_dicom else None


def is_common_photo(start: bytes) -> bool:
    is_bmp = start.startswith(b"BM") and start[6:10] == bytes(4)
    return is_bmp or start.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF8")) or start[8:12] == b"WEBP"
