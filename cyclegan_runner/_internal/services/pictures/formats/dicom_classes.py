"""Chooses a DICOM result's storage class. If that is not its input's, the header is made anew."""

import datetime
import re
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import Tag
from pydicom.valuerep import DSfloat

from cyclegan_runner._internal.services.pictures.formats.dicom_placement import Placement, holder_of
from cyclegan_runner._internal.services.pictures.intensity import Intensity

_SLICES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage}
# The enhanced classes that ask for no details of an acquisition.
_VOLUMES = {"CT": uid.LegacyConvertedEnhancedCTImageStorage, "MR": uid.LegacyConvertedEnhancedMRImageStorage}
ENHANCED = (uid.EnhancedCTImageStorage, uid.EnhancedMRImageStorage, *_VOLUMES.values())
FROM_ZERO = (uid.PositronEmissionTomographyImageStorage, uid.RTDoseStorage)  # They have a slope, but no intercept.
ULTRASOUND = (uid.UltrasoundImageStorage, uid.UltrasoundMultiFrameImageStorage)
RADIOGRAPHS = (
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
)
WORD_CAPTURE = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
_ANY_GREY = (*_SLICES.values(), uid.ComputedRadiographyImageStorage, uid.NuclearMedicineImageStorage)

# What stays true in any class: the groups of the patient, trial, study and visit, and the elements of these names.
_GENERAL_GROUPS = (0x10, 0x12, 0x32, 0x38)
_GENERAL = re.compile(
    "SpecificCharacterSet|Timezone.*|Study.*|.*AccessionNumber.*|ReferringPhysician.*|BodyPartExamined"
    "|(Image)?Laterality|FrameOfReferenceUID|PositionReferenceIndicator|PatientPosition"
    "|LossyImageCompression.*|BurnedInAnnotation|RecognizableVisualFeatures"
)
# The tags of an acquisition's details, which only an original enhanced MR may have. Its safety standard stays.
_PULSE_SEQUENCE = {Tag("MRAcquisitionType"), *range(0x0018_9005, Tag("ApplicableSafetyStandardAgency"))}
# What a class requires beyond the general elements. None is for one that may be empty.
_REQUIRED: dict[str, dict[str, Any]] = {
    uid.CTImageStorage: {"ImageType": ["", "", "AXIAL"], "KVP": None, "AcquisitionNumber": None},
    uid.MRImageStorage: {"ImageType": ["", "", "OTHER"], "ScanningSequence": "RM", "SequenceVariant": "NONE"}
    | dict.fromkeys(["ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength"]),
}


def header_for(header: Any, modality: str, target: Intensity) -> Dataset:
    """Returns the elements of an input's header that hold for the result, and those that its class needs."""
    if target.meaning.get("is_uncertainty"):  # As a CT, a planning system would take it for densities.
        return _as_other_class(header, "OT", target)
    if modality != header.get("Modality") or not _can_keep_class(header, target):
        return _as_other_class(header, modality, target)
    left_out = _PULSE_SEQUENCE if header.SOPClassUID == uid.EnhancedMRImageStorage else ()
    return Dataset({element.tag: element for element in header if element.tag not in left_out})


def _can_keep_class(header: Any, target: Intensity) -> bool:
    kind = header.SOPClassUID
    if kind in ULTRASOUND:
        return target.channels == 3 or target.dtype == "uint8"
    if target.channels == 3:
        return False
    if kind in RADIOGRAPHS:
        return target.dtype in ("uint8", "uint16")
    if kind in ENHANCED:
        return bool(header.get("SharedFunctionalGroupsSequence"))
    return kind in _ANY_GREY or (kind in FROM_ZERO and target.limits[0] >= 0)


