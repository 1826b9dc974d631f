"""A synthetic CT is not the scanner's, and its uncertainty is no CT."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest

from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading

CT = Intensity(1, "float32", (-1024, 3071), meaning={"modality": "CT"})
MAP = replace(CT, value_range=(0, 512), open_ended=True, meaning={"modality": "CT", "is_uncertainty": True})
SCANNER = "Manufacturer ManufacturerModelName StationName DeviceSerialNumber SoftwareVersions InstitutionName".split()


def results(sample="CT_small.dcm", target=CT):
    """Returns a scanner's slice, its result and its map."""
    file = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files" / sample)
    file.update(dict.fromkeys(SCANNER, "Zzyzx"))
    file.save_as("in.dcm")
    reader = open_file(Path("in.dcm"), Reading(1))
    for name, intensity in (("ct.dcm", target), ("map.dcm", MAP)):
        reader.write([Path(name)], iter([np.full((*reader.plane_shape, 1), 40, "float32")]), intensity)
    return [pydicom.dcmread(name) for name in ("in.dcm", "ct.dcm", "map.dcm")]


@pytest.mark.parametrize("sample", ["CT_small.dcm", "MR_small.dcm"])
def test_results_have_our_equipment_and_their_own_numbers(sample):
    given, ct, errors = files = results(sample)
    assert len({file.SeriesNumber for file in files}) == 3
    assert ct.KVP is None and "ConvolutionKernel" not in ct
    for file in (ct, errors):
        assert file.Manufacturer == "cyclegan-runner" and b"Zzyzx" not in Path(file.filename).read_bytes()
        assert file.FrameOfReferenceUID == given.FrameOfReferenceUID
        assert file.ImagePositionPatient == given.ImagePositionPatient
        assert (pydicom.pixels.apply_modality_lut(file.pixel_array, file) == 40).all()
    assert (ct.Modality, ct.SOPClassUID.name, ct.WindowCenter, ct.WindowWidth) == ("CT", "CT Image Storage", 40, 400)
    assert (errors.Modality, errors.SOPClassUID.name) == ("OT", "Secondary Capture Image Storage")
    assert (errors.WindowCenter, errors.WindowWidth) == (100, 200) and errors.RescaleType != "HU"
    assert errors.SeriesDescription.startswith("Uncertainty of synthetic")


def test_a_model_of_a_narrower_window_keeps_that():
    _, ct, _ = results(target=replace(CT, value_range=(0, 80)))
    assert (ct.WindowCenter, ct.WindowWidth) == (40, 80)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
def test_both_have_all_that_the_standard_requires():
    for file in results()[1:]:
        said = subprocess.run(["dciodvfy", file.filename], capture_output=True, text=True).stderr
        assert "Image" in said and "Error" not in said, said
