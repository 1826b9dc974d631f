"""Tells whether a folder holds medical images. It needs none of their readers, and no file has to be whole."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from cyclegan_runner._internal.services.images import kinds
from cyclegan_runner._internal.services.images.listing import TEXT_SUFFIXES

# Also formats that are not read, since the warning about those names the files.
_VOLUME_SUFFIXES = frozenset(".dcm .dicom .ima .nii .nii.gz .img .mha .mhd .nrrd .nhdr .mgh .mgz .mnc .rec".split())
_SUFFIXES = _VOLUME_SUFFIXES | kinds.SLIDE_SUFFIXES | {".mrxs", ".vms", ".vmu", ".isyntax", ".qptiff"}
_OPENED_PHOTOS = 200  # A DICOM file may be called .jpg, but opening every photo would slow each launch.


def is_any_medical(files: Iterable[str]) -> bool:
    photos = 0
    for file in files:
        suffix = kinds.split_suffix(file)[1].lower()
        photos += suffix in kinds.STILL_SUFFIXES
        is_passed_over = suffix in TEXT_SUFFIXES or (suffix in kinds.STILL_SUFFIXES and photos > _OPENED_PHOTOS)
        if suffix in _SUFFIXES or (not is_passed_over and _has_medical_content(Path(file))):
            return True
    return False


def _has_medical_content(file: Path) -> bool:
    with contextlib.suppress(Exception):  # A decoder may raise anything for a damaged file.
        if not os.path.isfile(file):  # Opening a pipe would block.
            return False
        with file.open("rb") as opened:
            kind = kinds.kind_of(opened.read(kinds.START_BYTES), "")
        if kind == "tiff":
            from cyclegan_runner._internal.services.images.formats.opening import is_slide

            return is_slide(file)
        return kind == "dicom"
    return False
