"""The table of file formats. It imports no reader, so listing a folder loads none of their libraries."""

import os
import re
from typing import NamedTuple

START_BYTES = 512  # What a signature is matched against.
# Files with these extensions are taken to hold one picture each, without being opened.
STILL_SUFFIXES = frozenset(".png .jpg .jpeg .jpe .jfif .bmp .ppm .pgm .pbm .pnm".split())
# The formats that a photo can be written in, by their names in `translate --format`.
PHOTO_SUFFIXES = {name: f".{name}" for name in "png jpg webp avif heic tif bmp".split()}
PHOTO_SUFFIXES |= {"jpeg": ".jpg", "tiff": ".tif"}
_TIFF = rb"II[*+]\0|MM\0[*+]"


class Format(NamedTuple):
    reader: str  # `module:Class`, in this package.
    label: str  # For the message that lists the formats. Empty if another row's label covers this one.
    suffixes: str
    signature: bytes | None  # A regular expression for the file's first bytes. If there is none, the extension decides.


# A file goes to the first row whose signature matches and whose reader accepts it.
FORMATS = {
    # DICOM is first, since the 128 bytes before its signature may be a TIFF's header. Some files lack those bytes.
    "dicom": Format("dicom:Dicom", "DICOM", ".dcm", rb".{128}DICM|\x08\0[\0\x05\x08]\0"),
    "nifti": Format("nifti:Nifti", "NIfTI", ".nii .nii.gz", None),
    "metaimage": Format("itk:MetaImage", "MetaImage", ".mha .mhd", None),
    "nrrd": Format("itk:Nrrd", "NRRD", ".nrrd .nhdr", None),
    "slide": Format("slide:Slide", "slides", ".svs .ndpi .scn .bif", _TIFF),
    "scene": Format("scene:Scene", "", "", _TIFF),
    "tiff": Format("tiff:Tiff", "TIFF", ".tif .tiff", _TIFF),
    "animation": Format("animation:Animation", "", "", rb"\x89PNG|GIF8|.{8}WEBP"),
    "photo": Format(
        "photo:Photo",
        "PNG, JPEG, BMP, WebP, GIF, PNM",
        " ".join([*STILL_SUFFIXES, ".webp", ".gif"]),
        rb"\x89PNG|\xff\xd8\xff|GIF8|.{8}WEBP|BM.{4}\0{4}",
    ),
    "avif": Format("photo:Photo", "AVIF", ".avif", rb".{4}ftyp.{0,21}avi"),
    "heic": Format("photo:Photo", "HEIC", ".heic .heif", rb".{4}ftyp(hei|hev|mif|msf)"),
    "video": Format("video:Video", "video", ".mp4 .m4v .mov .mkv .webm .avi", None),
}
SUFFIXES = frozenset(suffix for row in FORMATS.values() for suffix in row.suffixes.split())
_SIGNATURES = {name: re.compile(row.signature, re.DOTALL) for name, row in FORMATS.items() if row.signature}
FORMAT_LABELS = ", ".join(row.label for row in FORMATS.values() if row.label)


def formats_of(start: bytes, suffix: str = "") -> list[str]:
    """The names of the formats that a file may have, given its first bytes and its extension in lower case."""
    by_content = [name for name, signature in _SIGNATURES.items() if signature.match(start)]
    return by_content or [name for name, row in FORMATS.items() if not row.signature and has_suffix(name, suffix)]


def has_suffix(format_name: str, suffix: str) -> bool:
    return suffix in FORMATS[format_name].suffixes.split()


def split_suffix(name: str) -> tuple[str, str]:
    """As `os.path.splitext`, but `.nii.gz` is one suffix."""
    return (name[:-7], name[-7:]) if name.lower().endswith(".nii.gz") else os.path.splitext(name)


def suffix_of(name: str) -> str:
    return split_suffix(name)[1].lower()