def _as_other_class(header: Any, modality: str, target: Intensity) -> Dataset:
    """Makes a new header: CT or MR if the result is one and has a place in the patient, or else secondary capture."""
    result = item(Modality=modality, InstanceNumber=header.get("InstanceNumber") or 1)
    result.update({e.tag: e for e in header if e.tag.group in _GENERAL_GROUPS or _GENERAL.fullmatch(e.keyword)})
    if side := holder_of(header, 0, "FrameAnatomySequence").get("FrameLaterality"):
        result.ImageLaterality = side
    elif "ImageLaterality" not in result and not result.get("BodyPartExamined"):
        result.setdefault("Laterality")
    place = Placement.of(header)
    count, is_placed = len(place.positions), bool(np.isfinite([*place.positions.flat, *place.spacing]).all())
    is_scan = is_placed and target.channels == 1 and modality in _SLICES
    if count == 1:
        result.SOPClassUID = _SLICES[modality] if is_scan else uid.SecondaryCaptureImageStorage
        result.update(item(**_REQUIRED.get(result.SOPClassUID, {})))
        if is_placed:
            result.update(_position(place.positions[0]))
            for group in _shared_groups(header, place):
                result.update(group[0])
    else:
        result.SOPClassUID = _VOLUMES[modality] if is_scan else _multi_frame_capture(target)
        now = datetime.datetime.now()
        result.update(item(NumberOfFrames=count, ContentDate=f"{now:%Y%m%d}", ContentTime=f"{now:%H%M%S}"))
        if is_placed:
            result.SharedFunctionalGroupsSequence = [_shared_groups(header, place)]
            result.PerFrameFunctionalGroupsSequence = [
                item(PlanePositionSequence=[_position(position)], FrameContentSequence=[Dataset()])
                for position in place.positions
            ]
        (_describe_volume if is_scan else _describe_frames)(result, header)
    if is_scan:
        result.FrameOfReferenceUID = header.get("FrameOfReferenceUID") or uid.generate_uid(
            entropy_srcs=[str(header.get("SeriesInstanceUID"))]
        )
        for keyword in ("PositionReferenceIndicator", "PatientPosition"):
            result.setdefault(keyword)
    else:
        result.ConversionType, result.PatientOrientation = "SYN", header.get("PatientOrientation")
    if not is_placed:
        sizes = ("PixelSpacing", "PixelAspectRatio", "SpacingBetweenSlices", "SliceThickness")
        result.update(item(**{key: header.get(key) for key in sizes if key in header}))
    return result


def _multi_frame_capture(target: Intensity) -> uid.UID:
    if target.channels == 3:
        return uid.MultiFrameTrueColorSecondaryCaptureImageStorage
    return uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage if target.dtype == "uint8" else WORD_CAPTURE


def _shared_groups(header: Any, place: Placement) -> Dataset:
    thickness = holder_of(header, 0, "PixelMeasuresSequence").get("SliceThickness") or decimal(place.gap)
    return item(
        PixelMeasuresSequence=[item(PixelSpacing=list(map(decimal, place.spacing)), SliceThickness=thickness)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=list(map(decimal, place.directions.flat)))],
    )


def _position(position: np.ndarray) -> Dataset:
    return item(ImagePositionPatient=list(map(decimal, position)))


def _describe_volume(result: Dataset, header: Any) -> None:
    kind = ["DERIVED", "PRIMARY", "VOLUME", "NONE"]
    pixels = {"PixelPresentation": "MONOCHROME", "VolumetricProperties": "VOLUME"}
    pixels["VolumeBasedCalculationTechnique"] = "NONE"
    result.update(item(ImageType=kind, AcquisitionContextSequence=[], ContentQualification="RESEARCH", **pixels))
    shared = result.SharedFunctionalGroupsSequence[0]
    setattr(shared, f"{result.Modality}ImageFrameTypeSequence", [item(FrameType=kind, **pixels)])
    shared.UnassignedSharedConvertedAttributesSequence = [Dataset()]
    for groups in result.PerFrameFunctionalGroupsSequence:
        groups.UnassignedPerFrameConvertedAttributesSequence = [Dataset()]


def _describe_frames(result: Dataset, header: Any) -> None:
    keyword = next((key for key in ("FrameTime", "FrameTimeVector") if key in header), "PageNumberVector")
    setattr(result, keyword, header.get(keyword) or list(range(1, result.NumberOfFrames + 1)))
    result.FrameIncrementPointer = Tag(keyword)
    result.setdefault("BurnedInAnnotation", "YES")  # If the input does not say, it may show a name.


def item(**values: Any) -> Dataset:
    """Makes a pydicom data set from keywords and their values."""
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def decimal(value: float) -> DSfloat:
    """Converts a number to a DICOM decimal string, which may have at most 16 characters."""
    return DSfloat(float(value), auto_format=True)
