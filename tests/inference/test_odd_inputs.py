"""Inputs that are unlike a model's training files are translated rightly, refused or named."""

import shutil
from pathlib import Path

import keras
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageFilter
from support.files import at, negating_model, noise, translate, write_dicom, write_nifti
from support.launch import ROOT, shared

import cyclegan_runner as cr
from cyclegan_runner._internal.results.inference.saved import save_model
from cyclegan_runner._internal.results.inference.sizes import size_problem
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading
from cyclegan_runner._internal.services.pictures.view import View
from cyclegan_runner._internal.services.runs.model_card import Card

SCANS = Intensity(1, "uint16", (0, 4095))
VOXELS = noise((24, 20, 4), "uint16", high=4095)


def layout(**changes):
    return {"paired": True, "side_by_side": False, "pair_order": "ab", "match": None} | changes


@pytest.mark.parametrize(("size", "said"), [(2000, "2000×2000 mm"), (0.002, "24×20 pixels as 1×1")])
def test_a_scan_of_absurd_voxels_is_refused_with_a_way_out(size, said, capsys):
    write_nifti("a.nii", VOXELS, np.diag([size, size, size, 1]))
    negating_model(SCANS, pixel_size=[2, "mm"], crop=[16, 16])
    translate("a.nii", status=1)
    [line] = capsys.readouterr().err.splitlines()
    assert said in line and "--scale native" in line
    with pytest.raises(cr.UsageError, match='scale="native"'):
        cr.load("model.keras")("a.nii")
    translate("a.nii", "--scale", "native")
    np.testing.assert_array_equal(nibabel.load("out/a.nii").dataobj, 4095 - VOXELS)


@pytest.mark.parametrize(
    ("sizes", "is_absurd"),
    [
        ((2, 2, 3000), True),
        ((2, 2, 0.003), True),
        ((2000, 2, 3), True),
        ((10, 10, 10), False),
        ((0.5, 0.5, 0.5), False),
    ],
)
def test_each_axis_counts(sizes, is_absurd):
    write_nifti("a.nii", VOXELS, np.diag([*sizes, 1]))
    view = View((16, 16), spacing=2, unit="mm", depth=4, slice_spacing=3)
    assert bool(size_problem(open_file(Path("a.nii"), Reading(1)), view)) == is_absurd


def test_a_sliver_is_refused_and_a_panorama_is_not(capsys):
    for name, shape in ("sliver", (2, 3000)), ("wide", (20, 400)), ("dot", (1, 1)):
        Image.fromarray(noise(shape)).save(at(f"in/{name}.png"))
    negating_model(size_rule="cover", crop=[32, 32])
    translate("in", "--uncertainty", status=1)
    assert "3000×2 pixels as 48000×32" in capsys.readouterr().err and len(list(Path("out").glob("*.png"))) == 4


def test_a_sagittal_model_takes_files_with_slices_of_their_own():
    tifffile.imwrite(at("in/a.tif"), stack := VOXELS.T, imagej=True, metadata={"axes": "ZYX"})
    write_dicom("in/b.dcm", np.ascontiguousarray(stack))
    write_nifti("in/c.nii", VOXELS)
    negating_model(SCANS, reading={"slice_axis": "sagittal"})
    translate("in")
    np.testing.assert_array_equal(tifffile.imread("out/a.tif"), 4095 - stack)
    np.testing.assert_array_equal(pydicom.dcmread("out/b.dcm").pixel_array, 4095 - stack)
    assert cr.load("model.keras")("in/c.nii").shape == (24, 4, 20, 1)


