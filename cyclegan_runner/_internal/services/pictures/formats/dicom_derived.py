"""Writes translated slices as a derived DICOM series."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import DSfloat

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.pictures.decoded import ImageError, cast, type_range
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Slabs

# Parts of the names of the elements that describe the input's values, and would be wrong for the result's.
_STALE = ("Rescale", "Window", "LUT", "Palette", "PixelValue", "PixelPadding", "IconImage", "ExtendedOffset")


def write_series(headers: Iterable[Any], paths: list[Path], slabs: Slabs, target: Intensity) -> None:
    if target.channels not in (1, 3):
        raise ImageError(f"DICOM holds 1 or 3 channels, and the model gives {target.channels}")
    series = uid.generate_uid()
    for header, path in zip(headers, paths, strict=True):
        frames = np.stack(list(itertools.islice(slabs, int(header.get("NumberOfFrames") or 1))))
        result = _derived(header, series)
        if target.channels == 3:
            several = len(frames) > 1
            kind = uid.MultiFrameTrueColorSecondaryCaptureImageStorage if several else uid.SecondaryCaptureImageStorage
            result.SOPClassUID, result.ConversionType = kind, "SYN"
            colours = np.stack(list(map(target.for_display, frames)))
            result.set_pixel_data(colours if several else colours[0], "RGB", 8)
        else:
            _set_grey(result, frames[..., 0] if len(frames) > 1 else frames[0, ..., 0], target)
        with atomically(path) as partial:
            result.save_as(partial, enforce_file_format=True)


def _derived(header: Any, series: str) -> Dataset:
    header.remove_private_tags()
    header.walk(_remove_if_stale)
    result, source = Dataset({element.tag: element for element in header}), Dataset()
    result.file_meta = FileMetaDataset()
    result.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    source.ReferencedSOPClassUID, source.ReferencedSOPInstanceUID = header.SOPClassUID, header.SOPInstanceUID
    result.SourceImageSequence = [source]
    result.SeriesInstanceUID = series
    result.ImageType = ["DERIVED", "SECONDARY", *np.atleast_1d(header.get("ImageType") or []).tolist()[2:]]
    result.SeriesDescription = f"Synthetic {header.get('SeriesDescription') or ''}".strip()[:64]
    result.DerivationDescription = "Synthesised by a neural network (cyclegan-runner). Not for diagnosis."
    return result


def _remove_if_stale(holder: Dataset, element: Any) -> None:
    if any(part in element.keyword for part in _STALE):
        del holder[element.tag]


def _set_grey(result: Dataset, values: np.ndarray, target: Intensity) -> None:
    low, high = target.value_range or type_range(target.dtype)
    slope, intercept = 1.0, 0.0
    if values.dtype in (np.uint8, np.int8):  # CT and MR images must have 16 bits.
        values = values.astype(np.int16)
    elif values.dtype not in (np.uint16, np.int16):
        is_fine_enough = 1000 <= high - low < 65535  # Steps of 1 keep Hounsfield units whole.
        slope, intercept = (1, np.floor(low)) if is_fine_enough else ((high - low) / 65535, low)
        values = cast((values - intercept) / slope, "uint16")
    result.set_pixel_data(values, "MONOCHROME2", 16)
    numbers = {"RescaleSlope": slope, "RescaleIntercept": intercept}
    for keyword, value in (numbers | {"WindowCenter": (low + high) / 2, "WindowWidth": high - low}).items():
        setattr(result, keyword, DSfloat(float(value), auto_format=True))
