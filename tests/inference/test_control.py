"""A strength, a mask and batches, with a model that turns each value v into 255 − v."""

import json
import re
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import tensorflow as tf
from PIL import Image
from support.files import at, body, negating_model, noise, translate, write_geotiff, write_nifti
from support.launch import ROOT

import cyclegan_runner as cr
from cyclegan_runner._internal.services.pictures.intensity import Intensity

PIXELS = noise((24, 36, 3))
MARKED = np.zeros((24, 36), bool)
MARKED[4:12, 6:30] = True


@pytest.fixture
def model():
    negating_model()
    return cr.load("model.keras")


def mixed(pixels, strength, marked=True):
    return np.where(np.atleast_3d(marked), np.clip(pixels + strength * (255 - 2.0 * pixels), 0, 255), pixels)


@pytest.mark.parametrize("strength", [0, 0.25, 1, 1.5])
def test_the_strength_leads_from_the_input_to_the_result(model, strength):
    Image.fromarray(PIXELS).save("a.png")
    translate("a.png", "--strength", strength)
    for result in (model(PIXELS, strength=strength), Image.open("out/a.png")):
        np.testing.assert_allclose(result, mixed(PIXELS, strength), atol=0.5)
    assert json.loads(Path("out/.results").read_text())["options"].get("strength", 1) == strength


def test_a_mask_in_any_form_keeps_all_else_exactly(model):
    Image.fromarray(MARKED).save("mask.png")
    strokes = Image.fromarray(np.uint8(np.dstack([0 * MARKED] * 3 + [255 * MARKED])))
    forms = MARKED, np.uint8(MARKED), np.int64(MARKED), np.float32(MARKED), MARKED[::2, ::2], strokes, "mask.png"
    for mask in forms:
        np.testing.assert_array_equal(model(PIXELS, mask=mask), mixed(PIXELS, 1, MARKED))
    np.testing.assert_allclose(model(PIXELS, 0.5, mask=MARKED, strength=0.5)[~MARKED], PIXELS[~MARKED])


def test_a_folder_has_each_input_s_mask_and_a_changed_one_makes_a_new_result(model, capsys):
    for name, marked in (("x/a", MARKED), ("y/a", ~MARKED)):
        Image.fromarray(PIXELS).save(at(f"in/{name}.png"))
        Image.fromarray(marked).save(at(f"where/{name}_mask.png"))
    translate("in", "--mask", "where")
    np.testing.assert_array_equal(Image.open("out/y/a.png"), mixed(PIXELS, 1, ~MARKED))
    Image.fromarray(MARKED).save("where/y/a_mask.png")
    translate("in", "--mask", "where", "--skip-existing")
    assert "Skipping 1 " in capsys.readouterr().out
    np.testing.assert_array_equal(Image.open("out/y/a.png"), mixed(PIXELS, 1, MARKED))
    [saved] = model.save("in/x/a.png", "python", mask="where/x", strength=0.5)
    np.testing.assert_allclose(Image.open(saved), mixed(PIXELS, 0.5, MARKED), atol=0.5)
    Path("where/x/a_mask.png").unlink()
    translate("in", "--mask", "where", status=2)
    assert "no mask of the same name in where: in/x/a.png" in capsys.readouterr().err


def test_a_volume_takes_a_volume_s_mask_and_keeps_its_units():
    negating_model(Intensity(1, "int16", (-1000, 1000)))
    volume, marked = body(), noise((16, 16, 4), high=255) > 128
    write_nifti("ct.nii", volume)
    write_nifti("mask.nii", np.uint8(marked))
    translate("ct.nii", "--mask", "mask.nii", "--strength", 0.25)
    np.testing.assert_allclose(nibabel.load("out/ct.nii").get_fdata(), np.where(marked, volume / 2, volume), atol=0.5)


def test_a_scene_is_mixed_band_by_band(model):
    pixels, marked = noise((96, 64, 3)), np.kron(noise((12, 8), seed=1) > 128, np.ones((8, 8), bool))
    write_geotiff("scene.tif", pixels.transpose(2, 0, 1))
    Image.fromarray(marked).save("mask.png")
    translate("scene.tif", "--mask", "mask.png", "--strength", 0.25, "--tile", 32)
    with rasterio.open("out/scene.tif") as result:
        np.testing.assert_allclose(result.read().transpose(1, 2, 0), mixed(pixels, 0.25, marked), atol=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": -1}, "strength=-1 should be a number from 0 to 2"),
        ({"pages": "auto"}, 'should be "channels" or "slices"'),
        ({"strength": float("nan")}, "should be a number"),
        ({"mask": MARKED.T}, "its mask cannot be used: it is 24×36"),
        ({"mask": "nowhere.png"}, "its mask nowhere.png cannot be used"),
    ],
    ids=range(5),
)
def test_what_cannot_be_done_is_refused(model, options, message):
    with pytest.raises(cr.UsageError, match=message):
        model(PIXELS, **options)


def test_results_that_cannot_be_mixed_are_refused(model):
    with pytest.raises(cr.UsageError, match="uncertainty is of the model's own result"):
        model.uncertainty(PIXELS, strength=0.5)
    negating_model(Intensity(3), Intensity(1))
    with pytest.raises(cr.UsageError, match="have other channels"):
        cr.load("model.keras")(PIXELS, strength=0.5)


def test_a_batch_gives_each_image_s_own_result(model):
    batch, masks = noise((3, 24, 36, 3)), np.stack([MARKED, ~MARKED, MARKED])
    for form in (batch, list(batch), list(map(Image.fromarray, batch)), tf.constant(batch), batch / 255):
        np.testing.assert_array_equal(model(form), 255 - batch)
    np.testing.assert_array_equal(model(batch, mask=masks), np.where(masks[..., None], 255 - batch, batch))
    np.testing.assert_array_equal(model(batch, mask=MARKED), np.where(MARKED[..., None], 255 - batch, batch))
    for wrong, message in ((batch.transpose(0, 3, 1, 2), "channels come last"), ([batch[0], batch[0, 1:]], "one size")):
        with pytest.raises(cr.UsageError, match=message):
            model(wrong)


def test_the_manual_s_tf_data_example_runs(model):
    [block] = [
        each
        for each in re.findall(r"```python\n(.*?)```", (ROOT / "docs/labels.md").read_text(), re.S)
        if "tf.data" in each
    ]
    exec(block.replace("experiments/mine", "model.keras"), names := {})
    images, labels = next(iter(names["augmented"]))
    np.testing.assert_array_equal(images, 255 - names["images"][: len(labels)])