def test_no_message_advises_a_key(capsys):
    tifffile.imwrite(at("in/pages.tif"), VOXELS.T, photometric="minisblack")
    tifffile.imwrite("in/stains.tif", VOXELS[:2], imagej=True, metadata={"axes": "CYX"})
    tifffile.imwrite("in/both.tif", np.stack([VOXELS[:2]] * 3), imagej=True, metadata={"axes": "ZCYX"})
    Image.new("L", (2000, 1000)).save("in/large.png")
    negating_model(SCANS, reading={"pages": "auto"})
    translate("in", "--max-megapixels", 1, status=1)
    said = capsys.readouterr().err
    assert said.count("error") == 4 and "dataset." not in said and "--pages slices" in said
    with pytest.raises(cr.UsageError, match='pass pages="slices"'):
        cr.load("model.keras")("in/pages.tif")
    np.testing.assert_array_equal(cr.load("model.keras")("in/pages.tif", pages="slices")[..., 0], 4095 - VOXELS.T)


def test_every_skipped_image_is_named(capsys):
    strays = [f"{number}_RM.nii" for number in range(7)] + [".8_MR.nii", ".old/9_MR.nii"]
    for name in ["1_MR.nii", "1_CT.nii", *strays]:
        write_nifti(f"in/{name}", VOXELS)
    shutil.copy(pydicom.data.get_testdata_file("rtplan.dcm", download=False), "in/2_MR.dcm")
    negating_model(SCANS, match=["{case}_MR"], data_layout=layout(match={"a": "{case}_MR", "b": "{case}_CT"}))
    translate("in")
    out, warned = capsys.readouterr()
    assert all(name in warned for name in strays) and "1_CT" not in warned and "1_CT" in out and "2_MR.dcm" in out
    assert [file.name for file in Path("out").glob("[!.]*")] == ["1_MR.nii"]


@pytest.mark.parametrize(("order", "half"), [("ab", slice(0, 64)), ("ba", slice(64, 128))])
def test_a_copied_model_cuts_pairs_and_no_single_picture(order, half):
    first, second = (cr.read_image(file) for file in sorted((ROOT / "datasets/demo/testA").iterdir())[:2])
    pair = np.hstack([first, Image.fromarray(first).filter(ImageFilter.GaussianBlur(1))])
    wide = np.asarray(Image.fromarray(second).resize((128, 64)))
    for name, pixels in {"pair": pair, "wide": wide, "square": first}.items():
        Image.fromarray(pixels).save(at(f"in/{name}.png"))
    negating_model(data_layout=layout(side_by_side=True, pair_order=order))
    translate("in")
    for name, pixels in {"pair": pair[:, half], "wide": wide, "square": first}.items():
        np.testing.assert_array_equal(Image.open(f"out/{name}.png"), 255 - pixels)


def test_real_pairs_are_told_from_real_wide_photos():
    negating_model(data_layout=layout(side_by_side=True))
    translate(shared("datasets/facades/test"))
    assert {Image.open(file).size for file in Path("out").glob("*.jpg")} == {(128, 128)}
    translate(streets := shared("datasets/thermal/testA"))
    assert all(Image.open(f"out/{file.name}").size == Image.open(file).size for file in streets.iterdir())


def test_a_result_that_is_its_input_gets_a_scale_to_try(capsys):
    """The model blurs fine stripes, and leaves flat areas alone. Shrunk eightfold, this picture is flat."""
    stripes = np.tile(np.uint8([60] * 4 + [190] * 4), (256, 32))
    Image.fromarray(stripes).save("a.png")
    image, blur = keras.Input((None, None, 1)), keras.layers.AveragePooling2D((1, 3), 1, "same")
    card = Card.parse({"size_rule": "cover", "crop": [32, 32]})
    save_model(keras.Model(image, blur(image)), card, Path("model.keras"))
    translate("a.png")
    said = capsys.readouterr().err
    assert "a.png comes back nearly unchanged" in said
    translate("a.png", "--scale", said.split("--scale ")[1].rstrip(".\n"))
    assert "unchanged" not in capsys.readouterr().err
    assert np.abs(np.asarray(Image.open("out/a.png"), float) - stripes).mean() > 20
