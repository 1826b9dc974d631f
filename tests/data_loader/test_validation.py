"""`dataset.val_fraction`."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.launch import TINY

from cyclegan_runner._internal.training.plugins.registry import make_loader
from cyclegan_runner.utils.config import process_config, typed
from cyclegan_runner.utils.errors import UsageError


def flat_images(folder, shades, width=16):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for shade in shades:
        Image.new("RGB", (width, 16), (shade,) * 3).save(f"{folder}/{shade}.png")


def loader(*overrides):
    return make_loader(typed(process_config(TINY, overrides=["dataset.path=data", *overrides])))


def shades(images):
    return sorted(round((float(image.mean()) + 1) * 127.5) for image in images)


def split(made, domain="a"):
    trained = shades(made.sample(index)[domain] for index in range(made.epoch_size))
    return set(trained), shades(made.held_out("val")[domain])


@settings(max_examples=15)
@given(st.floats(0.01, 0.9), st.integers(0, 99))
def test_each_file_is_trained_on_or_held_out_and_the_seed_has_no_say(fraction, seed):
    flat_images("data/trainA", range(20))
    flat_images("data/trainB", range(100, 110))
    made = loader(f"dataset.val_fraction={fraction}", f"exp.seed={seed}")
    for domain, every in (("a", range(20)), ("b", range(100, 110))):
        trained, held = split(made, domain)
        assert sorted([*trained, *held]) == list(every)
        assert len(held) == max(1, round(fraction * len(every)))
    assert split(made)[1] == split(loader(f"dataset.val_fraction={fraction}"))[1]


def test_more_data_keeps_the_choice_stable():
    for domain in "AB":
        flat_images(f"data/train{domain}", range(40))
    before = split(loader("dataset.val_fraction=0.25"))[1]
    flat_images("data/trainA", [200])
    assert len(set(before) - set(split(loader("dataset.val_fraction=0.25"))[1])) <= 1


@pytest.mark.parametrize("layout", ["folders", "side by side"])
def test_pairs_stay_together(layout):
    for folder in ("trainA", "trainB") if layout == "folders" else ("train",):
        flat_images(f"data/{folder}", range(10), 16 if layout == "folders" else 32)
    made = loader("dataset.val_fraction=0.3", "dataset.data_loader.type=paired")
    assert split(made, "a") == split(made, "b") and made.epoch_size == 7
    held = made.held_out("val")
    assert all(np.array_equal(a, b) for a, b in zip(held["a"], held["b"], strict=True))


def test_a_volume_is_held_out_whole():
    for domain in "AB":
        Path(f"data/train{domain}").mkdir(parents=True)
        for number in range(4):
            volume = np.full((16, 16, 3 + number), 50 * number, np.uint8)
            volume[7, 7] += 1  # Or its slices would be empty.
            nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), f"data/train{domain}/{number}.nii")
    trained, held = split(loader("dataset.val_fraction=0.25", "dataset.channels=1"))
    assert held == [held[0]] * (3 + held[0] // 50) and trained == {0, 50, 100, 150} - {held[0]}


def test_validation_folders_win_and_something_must_be_left(capsys):
    for domain in "AB":
        flat_images(f"data/train{domain}", [1])
    with pytest.raises(UsageError, match="would leave none of the 1 file"):
        loader("dataset.val_fraction=0.1")
    for domain in "AB":
        flat_images(f"data/val{domain}", [9])
    assert split(loader("dataset.val_fraction=0.1")) == ({1}, [9])
    assert "val_fraction has no effect" in capsys.readouterr().err
