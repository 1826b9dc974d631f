"""2.5-D and 3-D models on whole volumes."""

import dataclasses
import sys
from pathlib import Path

import keras
import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.files import noise, translate, write_nifti
from support.launch import ROOT, Launch

import cyclegan_runner as cr
from cyclegan_runner._internal.results.inference.saved import save_model
from cyclegan_runner._internal.results.inference.windows import SlidingWindows
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import Card

CT = dataclasses.asdict(Intensity(1, "int16", (-1000, 1000)))


def negation(depth=None):
    slab = keras.Input((depth, None, None, 1))
    return keras.Model(slab, keras.layers.Rescaling(-1)(slab))


def save_negation(patch=(4, 8, 8), slice_spacing=None):
    card = {"source": CT, "target": CT, "crop": patch[1:], "slab": {"depth": patch[0], "slice_spacing": slice_spacing}}
    save_model(negation(), Card.parse(card), Path("model.keras"))


def through(run, volume, patch, fixed_depth):
    windows = SlidingWindows(negation(patch[0] if fixed_depth else None), patch, batched=True)
    return np.stack(list(windows(run, iter(volume), len(volume), patch[0])))


@settings(max_examples=25)
@given(
    patch=st.tuples(st.integers(1, 6), st.integers(2, 9), st.integers(2, 9)),
    slices=st.integers(1, 15),
    room=st.tuples(*[st.integers(0, 13)] * 2),
    fixed_depth=st.booleans(),
)
def test_every_voxel_s_weights_add_up_to_one(patch, slices, room, fixed_depth):
    volume = noise((slices, *np.add(patch[1:], room), 1), "float32", -1, 1)
    np.testing.assert_allclose(through(np.negative, volume, patch, fixed_depth), -volume, atol=1e-5)


def test_windows_that_disagree_leave_no_seam():
    """Each window gets a level of its own, as instance norm would give it. A cut would show as a step of up to 1."""
    draw = np.random.default_rng(0)
    result = through(lambda x: x + draw.random((len(x), 1, 1, 1, 1)), np.zeros((64, 64, 64, 1)), (32, 32, 32), False)
    assert np.ptp(result) > 0.5 and all(np.abs(np.diff(result, axis=axis)).max() < 0.1 for axis in range(3))


def test_a_slice_s_place_in_its_window_leaves_no_stripes():
    by_place = np.float32([5, 1, 0, 2, 4]).reshape(5, 1, 1, 1)
    assert np.ptp(through(lambda x: x + by_place, np.zeros((20, 4, 4, 1)), (5, 4, 4), True)[4:-4]) < 1e-5


def test_files_come_back_in_their_own_form_and_flat_images_are_refused(capsys):
    save_negation()
    write_nifti("in/small.nii", small := noise((5, 11, 2), "int16", -900, 900))
    write_nifti("in/times.nii", times := noise((9, 9, 6, 3), "int16", -900, 900))
    stack = noise((5, 2, 9, 9), "int16", -900, 900)
    tifffile.imwrite("in/interleaved.ome.tif", stack, metadata={"axes": "ZTYX"}, photometric="minisblack")
    Image.fromarray(noise((9, 9))).save("in/flat.png")
    translate("in", "--pages", "slices", status=1)
    assert "flat.png: " in "".join(capsys.readouterr())
    np.testing.assert_array_equal(nibabel.load("out/small.nii").dataobj, -small)
    np.testing.assert_array_equal(nibabel.load("out/times.nii").dataobj, -times)
    np.testing.assert_array_equal(tifffile.imread("out/interleaved.ome.tif"), -stack)
    with pytest.raises(cr.UsageError, match="is no volume"):
        cr.load("model.keras")(small[..., 0])
    with pytest.raises(cr.UsageError, match="Leave the tile out"):
        cr.load("model.keras")("in/small.nii", tile=8)


@pytest.mark.parametrize("thickness", [1, 1.4, 4])
def test_other_slice_distances_move_nothing(thickness):
    save_negation((8, 8, 8), slice_spacing=2)
    wave = np.int16(np.tile(800 * np.sin(np.arange(41) * thickness / 15), (8, 8, 1)))
    write_nifti("wave.nii", wave, np.diag([-1, -1, thickness, 1]))
    np.testing.assert_allclose(cr.load("model.keras")("wave.nii")[2:-2, ..., 0], -wave.T[2:-2], atol=12)


@pytest.mark.slow
def test_a_large_volume_takes_under_4_gb():
    save_negation((32, 96, 96))
    write_nifti("large.nii", np.tile(noise((512, 512, 6), "int16", -900, 900), (1, 1, 100)))
    peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    peak += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    program = [sys.executable, "-c", peak, sys.executable, ROOT / "main.py"]
    said = Launch("translate", "model.keras", "large.nii", "--out", "out", program=program).wait(0)
    print(said)
    assert int(said.split()[-1]) * 1024 < 4e9
    np.testing.assert_array_equal(
        *(sign * nibabel.load(f"{at}large.nii").dataobj[..., 599] for sign, at in [(1, ""), (-1, "out/")])
    )


def test_a_model_that_has_seen_flips_gives_a_flipped_volume_the_flipped_result():
    slab = keras.Input((None, None, None, 1))
    lopsided = keras.Model(slab, keras.layers.Conv3D(1, 3, padding="same")(slab))
    write_nifti("given.nii", volume := noise((16, 16, 8), "int16", -900, 900))
    write_nifti("flipped.nii", volume[::-1, ::-1])
    for averages in (True, False):
        card = {"source": CT, "target": CT, "crop": (8, 8), "slab": {"depth": 4}, "averages_flips": averages}
        save_model(lopsided, Card.parse(card), Path("model.keras"))
        given, flipped = map(cr.load("model.keras"), ("given.nii", "flipped.nii"))
        assert (np.abs(given - flipped[:, ::-1, ::-1]).max() <= 1) == averages


def test_a_flat_model_that_has_seen_flips_averages_them_in_tiles_too():
    image = keras.Input((None, None, 1))
    halved = keras.layers.Conv2D(1, 3, 2, padding="same")(image)
    lopsided = keras.Model(image, keras.layers.Conv2DTranspose(1, 2, 2)(halved))
    save_model(lopsided, Card.parse({"source": CT, "target": CT, "averages_flips": True}), Path("model.keras"))
    translate, given = cr.load("model.keras"), noise((150, 170), "int16", -900, 900)
    whole = translate(given)
    np.testing.assert_allclose(translate(given[::-1])[::-1], whole, atol=1)
    np.testing.assert_allclose(translate(given, tile=48), whole, atol=1)
