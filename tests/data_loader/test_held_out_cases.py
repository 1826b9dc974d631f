"""Held-out cases are whole patients, are known by their content, and are scored on every pixel once."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.files import loader, noise, write_geotiff, write_nifti
from support.surveys import auto, files_of, hazy, save, scans, scene

from cyclegan_runner._internal.ground.config.migrations import BEFORE_THE_KEY_EXISTED, FORMAT_CAME_WITH, migrated
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.pictures.formats.table import FORMATS
from cyclegan_runner.utils.errors import UsageError


@pytest.mark.parametrize(
    ("training", "test", "left_out"),
    [
        ("sub-00 sub-01 sub-02", "sub-00 sub-09", ["sub-00"]),
        ("pat1 pat2 pat3", "pat2", ["pat2"]),
        ("pat1 pat2 pat3", "pat1 pat2", []),
        ("1 2 3", "2 9", []),
    ],
)
def test_a_test_patient_is_not_trained_on_unless_the_names_are_merely_numbers(training, test, left_out):
    cases = [("train", name) for name in training.split()] + [("test", name) for name in test.split()]
    for seed, (split, name) in enumerate(cases):
        for word, voxels in zip(("input", "target"), scans(seed), strict=True):
            write_nifti(f"data/{split}/{name}/{word}.nii", voxels)
    trained = [Path(a).parent.name for a, _ in files_of(auto("evaluation.freq=0"), "train")]
    assert trained == [name for name in training.split() if name not in left_out]


def test_class_folders_are_not_held_out_whole():
    for number in range(60):
        (
            save(f"trainA/{number % 4}/u{number}.png", scene(number, 32)),
            save(f"trainB/{number}x.png", scene(99 + number, 32)),
        )
    assert len({Path(path).parent for (path,) in files_of(auto(), "train") if "trainA" in path}) == 4


def renumber(mapping):
    shutil.move("data", "old")
    for file in Path("old").glob("*/*.png"):
        Path("data", file.parent.name).mkdir(parents=True, exist_ok=True)
        file.rename(Path("data", file.parent.name, f"{mapping(int(file.stem))}.png"))


def test_held_out_cases_are_found_under_other_names_and_missed_when_they_are_gone():
    for number in range(20):
        save(f"trainA/{number}.png", hazy(scene(number))), save(f"trainB/{number}.png", scene(number))
    made = auto()
    record, held = made.split_record(), made.held_out_cases()
    renumber(lambda number: (number + 1) % 20)
    (again := auto()).keep_split(record)
    moved = {split: sorted(str((int(name) + 1) % 20) for name in names) for split, names in held.items()}
    assert again.held_out_cases() == moved and not again._splits.count_missing("test")

    save(f"trainA/{(int(held['test'][0]) + 1) % 20}.png", hazy(scene(77)))
    for domain in "AB":
        Path(f"data/train{domain}/{held['test'][0]}.png").unlink()
    with pytest.raises(UsageError, match="1 of the cases that this run holds out"):
        auto().keep_split(record)


@pytest.mark.parametrize("shape", [(10, 37), (50, 41)])
def test_each_pixel_of_a_scene_is_scored_once(shape):
    places = np.arange(np.prod(shape), dtype="float32").reshape(1, *shape)
    write_geotiff("data/trainA/x.tif", places), write_geotiff("data/trainB/x.tif", places + noise(places.shape))
    dataset = Dataset(loader("dataset.data_loader.type=paired").config.dataset)
    pairs = dataset.whole_pairs(dataset.cases("train")["ab"])
    scored = np.concatenate([pairs.read(number).given.ravel() for number in range(len(pairs))])
    np.testing.assert_array_equal(np.sort(scored), places.ravel())


def test_a_stored_run_skips_each_format_that_its_release_did_not_read():
    assert set(FORMATS) - set(BEFORE_THE_KEY_EXISTED["dataset"]["skip_formats"]) == {"photo", "tiff"}
    of_8218dd7 = {"exp": {"name": "x"}, "dataset": {"skip_formats": ["video"], "match": None}}
    assert migrated(of_8218dd7, "x")["dataset"]["skip_formats"] == ["video", "numpy"]
    earlier = set("photo tiff animation avif dicom heic nifti scene slide video".split())
    assert set(FORMATS) == earlier | set(FORMAT_CAME_WITH)
