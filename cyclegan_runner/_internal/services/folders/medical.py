"""Tells whether a folder holds medical images. It works without the `medical` extra, and on damaged files."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from cyclegan_runner._internal.services.folders.listing import TEXT_SUFFIXES
from cyclegan_runner._internal.services.pictures.formats.table import (
    FORMATS,
    START_BYTES,
    STILL_SUFFIXES,
    formats_of,
    suffix_of,
)

# Includes formats that we cannot read: the warning about such files names them, and a name may be a patient's.
_VOLUME_SUFFIXES = frozenset(".dcm .dicom .ima .nii .nii.gz .img .mha .mhd .nrrd .nhdr .mgh .mgz .mnc .rec".split())
_SUFFIXES = _VOLUME_SUFFIXES | {*FORMATS["slide"].suffixes.split(), ".mrxs", ".vms", ".vmu", ".isyntax", ".qptiff"}
_OPENED_PHOTOS = 200  # A DICOM file may be named .jpg, but opening every photo would slow each launch.


def is_any_medical(files: Iterable[str]) -> bool:
    photos = 0
    for file in files:
        suffix = suffix_of(file)
        photos += suffix in STILL_SUFFIXES
        is_passed_over = suffix in TEXT_SUFFIXES or (suffix in STILL_SUFFIXES and photos > _OPENED_PHOTOS)
        if suffix in _SUFFIXES or (not is_passed_over and _has_medical_content(Path(file))):
            return True
    return False


def _has_medical_content(file: Path) -> bool:
    with contextlib.suppress(Exception):  # A decoder may raise anything for a damaged file.
        if not os.path.isfile(file):  # Opening a pipe would block.
            return False
        with file.open("rb") as opened:
            formats = formats_of(opened.read(START_BYTES))
        if "tiff" in formats and "dicom" not in formats:
            from cyclegan_runner._internal.services.pictures.formats.header import Header
            from cyclegan_runner._internal.services.pictures.formats.scene import is_slide

            with Header(file) as header:
                return is_slide(header.tiff)
        return "dicom" in formats
    return False
