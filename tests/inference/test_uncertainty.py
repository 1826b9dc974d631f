"""Maps of the expected error: learnt by regression, and as a spread for other models."""

import dataclasses
from pathlib import Path

import keras
import nibabel
import numpy as np
import pydicom
import pytest
import rasterio
from PIL import Image
from support.files import negating_model, noise, translate, write_dicom, write_geotiff, write_nifti
from support.launch import TINY, Run, build, command, train
from support.scans import SPACING, ct_of, mr_of, tissues

import cyclegan_runner as cr
from cyclegan_runner._internal.results.evaluation.paired import Truth, uncertainty_scores
from cyclegan_runner._internal.results.inference.saved import save_model
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner._internal.training.expected_error import hiding_second_half

CONFIG = TINY.with_name("tiny-regression.yml")


def save(network, intensity, **card):
    domain = dataclasses.asdict(intensity)
    save_model(network, Card.parse({"source": domain, "target": domain, **card}), Path("model.keras"))


def save_doubter(intensity, share, **card):
    """Negates, and expects an error of this share of the range everywhere."""
    count = intensity.channels
    image, layer = keras.Input((None, None, count)), keras.layers.Conv2D(2 * count, 1)
    network = hiding_second_half(keras.Model(image, layer(image)))
    bias = np.repeat([0, np.log(2 * share) / 4 + 1], count)
    layer.set_weights([np.hstack([-np.eye(count), np.zeros((count, count))])[None, None], bias])
    save(network, intensity, **card)


def test_a_learnt_map_has_the_result_s_form_and_units_and_its_calibration():
    save_doubter(Intensity(1, "int16", (-1000, 3000), meaning={"modality": "CT"}), 0.01, uncertainty_scale=1.5)
    write_nifti("in/a.nii.gz", voxels := noise((8, 9, 3), "int16", -1000, 3000))
    write_dicom("in/series/1.dcm", noise((8, 8), "uint16", 0, 3000), RescaleIntercept=-1000, RescaleSlope=1)
    translate("in", "--uncertainty")
    np.testing.assert_array_equal(nibabel.load("out/a.nii.gz").dataobj, 2000 - voxels)
    volume = nibabel.load("out/a_uncertainty.nii.gz")
    np.testing.assert_array_equal(volume.dataobj, np.full(voxels.shape, 60))
    assert b"Uncertainty of synthetic CT" in volume.header["descrip"].item()
    result, doubt = (pydicom.dcmread(f"out/series{tag}/1{tag}.dcm") for tag in ("", "_uncertainty"))
    assert set(doubt.pixel_array.ravel()) == {60} and doubt.SeriesDescription.startswith("Uncertainty")
    assert doubt.SeriesInstanceUID != result.SeriesInstanceUID
    np.testing.assert_array_equal(cr.load("model.keras").uncertainty("in/a.nii.gz"), np.full((3, 9, 8, 1), 60))


def test_an_uncalibrated_map_says_so_and_a_scene_s_has_no_offset(capsys):
    meaning = {"scales": [0.5], "offsets": [-100], "stored_type": "uint16"}
    save_doubter(Intensity(1, "float32", (0, 2000), meaning=meaning), 0.1)
    write_geotiff("scene.tif", noise((1, 40, 50), "uint16", 0, 2000))
    translate("scene.tif", "--uncertainty", "--tile", 16)
    assert "not calibrated" in capsys.readouterr().err
    with rasterio.open("out/scene_uncertainty.tif") as file:
        assert set(file.read().ravel()) == {200} and (file.scales, file.offsets) == ((0.5,), (0,))


def test_the_map_of_a_cut_out_is_opaque():
    save_doubter(Intensity(4), 0.2)
    assert cr.load("model.keras").uncertainty(noise((8, 8, 4)))[0, 0].tolist() == [51, 51, 51, 255]


