"""Small inputs like those that other programs' users have reported as mishandled, from training to the result."""

import sys
from pathlib import Path

import av
import nibabel
import numpy as np
import pydicom
import pytest
import rasterio
import tifffile
from PIL import Image
from support.launch import call, command, shared, train

import cyclegan_runner as cr
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _cases():
    call(sys.executable, shared("cases/make.py"), ".")


def translated(case, inputs):
    assert command("translate", train(config=f"{case}.yml").path, inputs, "--out", "out") == 0
    return sorted(path for path in Path("out").rglob("[!.]*") if path.is_file())


def checked(case, capsys, *overrides, status=0):
    assert command("check", "--config", f"{case}.yml", *overrides) == status
    return "".join(capsys.readouterr())


def sample(case):
    return get_data_loader(process_config(f"{case}.yml")).sample(0)


def test_a_nan_voxel(capsys):
    assert "Images: 80 in 01-nan-voxel/trainA" in checked("01-nan-voxel", capsys)


def test_grey_nifti():
    assert nibabel.load(translated("02-grey-nifti", "02-grey/nifti/trainA")[0]).shape == (32, 32, 6)


def test_grey_dicom():
    file = pydicom.dcmread(translated("02-grey-dicom", "02-grey/dicom/trainA")[0])
    assert (file.Modality, file.PhotometricInterpretation, file.BitsAllocated) == ("CT", "MONOCHROME2", 16)


def test_padding():
    is_far = np.hypot(*(np.indices((32, 32)) - 15.5)) > 0.42 * 32
    for image in sample("03-ct-padding").values():
        np.testing.assert_allclose((image[is_far] + 1) * 1500 - 1000, -1000, atol=1)


def test_a_dose_and_a_scout(capsys):
    said = checked("04-dose-and-scout", capsys)
    assert "Images: 6 in 04-dose-and-scout/trainB" in said and "dose.dcm" in said and "scout.dcm" in said
    assert len(translated("04-dose-and-scout", "04-dose-and-scout/trainB")) == 6


def test_a_fourth_axis(capsys):
    for overrides in ([], ["model.structure=pix2pix", "model.generator.blocks=5"]):
        said = checked("05-four-d", capsys, *overrides, status=2)
        assert "32×32×6×4" in said and "dataset.pages=channels" in said
    assert "Images: 12 in" in checked("05-four-d", capsys, "dataset.pages=channels", "dataset.channels=[4,1]")


def test_near_infrared():
    with rasterio.open(translated("06-near-infrared", "06-near-infrared/trainA")[0]) as file:
        assert file.colorinterp[3].name == "undefined" and file.dataset_mask().min() == 255


def test_a_scale_and_an_offset():
    with rasterio.open(translated("07-scale-offset", "07-scale-offset/trainA")[1]) as file:
        assert (file.scales[0], file.offsets[0], file.descriptions[0]) == (0.0001, -0.1, "B02")
    np.testing.assert_array_equal(*(cr.read_image(path, 4) for path in Path("07-scale-offset/trainA").iterdir()))


def test_hdr_video():
    whites = [cr.read_image(path).mean() for path in Path("08-hdr-video/in").iterdir()]
    assert min(whites) > 200 and np.ptp(whites) < 3 and len(translated("08-hdr-video", "08-hdr-video/in")) == 2


def test_an_ome_pyramid():
    with tifffile.TiffFile(translated("09-ome-pyramid", "09-ome-pyramid/trainA")[0]) as file:
        assert (file.series[0].axes, file.series[0].shape) == ("CYX", (5, 128, 128))
        assert 'PhysicalSizeX="0.325"' in file.ome_metadata and "marker 4" in file.ome_metadata


def test_mirrored_video():
    def matrix(path):
        with av.open(path) as file:
            return bytes(next(file.decode(video=0)).side_data["DISPLAYMATRIX"])

    for result in translated("10-mirrored-video", "10-mirrored-video/in"):
        assert matrix(result) == matrix(Path("10-mirrored-video/in", result.name))
    assert cr.read_image("10-mirrored-video/in/landscape.mp4")[4, -4].min() > 200


def test_fields_of_view(capsys):
    assert np.ptp([(image > 0).any(axis=0).sum() for image in sample("11-field-of-view").values()]) <= 1
    said = checked("11-field-of-view", capsys)
    assert "4×4×8 mm" in said and "8×8×8 mm" in said


def test_transparency():
    assert (np.asarray(Image.open(translated("12-transparency", "12-transparency/in")[0]))[..., 3] == 0).sum() == 576


def test_patient_folders(capsys):
    match = ["dataset.match.a={case}/plain", "dataset.match.b={case}/enhanced"]
    assert "'{}' '{}'".format(*match) in checked("13-patient-folders", capsys, status=2)
    assert "Images: 12 in" in checked("13-patient-folders", capsys, *match)
