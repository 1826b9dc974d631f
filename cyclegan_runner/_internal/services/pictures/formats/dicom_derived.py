"""Writes translated slices as a derived DICOM series."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.project import VERSION
from cyclegan_runner._internal.services.pictures.decoded import ImageError, cast
from cyclegan_runner._internal.services.pictures.formats.dicom_classes import (
    ENHANCED,
    FROM_ZERO,
    RADIOGRAPHS,
    ULTRASOUND,
    WORD_CAPTURE,
    decimal,
    header_for,
    item,
)
from cyclegan_runner._internal.services.pictures.formats.photo_writer import SOFTWARE
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Slabs

# The names of the elements that describe the input's values, and would be wrong for the result's.
_STALE = re.compile(
    "Rescale|^Window|LUT|Palette|PixelValue|PixelPadding|RealWorldValue|DoseGridScaling|DVH|Histogram"
    "|ICCProfile|ColorSpace|IconImage|ExtendedOffset"
)
# The elements that tell which scanner has made the input, and where.
_EQUIPMENT = re.compile(
    "Manufacturer.*|Institution.*|Station.*|Device(SerialNumber|UID)|UDISequence|(Gantry|Detector|Plate|Cassette)ID"
    "|.*OfLast(Detector)?Calibration|DateOf(Manufacture|Installation)|ContributingEquipmentSequence|InstanceCreatorUID"
    "|SecondaryCaptureDevice.*|Hardcopy.*|SpatialResolution|ProtocolName"
)
# How a CT was taken. A planning system may choose its density curve by these, and a CBCT's would be the wrong one.
_CT_TECHNIQUE = re.compile(
    "Exposure.*|XRayTubeCurrent.*|GeneratorPower|FilterType|FocalSpots|ConvolutionKernel|CTDI.*|DistanceSourceTo.*"
    "|DataCollectionDiameter|ScanOptions|IrradiationEventUID"
)
# Added to the input's series number. They are far above those of scanners, which count in ones or in hundreds.
_RESULT_NUMBERS, _MAP_NUMBERS = 10_000, 50_000
_SOFT_TISSUE, _CT_ERRORS = (-160, 240), (0, 200)  # Windows, in Hounsfield units.


def write_series(headers: Iterable[Any], paths: list[Path], slabs: Slabs, target: Intensity) -> None:
    """Writes one result for each input header, all under one new series id."""
    if target.channels not in (1, 3):
        raise ImageError(f"DICOM holds 1 or 3 channels, and the model gives {target.channels}")
    series = uid.generate_uid()
    for header, path in zip(headers, paths, strict=True):
        frames = np.stack(list(itertools.islice(slabs, int(header.get("NumberOfFrames") or 1))))
        modality = target.meaning.get("modality") or header.get("Modality") or "OT"
        result = _derived(header, series, modality, target)
        count = result.get("NumberOfFrames")
        if target.channels == 3:
            colours = np.stack(list(map(target.for_display, frames)))
            result.set_pixel_data(colours if len(frames) > 1 else colours[0], "RGB", 8)
        else:
            _set_grey(
                result, frames[..., 0] if len(frames) > 1 else frames[0, ..., 0], target, _window(modality, target)
            )
        if count:  # pydicom drops it for one frame, but a multi-frame class needs it.
            result.NumberOfFrames = count
        with atomically(path) as partial:
            result.save_as(partial, enforce_file_format=True)


def _derived(header: Any, series: str, modality: str, target: Intensity) -> Dataset:
    header.remove_private_tags()
    header.walk(_mend)
    result = header_for(header, modality, target)
    _claim(result)
    first = _MAP_NUMBERS if target.meaning.get("is_uncertainty") else _RESULT_NUMBERS
    own = re.search(r"\d{1,9}", str(header.get("SeriesNumber")))
    result.SeriesNumber = first + (int(own[0]) if own else 0)
    result.file_meta = FileMetaDataset()
    result.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if result.SOPClassUID not in ENHANCED:
        source = item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)
        result.SourceImageSequence = [source]
    if result.SOPClassUID in RADIOGRAPHS and header.PhotometricInterpretation == "MONOCHROME1":  # It was inverted.
        result.PixelIntensityRelationshipSign = -(header.get("PixelIntensityRelationshipSign") or 1)
    if units := target.meaning.get("units"):
        result.update(item(**{keyword: units for keyword in ("Units", "DoseUnits") if keyword in result}))
    result.SeriesInstanceUID = series
    is_always_primary = result.SOPClassUID in (*ENHANCED, *FROM_ZERO, uid.NuclearMedicineImageStorage)
    details = np.atleast_1d(result.get("ImageType") or []).tolist()[2:]
    result.ImageType = ["DERIVED", "PRIMARY" if is_always_primary else "SECONDARY", *details]
    change = f"{modality} from " if modality != header.get("Modality", modality) else ""
    subject = header.get("SeriesDescription") or header.get("Modality", "")
    result.SeriesDescription = f"{target.origin} {change}{subject}".strip()[:64]
    result.DerivationDescription = "Synthesised by a neural network (cyclegan-runner). Not for diagnosis."
    return result


def _claim(result: Dataset) -> None:
    """Names this program as the equipment that has made the result, in place of the input's scanner."""
    is_ct = result.SOPClassUID == uid.CTImageStorage
    for element in list(result):
        if _EQUIPMENT.fullmatch(element.keyword) or (is_ct and _CT_TECHNIQUE.fullmatch(element.keyword)):
            del result[element.tag]
    if is_ct:
        result.KVP = None
    result.update(item(Manufacturer=SOFTWARE, ManufacturerModelName=SOFTWARE, SoftwareVersions=VERSION))
    if result.SOPClassUID in ENHANCED:  # They must have one.
        result.DeviceSerialNumber = "0"


