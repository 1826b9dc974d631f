"""DICOM files and series, through pydicom. Of a header's personal values, only the patient's id is read."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError, cast, decoding
from cyclegan_runner._internal.services.pictures.formats.dicom_placement import Placement, holder_of
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import SLICE, NoImageError, Reader, Reading, Slabs
from cyclegan_runner._internal.services.pictures.vocabulary import storable

# PET units that mean the same in every scan, unlike counts: activity, SUV, metabolism, flow and attenuation.
_ABSOLUTE_PET_UNITS = frozenset("BQML GML CM2ML MGMINML UMOLMINML UMOLML MLMING MLMINML MLG MLML 1CM".split())
_SCOUT = re.compile("locali[sz]er|scout|^survey", re.IGNORECASE)  # MR scanners tell of a scout only in its name.


class Dicom(Reader):
    """Reads a DICOM file or series, and writes its result as a derived series."""

    label = "DICOM"

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        header = read_header(path)
        if "Rows" not in header:
            kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
            if "Image" in getattr(kind, "name", "Image"):
                raise ImageError("the DICOM file is truncated")
            raise NoImageError("is a DICOM file that holds no picture")
        self._plane = int(header.Rows), int(header.Columns)
        self.channels = 3 if header.PhotometricInterpretation == "PALETTE COLOR" else int(header.SamplesPerPixel)
        reading.check_size(*self._plane, self.channels)
        self._per_file = int(header.get("NumberOfFrames") or 1)
        codes = {"modality": header.get("Modality"), "units": header.get("Units") or header.get("DoseUnits")}
        self.meaning = storable({key: str(code) for key, code in codes.items() if code})
        modality, units = self.meaning.get("modality"), self.meaning.get("units")
        self.has_absolute_units = modality in ("CT", "RTDOSE") or units in _ABSOLUTE_PET_UNITS
        self.is_dose_or_scout = modality == "RTDOSE" or _is_scout(header)
        self._is_rescaled = any(_rescale(header, frame) != (1, 0) for frame in {0, self._per_file - 1})
        self._is_rescaled |= "ModalityLUTSequence" in header
        self._place(Placement.of(header))
        self._order = self._placement.height, int(header.get("InstanceNumber") or 0), path
        self.series_id, self.patient = (
            str(header.get(key) or "").strip() for key in ("SeriesInstanceUID", "PatientID")
        )
        if self._per_file == 1 and self.series_id:
            axes = *self._placement.directions.ravel().round(2), *np.nan_to_num(self._placement.spacing).round(3)
            self.series = self.series_id, self._plane, self.channels, self.is_dose_or_scout, *axes

    def _place(self, placement: Placement) -> None:
        self._placement = placement
        self.stack, self.grid, self._stored_planes = placement.laid_out(self._plane, self.reading.even_slices)
        self.axes = "".join("Z" if name == SLICE else "T" for name, _ in self.stack) + "YX"

    def with_reading(self, reading: Reading) -> Self:
        other = super().with_reading(reading)
        if reading.even_slices != self.reading.even_slices:
            other._place(self._placement)  # noqa: SLF001
        return other

    def join(self, others: list[Self]) -> None:
        """Adds the other files of the series, and orders all along the slices' normal."""
        parts = sorted([self, *others], key=lambda part: part._order)  # noqa: SLF001
        self._is_rescaled = any(part._is_rescaled for part in parts)  # noqa: SLF001
        self.files = [part.path for part in parts]
        positions = np.concatenate([part._placement.positions for part in parts])  # noqa: SLF001
        self._place(replace(self._placement, positions=positions))

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        stored = (self._stored_planes[number] for number in numbers)
        for number, in_file in itertools.groupby(stored, lambda number: number // self._per_file):
            with _blaming(file := self.files[number]):
                header = read_header(file)
                yield from (self._frame(file, header, plane % self._per_file) for plane in in_file)

    def _frame(self, file: Path, header: Any, frame: int) -> Decoded:
        from pydicom import pixels

        values = _stored_values(file, header, frame)
        if header.PhotometricInterpretation == "PALETTE COLOR":
            return Decoded(pixels.apply_color_lut(values, header))
        if header.PhotometricInterpretation == "MONOCHROME1":  # Its lowest value is white.
            values = (-1 if header.PixelRepresentation else 2**header.BitsStored - 1) - values
        if "ModalityLUTSequence" in header:
            values = pixels.apply_modality_lut(values, header)
        if self._is_rescaled:
            slope, intercept = _rescale(header, frame)
            values = cast(values * slope + intercept, "float32")
        return Decoded(np.atleast_3d(values.astype(values.dtype.newbyteorder("="))))

    def result_suffix(self, target: Intensity) -> None:
        return None

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        from cyclegan_runner._internal.services.pictures.formats.dicom_derived import write_series

        write_series(map(read_header, self.files), paths, self.as_stored(slabs), target)

    def as_stored(self, slabs: Slabs) -> Slabs:
        waiting, due = {}, 0
        for number, slab in zip(self._stored_planes, slabs, strict=True):
            if number >= due:
                waiting[number] = slab
            while due in waiting:
                yield waiting.pop(due)
                due += 1


@contextlib.contextmanager
def _blaming(file: Path) -> Iterator[None]:
    """Notes on an error which file of the series has caused it."""
    try:
        with decoding():
            yield
    except ImageError as error:
        error.file = file
        raise


def read_header(path: Path, with_pixels: bool = False) -> Any:
    pydicom = need("pydicom", "medical", "Reading DICOM")
    # pydicom's warning about a malformed name or date would quote the patient's value.
    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
    header = pydicom.dcmread(path, stop_before_pixels=not with_pixels, force=True)
    header.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    return header


def _stored_values(path: Path, header: Any, frame: int) -> np.ndarray:
    from pydicom import pixels

    from cyclegan_runner._internal.services.pictures.formats.dicom_codecs import plugin_for

    syntax = header.file_meta.TransferSyntaxUID
    is_seekable = header.preamble is not None and not syntax.is_deflated
    source = path if is_seekable else read_header(path, True)
    try:
        return np.asarray(pixels.pixel_array(source, index=frame, decoding_plugin=plugin_for(syntax)))
    except NotImplementedError:
        raise ImageError(f"is stored as {syntax.name}, in a way that is not read. Export it uncompressed") from None
    except RuntimeError as error:  # pydicom gives a line to each decoder that has failed.
        raise ImageError(f"cannot be decoded: {str(error).splitlines()[-1].split(': ', 1)[-1]}") from None


def _is_scout(header: Any) -> bool:
    is_named_so = header.get("Modality") == "MR" and _SCOUT.search(str(header.get("SeriesDescription")))
    return bool(is_named_so) or "LOCALIZER" in (header.get("ImageType") or ())


def _rescale(header: Any, frame: int) -> tuple[float, float]:
    """Returns the slope and the intercept that turn a frame's stored values into real ones."""
    holder = holder_of(header, frame, "PixelValueTransformationSequence")
    slope = header.get("DoseGridScaling") or holder.get("RescaleSlope") or 1
    return float(slope), float(holder.get("RescaleIntercept") or 0)
