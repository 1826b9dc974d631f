"""`--scale full`: the model's change, on the input's own detail."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import laplace
from support.files import at, loader, negating_model, noise, translate, write_geotiff
from support.launch import ROOT, command, shared
from support.seeded import blocks

import cyclegan_runner as cr
from cyclegan_runner._internal.services.pictures.intensity import Intensity

SHRINKS = {"size_rule": "cover", "crop": [16, 16]}


def tinting_model(gain, offset, **card):
    negating_model(**SHRINKS | card, mix=np.diag(gain), offset=offset)
    return cr.load("model.keras")


@settings(max_examples=4)
@given(st.integers(17, 700), st.integers(17, 700), st.sampled_from([None, 8]))
def test_a_model_that_only_brightens_keeps_every_pixel_s_detail(height, width, tile):
    pixels = noise((height, width, 3), high=200)
    np.testing.assert_allclose(tinting_model([1, 1, 1], 40 / 127.5)(pixels, tile=tile), pixels + 40.0, atol=1)


def test_an_edge_whose_colours_change_stays_sharp_and_has_no_halo():
    pixels = np.full((256, 256, 3), 30, "uint8")
    pixels[:, 117:] = 220
    model = tinting_model([0.3, -1, 1], 0)
    expected = 127.5 + (pixels - 127.5) * [0.3, -1, 1]
    error, blur = (np.abs(model(pixels, scale) - expected) for scale in ("full", "trained"))
    assert error.max() < 16 and blur.max() > 80


def test_a_scene_gets_its_detail_without_seams():
    write_geotiff("in.tif", np.moveaxis(np.uint8(blocks(200, 300, 0) * 0.8) + noise((200, 300, 3), high=30), 2, 0))
    tinting_model([0.5, 1, 0.8], 0, pixel_size=[120, "m"])
    translate("in.tif")
    whole = cr.read_image("out/in.tif").astype(int)
    translate("in.tif", "--tile", 16)
    assert np.abs(cr.read_image("out/in.tif") - whole).max() <= 1
    assert np.corrcoef(*(laplace(each[..., 1] * 1.0).ravel() for each in (whole, cr.read_image("in.tif"))))[0, 1] > 0.99


@pytest.mark.parametrize(
    ("source", "target", "card"),
    [
        (Intensity(), Intensity(), {"keeps_detail": False}),
        (Intensity(classes=((0, 0, 0),)), Intensity(), {}),
        (Intensity(3, value_range=(0, 200), own_range=True), Intensity(3, "int16", (-1024, 3071)), {}),
        (Intensity(), Intensity(1), {}),
    ],
    ids=["the card says so", "labels", "measurements", "other channels"],
)
def test_detail_that_does_not_belong_is_not_carried_over(source, target, card):
    negating_model(source, target, **SHRINKS, **card)
    model, pixels = cr.load("model.keras"), noise((64, 64, 3))
    np.testing.assert_array_equal(model(pixels), model(pixels, "trained"))


@pytest.mark.parametrize(("file", "keeps"), [("zip.pth", True), ("unet.pth", False)])
def test_an_imported_u_net_counts_as_trained_on_unlike_pairs(file, keeps):
    assert command("import", ROOT / "tests/reference" / file, "--out", "model.keras", "--crop", 32) == 0
    model, pixels = cr.load("model.keras"), noise((64, 64, 3))
    assert np.array_equal(model(pixels), model(pixels, "trained")) != keeps


@pytest.mark.parametrize("is_alike", [True, False])
def test_training_pairs_tell_whether_the_detail_is_the_same(is_alike):
    for number in range(4):
        Image.fromarray(pixels := noise((16, 16, 3), seed=number)).save(at(f"data/trainA/{number}.png"))
        Image.fromarray(255 - pixels // 2 if is_alike else blocks(16, 16, number)).save(at(f"data/trainB/{number}.png"))
    assert loader("dataset.data_loader.type=paired").model_card("a2b")["keeps_detail"] == is_alike
    assert loader().model_card("a2b")["keeps_detail"]


def test_labels_and_photos_side_by_side_do_not():
    shutil.copytree(shared("datasets/facades/test"), "data/train")
    assert not loader("dataset.data_loader.type=paired", "dataset.image_size=128").model_card("a2b")["keeps_detail"]