@pytest.mark.parametrize("tile", [None, 16])
def test_the_spread_is_nothing_where_mirroring_changes_nothing(tile):
    """The model copies its left neighbour, and so its right one when mirrored. Three of five variants are."""
    image, layer = keras.Input((None, None, 1)), keras.layers.Conv2D(1, (1, 3), padding="same", use_bias=False)
    network = keras.Model(image, layer(image))
    layer.set_weights([np.reshape([1, 0, 0], (1, 3, 1, 1))])
    save(network, Intensity(1))
    step = np.uint8(np.tile(50 + 100 * (np.arange(40) >= 20), (24, 1)))
    found = cr.load("model.keras").uncertainty(step, tile=tile)[..., 0]
    np.testing.assert_array_equal(found[:, 4:-4], np.tile(60 * np.isin(np.arange(4, 36), [19, 20]), (24, 1)))


def test_a_photo_s_map_is_of_the_input_and_not_of_its_cycle():
    for name in ("a2b", "b2a"):
        negating_model(name=f"{name}.keras", direction=name)
    Image.fromarray(noise((20, 30, 3))).save("photo.jpg")
    assert command("translate", "a2b.keras", "photo.jpg", "--out", "out", "--cycle", "--uncertainty") == 0
    assert {file.name for file in Path("out").glob("*.jpg")} == {
        f"photo{x}.jpg" for x in ("", "_cycle", "_uncertainty")
    }
    assert np.asarray(Image.open("out/photo_uncertainty.jpg"))[:16, 8:-8].max() == 0


def test_classes_have_no_uncertainty():
    negating_model(Intensity(1), Intensity(1, classes=((0,), (255,))))
    with pytest.raises(cr.UsageError, match="are classes"):
        cr.load("model.keras").uncertainty(noise((8, 8)))


def test_a_regression_of_classes_trains_and_is_scored_without_one(no_report):
    for seed, split in enumerate(("train", "val")):
        write_nifti(f"data/{split}A/p{seed}.nii", mr_of(classes := tissues((16, 16, 4), seed)), SPACING)
        write_nifti(f"data/{split}B/p{seed}.nii", np.uint8(classes), SPACING)
    row = train("dataset.labels=[b]", "evaluation.freq=2", config=CONFIG).rows[-1]
    assert "eval/a2b/mae" in row and "eval/a2b/uncertainty_scale" not in row


def test_the_scores_of_a_map():
    errors = np.float32([50] * 10 + [5] * 90).reshape(1, 10, 10, 1)
    truth = Truth(0 * errors, np.ones((1, 10, 10), bool), (0, 100))
    assert uncertainty_scores(errors, errors / 2, truth) == pytest.approx({"doubted_ratio": 10, "predicted_ratio": 0.5})
    assert uncertainty_scores(errors, 0 * errors, truth) == pytest.approx({"doubted_ratio": 1, "predicted_ratio": 0})
    assert uncertainty_scores(0 * errors, errors, truth) == {}


def test_regression_learns_where_its_truth_is_noisy(no_report):
    """The darkest tissue's truth is off by 200 HU on average in training, and by 300 in the held-out cases."""
    for seed, split in enumerate(("train", "train", "val", "test")):
        classes = tissues((32, 32, 6), seed)
        error = noise(classes.shape, "int16", -400, 400, seed) * (classes == 3) * (1 if split == "train" else 1.5)
        write_nifti(f"data/{split}A/p{seed}.nii", mr_of(classes), SPACING)
        write_nifti(f"data/{split}B/p{seed}.nii", np.int16(ct_of(classes) + error), SPACING)
    keys = "trainer={steps_per_epoch: 300, log_every: 300}", "model.generator.lr=0.004", "evaluation.freq=2"
    run = train(*keys, "model.align=false", config=CONFIG)
    assert run.rows[-1]["eval/a2b/uncertainty_scale"] > 1.1
    doubt = cr.load(run.path).uncertainty("data/testA/p3.nii")[..., 0].T
    assert doubt[classes == 3].mean() == pytest.approx(300, rel=0.3) and doubt[classes == 1].mean() < 100
    scores = cr.evaluate(run.path)["a2b"]
    assert scores["doubted_ratio"] > 2 and scores["predicted_ratio"] == pytest.approx(1, abs=0.2)
    assert keras.saving.load_model(run.path / "models/best/a2b.keras").output_shape == (None, None, None, 1)

    Path("data/valA").rename("valA"), Path("data/valB").rename("valB")
    build("exp.name=on-test", "evaluation.freq=2", "dataset.val_fraction=0", config=CONFIG).train()
    assert "eval/a2b/uncertainty_scale" not in Run("experiments/on-test").rows[-1]