def _window(modality: str, target: Intensity) -> tuple[float, float]:
    """Returns the values that a viewer first shows as black and white."""
    low, high = target.limits
    suited = _CT_ERRORS if target.meaning.get("is_uncertainty") else _SOFT_TISSUE
    return suited if modality == "CT" and low <= suited[0] and suited[1] <= high else (low, high)


def _mend(holder: Dataset, element: Any) -> None:
    if _STALE.search(element.keyword):
        del holder[element.tag]
    elif element.keyword == "FrameType" and element.VM > 1:
        element.value = ["DERIVED", *element.value[1:]]
    elif element.keyword == "PixelPresentation":  # Its colours came from a palette.
        element.value = "MONOCHROME"


def _set_grey(result: Dataset, values: np.ndarray, target: Intensity, shown: tuple[float, float]) -> None:
    kind, (low, high) = result.SOPClassUID, target.limits
    highest = high + 3 * (high - low) if target.open_ended else high  # Room for the values above the range.
    values, slope, intercept = _stored(values, low, highest, kind)
    result.set_pixel_data(values, "MONOCHROME2", 8 * values.itemsize)
    units = "HU" if result.Modality == "CT" else target.meaning.get("units", "US")  # US is "unspecified".
    rescale = item(RescaleSlope=decimal(slope), RescaleIntercept=decimal(intercept), RescaleType=units)
    window = item(WindowCenter=decimal(sum(shown) / 2), WindowWidth=decimal(shown[1] - shown[0]))
    if window.WindowWidth <= 1:  # The usual function needs a width over 1.
        window.VOILUTFunction = "LINEAR_EXACT"
    if kind == uid.RTDoseStorage:
        result.DoseGridScaling = decimal(slope)
    elif kind in ENHANCED:
        groups = item(PixelValueTransformationSequence=[rescale], FrameVOILUTSequence=[window])
        result.SharedFunctionalGroupsSequence[0].update(groups)
    else:
        if kind not in ULTRASOUND:
            result.update(rescale)
        if result.get("PresentationIntentType") != "FOR PROCESSING":
            result.update(window)
    if kind in (*ENHANCED, *RADIOGRAPHS, WORD_CAPTURE, uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage):
        result.PresentationLUTShape = "IDENTITY"


def _stored(values: np.ndarray, low: float, high: float, kind: uid.UID) -> tuple[np.ndarray, float, float]:
    """Returns whole numbers that this storage class can hold, and the slope and intercept that lead back from them."""
    if values.dtype == np.uint8 and (kind in ULTRASOUND or "Secondary Capture" in kind.name):
        return values, 1, 0
    if values.dtype.itemsize <= 2 and values.dtype.kind != "f" and (low >= 0 or kind != WORD_CAPTURE):
        is_signed = values.dtype.kind == "i" and kind not in (WORD_CAPTURE, uid.RTDoseStorage)
        return values.astype(np.int16 if is_signed else np.uint16), 1, 0
    start = 0 if kind in FROM_ZERO else low
    is_fine_enough = 1000 <= high - start < 65535 or (values.dtype.kind != "f" and high - start <= 65535)
    # Steps of 1 keep Hounsfield units whole.
    slope, intercept = (1, np.floor(start)) if is_fine_enough else ((high - start) / 65535, start)
    return cast((values - np.float64(intercept)) / slope, "uint16"), slope, intercept
