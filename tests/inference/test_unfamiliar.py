"""`translate` names the inputs that are unlike those that a model was trained on."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from support.files import at, loader, negating_model, noise, write_geotiff, write_video
from support.launch import ROOT, command, shared

from cyclegan_runner._internal.services.pictures.familiarity import input_statistics_of
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.single import picture_of
from cyclegan_runner._internal.services.pictures.view import View


def model_of(*keys):
    """A negation, with the card that a run on this data would store."""
    card = json.loads(json.dumps(loader(*keys).model_card("a2b")))
    negating_model(Intensity(**card.pop("source")), Intensity(**card.pop("target")), **card)
    return card


def named(capsys, *inputs):
    capsys.readouterr()
    assert command("translate", "model.keras", *inputs, "--out", "out") == 0
    return {Path(path) for path in re.findall(r"warning: (.+) is unlike the", capsys.readouterr().err)}


def clouds(shape, blur, seed):
    smooth = ndimage.gaussian_filter(noise(shape, float, -1, 1, seed), blur, axes=(0, 1))
    return np.uint8(np.clip(128 + 35 * smooth / smooth.std(), 1, 255))


def test_emoji_are_named_to_a_model_of_flowers_and_its_own_test_images_are_not(capsys):
    flowers, emoji = shared("datasets/flowers"), ROOT / "datasets/demo/testA"
    card = model_of(f"dataset.path={flowers}", "dataset.image_size=64")
    assert len(json.dumps(card["familiar"])) < 15_000
    assert len(named(capsys, flowers / "testA")) <= 5
    assert len(named(capsys, emoji)) >= 0.9 * len(list(emoji.iterdir()))


def test_other_contrasts_are_named_to_a_model_of_t1(capsys):
    brain = shared("datasets/brain")
    for patient in ("07", "19"):
        for domain in "AB":
            Path(at(f"data/train{domain}/{patient}.nii.gz")).symlink_to(brain / patient / "T1.nii.gz")
    model_of()
    files = [brain / "26" / f"{name}.nii.gz" for name in ("T1", "T2", "FLAIR")]
    assert named(capsys, *files) == set(files[1:])


def test_scenes_and_videos_are_judged_by_parts_of_them(capsys):
    for name, blur, seed in (("data/trainA/a", 3, 0), ("data/trainB/b", 3, 1), ("like", 3, 2), ("unlike", 0.3, 3)):
        write_geotiff(f"{name}.tif", np.moveaxis(clouds((300, 300, 3), blur, seed), 2, 0))
    model_of("dataset.image_size=64")
    write_video("bars.mp4", np.tile(np.uint8(np.arange(64) // 8 % 2 * 255)[:, None], (3, 64, 1, 3)), sound=None)
    assert named(capsys, "like.tif", "unlike.tif", "bars.mp4") == {Path("unlike.tif"), Path("bars.mp4")}


def test_a_few_pictures_are_too_little_to_go_by():
    for domain in "AB":
        Image.fromarray(noise((32, 32, 3))).save(at(f"data/train{domain}/only.png"))
    assert "familiar" not in model_of()


@settings(max_examples=30)
@given(st.integers(1, 70), st.integers(1, 300), st.sampled_from([1, 3, 4]), st.integers(0, 255), *[st.booleans()] * 2)
def test_any_picture_has_finite_statistics_or_none(height, width, channels, contrast, covers, is_scan):
    picture = picture_of(noise((height, width, channels), low=0, high=contrast), channels)
    looks = input_statistics_of(picture, View((32, 32), covers), Intensity(channels), is_scan)
    assert np.isfinite(looks).all() and (not len(looks) or looks.shape[1] == pytest.approx(31, abs=3))
