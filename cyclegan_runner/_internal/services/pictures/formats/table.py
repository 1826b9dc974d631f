"""The table of file formats. It imports no reader, so listing a folder loads none of their libraries."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

START_BYTES = 512  # What a signature is matched against.
# The formats that a photo can be written in, by their names in `translate --format`.
PHOTO_SUFFIXES = {name: f".{name}" for name in "png jpg webp avif heic tif bmp".split()}
PHOTO_SUFFIXES |= {"jpeg": ".jpg", "tiff": ".tif"}
_TIFF = rb"II[*+]\0|MM\0[*+]"


class Format(NamedTuple):
    """What holds for every file of one format. What differs from file to file is in its `Reader`."""

    reader: str
    """Its reader, as `module:Class` in this package."""
    label: str
    """Its name in the message that lists the formats. Empty if another row's label covers this one."""
    suffixes: str
    signature: bytes | None = None
    """A regular expression for the file's first bytes. If there is none, the extension decides."""
    still_suffixes: str = ""
    """Those of its extensions whose files are taken to hold one picture each, without being opened."""
    is_photo: bool = False
    """Its files are usually pictures made for the eye, and not measurements."""
    is_video: bool = False
    """Its planes are frames in time."""
    is_volume: bool = False
    """One file holds a grid of voxels, which follows `Reading.slice_axis`. Training leaves out its empty slices."""
    has_pages: bool = False
    """Its files may have an axis that nothing names. `Reading.pages` says whether that holds channels or slices."""
    is_medical: bool = False
    """Such files are a patient's scans or slides."""
    names_patient: bool = False
    """A result keeps the patient's details from its input's header."""
    has_text_header: bool = False
    """It starts with text, which may name another file that holds the voxels."""
    can_be_uploaded: bool = True
    """The page of `serve` takes it."""


_STILLS = ".png .jpg .jpeg .jpe .jfif .bmp .ppm .pgm .pbm .pnm"

# A file goes to the first row whose signature matches and whose reader accepts it.
FORMATS = {
    # DICOM is first, since the 128 bytes before its signature may be a TIFF's header. Some files lack those bytes.
    "dicom": Format(
        "dicom:Dicom", "DICOM", ".dcm", rb".{128}DICM|\x08\0[\0\x05\x08]\0", is_medical=True, names_patient=True
    ),
    "nifti": Format("nifti:Nifti", "NIfTI", ".nii .nii.gz", is_volume=True, is_medical=True),
    "metaimage": Format(
        "itk:MetaImage", "MetaImage", ".mha .mhd", is_volume=True, is_medical=True, has_text_header=True
    ),
    "nrrd": Format("itk:Nrrd", "NRRD", ".nrrd .nhdr", is_volume=True, is_medical=True, has_text_header=True),
    "slide": Format("slide:Slide", "slides", ".svs .ndpi .scn .bif", _TIFF, is_medical=True, can_be_uploaded=False),
    "scene": Format("scene:Scene", "", "", _TIFF),
    "tiff": Format("tiff:Tiff", "TIFF", ".tif .tiff", _TIFF, is_photo=True, has_pages=True),
    "numpy": Format("array:Array", "NumPy's .npy", ".npy", rb"\x93NUMPY", has_pages=True),
    "animation": Format("animation:Animation", "", "", rb"\x89PNG|GIF8|.{8}WEBP", is_video=True),
    "photo": Format(
        "photo:Photo",
        "PNG, JPEG, BMP, WebP, GIF, PNM",
        f"{_STILLS} .webp .gif",
        rb"\x89PNG|\xff\xd8\xff|GIF8|.{8}WEBP|BM.{4}\0{4}",
        still_suffixes=_STILLS,
        is_photo=True,
    ),
    "avif": Format("photo:Photo", "AVIF", ".avif", rb".{4}ftyp.{0,21}avi", is_photo=True),
    "heic": Format("photo:Photo", "HEIC", ".heic .heif", rb".{4}ftyp(hei|hev|mif|msf)", is_photo=True),
    "video": Format("video:Video", "video", ".mp4 .m4v .mov .mkv .webm .avi", is_video=True, can_be_uploaded=False),
}
_SIGNATURES = {name: re.compile(row.signature, re.DOTALL) for name, row in FORMATS.items() if row.signature}


def suffixes_of(is_wanted: Callable[[Format], bool]) -> frozenset[str]:
    """Returns the extensions of the formats that pass the test."""
    return frozenset(suffix for row in FORMATS.values() if is_wanted(row) for suffix in row.suffixes.split())


def labels_of(is_wanted: Callable[[Format], bool]) -> str:
    """Lists the formats that pass the test, for a message."""
    return ", ".join(row.label for row in FORMATS.values() if row.label and is_wanted(row))


SUFFIXES, FORMAT_LABELS = suffixes_of(bool), labels_of(bool)
STILL_SUFFIXES = frozenset(suffix for row in FORMATS.values() for suffix in row.still_suffixes.split())
# Browsers and file managers mark a copy before its last dot: `047.nii (1).gz`, `047.nii copy.gz`.
_DOUBLE_SUFFIX = re.compile(r"(.*)(\.nii)((?:[ (_-][^/]*|\.\d+)?)(\.gz)", re.IGNORECASE | re.DOTALL)

# Formats that have no row. A warning names such files.
UNREAD_SUFFIXES = frozenset(".svg .eps .xpm .jxl .jp2 .exr .hdr .psd .fits .npz".split())
RAW_SUFFIXES = (".cr2", ".nef", ".arw", ".dng")  # Camera raw. It looks like TIFF, but would read as a thumbnail.


def formats_of(start: bytes, suffix: str = "") -> list[str]:
    """Returns the names of the formats that a file may have, given its first bytes and its extension in lower case."""
    by_content = [name for name, signature in _SIGNATURES.items() if signature.match(start)]
    return by_content or [name for name, row in FORMATS.items() if not row.signature and has_suffix(name, suffix)]


def has_suffix(format_name: str, suffix: str) -> bool:
    return suffix in FORMATS[format_name].suffixes.split()


def split_suffix(name: str) -> tuple[str, str]:
    """Splits a name as `os.path.splitext` does, but takes `.nii.gz` for one suffix.

    A copy's mark joins the stem: `047.nii (1).gz` gives `047 (1)` and `.nii.gz`.
    """
    stem, suffix = os.path.splitext(name)
    if suffix.lower() == ".gz" and (found := _DOUBLE_SUFFIX.fullmatch(name)):
        return found[1] + found[3], found[2] + found[4]
    return stem, suffix


def suffix_of(name: str) -> str:
    return split_suffix(name)[1].lower()
