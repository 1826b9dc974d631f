"""Nothing that is held out is trained on, and no held-out file is replaced."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.files import at, loader, negating_model, noise, write_dicom
from support.launch import TINY, command

from cyclegan_runner._internal.results.evaluation.held_out import images_to_show
from cyclegan_runner.utils.errors import UsageError

SCORED, PAIRED, GREY = "evaluation.freq=1", "dataset.data_loader.type=paired", "dataset.channels=1"


def save(path, shade):
    """BMP files all have one size, so only their bytes tell them apart."""
    pixels = np.full((16, 16), shade, np.uint8)
    pixels[0, 0] += 1
    Image.fromarray(pixels).save(at(path), "BMP")


def fill(folder, shades):
    for shade in shades:
        save(f"data/{folder}/{shade}.bmp", shade)


def scan(folder, shade, series, patient):
    for z in range(2):
        pixels = np.full((16, 16), shade, np.uint8)
        write_dicom(f"data/{folder}/{z}.dcm", pixels, series=f"1.{series}", z=z, bits=8, PatientID=patient)


def shades(images):
    return {round((float(np.median(image)) + 1) * 127.5) for image in images}


def trained(made, domain="a"):
    return shades(made.sample(index)[domain] for index in range(made.epoch_size))


def held(made, split, domain="a"):
    return shades(made.held_out(split).get(domain, []))


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from(["train", "val", "test"]), st.sampled_from("AB"), st.integers(0, 9)), max_size=25
    )
)
def test_no_picture_is_in_two_splits_whatever_its_name_or_domain(files):
    shutil.rmtree("data", ignore_errors=True)
    for number, split in enumerate(("train", "val", "test")):
        fill(f"{split}A", [100 + number]), fill(f"{split}B", [110 + number])
    for number, (split, domain, shade) in enumerate(files):
        save(f"data/{split}{domain}/copy-{number}.bmp", shade)
    given_as = {split: {shade for where, _, shade in files if where == split} for split in ("train", "val", "test")}
    made = loader()
    assert held(made, "test") | held(made, "test", "b") == given_as["test"] | {102, 112}
    assert held(made, "val") | held(made, "val", "b") == given_as["val"] - given_as["test"] | {101, 111}
    assert trained(made) | trained(made, "b") == given_as["train"] - given_as["val"] - given_as["test"] | {100, 110}


def test_a_test_folder_inside_or_equal_to_the_training_folder(capsys):
    fill("trainA", [1, 2]), fill("trainA/held", [3]), fill("trainB", [7, 8])
    os.symlink("../trainB/8.bmp", at("data/testB/link.bmp"))
    made = loader("dataset.test_a=data/trainA/held")
    assert (trained(made), trained(made, "b")) == ({1, 2}, {7}) and "left out of training" in capsys.readouterr().err
    with pytest.raises(UsageError, match="every file in data/trainA is also held out"):
        loader("dataset.test_a=data/trainA")
    assert trained(loader("dataset.test_a=data/trainA", "dataset.splits_may_overlap=true")) == {1, 2, 3}


def test_check_gives_and_counts_each_warning_once(capsys):
    fill("trainA", [1, 2, 3]), fill("trainB", [7, 8]), fill("testA", [3]), fill("testB", [9])
    Path("data/trainA/raw.cr2").write_bytes(bytes(9))  # The survey meets this first, and keeps quiet.
    command("check", "--config", TINY, "dataset.path=data")
    printed = capsys.readouterr()
    warnings = [line for line in printed.err.splitlines() if line.startswith("warning")]
    assert len(set(warnings)) == len(warnings) and sum("also held out" in line for line in warnings) == 1
    assert any("raw.cr2" in line for line in warnings) and f"the {len(warnings)} warning(s)" in printed.out


def test_a_lone_test_folder_is_held_out_and_a_lone_validation_folder_is_used():
    fill("trainA", range(20)), fill("trainB", range(100, 120)), fill("testA", [0]), fill("valA", [50, 51])
    made = loader(SCORED)
    assert trained(made) == set(range(1, 20)) and held(made, "val") == {50, 51}
    assert len(held(made, "val", "b")) == 4 and trained(made, "b") | held(made, "val", "b") == set(range(100, 120))


def test_pairs_that_share_only_a_blank_half_stay():
    fill("trainA", [1, 2, 3]), fill("testA", [8, 9])
    for name in ("trainB/1", "trainB/2", "testB/8"):
        Image.new("L", (16, 16)).save(at(f"data/{name}.bmp"))
    save("data/trainB/3.bmp", 77), save("data/testB/9.bmp", 77)
    assert trained(loader(PAIRED)) == {1, 2}


@pytest.mark.parametrize(
    ("series", "patient", "others", "expected"),
    [(1, "P9", "P2", {20}), (9, "P1", "P2", {20}), (9, "P9", "P2", {10, 20}), (9, "P1", "P1", {10, 20})],
    ids=["a series", "a patient", "nothing shared", "a placeholder"],
)
def test_dicom_goes_by_series_and_patient_in_either_domain(series, patient, others, expected):
    scan("trainA/one", 10, 1, "P1"), scan("trainA/two", 20, 2, others), scan("trainB/one", 30, 3, others)
    scan("testB/one", 40, series, patient)
    assert trained(loader(GREY)) == expected


@pytest.mark.parametrize("fraction", ["auto", 0.3])
def test_validation_takes_whole_patients(fraction):
    for patient in range(12):
        for number, domain in enumerate("AAB"):
            scan(
                f"train{domain}/{patient * 7 + number}",
                10 * patient + number,
                100 + 3 * patient + number,
                f"P{patient}",
            )
    made = loader(GREY, f"dataset.val_fraction={fraction}")
    in_val, in_training = (
        {shade // 10 for domain in "ab" for shade in found(domain)}
        for found in (lambda domain: held(made, "val", domain), lambda domain: trained(made, domain))
    )
    assert in_val and in_val.isdisjoint(in_training) and len(in_val | in_training) == 12


@pytest.mark.parametrize(("files", "expected"), [(15, 0), (16, 4), (100, 10)])
def test_scoring_holds_out_a_tenth_if_there_are_enough(files, expected):
    fill("trainA", range(files)), fill("trainB", range(100, 200))
    made = loader(SCORED)
    assert len(held(made, "val")) == expected and len(trained(made)) == files - expected
    assert made.epoch_size == (90 if expected else 100) and not loader().held_out("val")


def test_a_stored_split_stands_when_files_are_added():
    fill("trainA", range(20)), fill("trainB", range(100, 120))
    first = loader(SCORED)
    fill("trainA", range(20, 90))
    later = loader(SCORED)
    assert held(later, "val") != held(first, "val")
    later.keep_split(first.split_record())
    assert held(later, "val") == held(first, "val") and trained(later) == set(range(90)) - held(first, "val")


def test_bad_test_files_are_never_replaced(capsys):
    fill("trainA", [1]), fill("trainB", [2]), fill("testB", range(50, 60))
    for number in range(10):
        Image.fromarray(noise((16, 16, 3), seed=number)).save(at(f"data/testA/{number}.png"))
    for number in range(1, 10):
        os.truncate(f"data/testA/{number}.png", 200)
    assert len(images_to_show(loader(), 10)["a"]) == 1
    negating_model(direction="a2b")
    capsys.readouterr()
    assert command("evaluate", "model.keras", "--config", TINY, "dataset.path=data", "evaluation.max_images=2") == 2
    errors = capsys.readouterr().err
    assert [f"testA/{number}.png" in errors for number in range(10)] == [False] + [True] * 9
