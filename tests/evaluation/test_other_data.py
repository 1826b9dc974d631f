"""`evaluate` reads any data set as the model's card says, and never scores what the run has trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.files import at, negating_model, noise, write_nifti
from support.launch import ROOT, TINY, command
from support.scans import SPACING, ct_of, mr_of, tissues

import cyclegan_runner as cr
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config, typed

RUN = "experiments/stored"


def unpack(name):
    shutil.unpack_archive(ROOT / f"tests/fixtures/written-by-8218dd7/{name}.tar.xz")
    return [row["case"] for row in json.loads(Path("scores.json").read_text())["a2b"]["cases"]]


def cases_of(*arguments, **options):
    return [row["case"] for row in cr.evaluate(*arguments, **options)["a2b"]["cases"]]


def write_patients(root, names):
    for seed, name in enumerate(names, 100):
        classes = tissues((20, 24, 9), seed)
        for file, values in (("t1", mr_of(classes)), ("t2", mr_of(classes) // 2), ("ct", ct_of(classes))):
            write_nifti(f"{root}/{name}/{file}.nii.gz", values, SPACING)


def write_negatives(inputs, targets, count=3, offset=10):
    """Pairs of which a negating model misses each pixel by the offset."""
    for number in range(count):
        pixels = noise((24, 40, 3), low=20, high=230, seed=number + len(inputs))
        Image.fromarray(pixels).save(at(f"{inputs}/{number}.png"))
        Image.fromarray(255 - pixels + offset).save(at(f"{targets}/{number}.png"))


def paired_model(*others):
    """With the card that training on pairs gives, and no run."""
    write_negatives("own/trainA", "own/trainB")
    keys = ["dataset.path=own", "dataset.data_loader={type: paired, fit_resize: false}", *others]
    card = json.loads(json.dumps(get_data_loader(process_config(TINY, overrides=keys)).model_card("a2b")))
    negating_model(**{key: value for key, value in card.items() if key not in ("source", "target")})


@pytest.mark.parametrize(
    "folders", [("testA", "testB"), ("Test/input", "Test/target"), ("input", "target"), ("trainA", "trainB")]
)
def test_a_copied_model_scores_all_of_another_set_whole(folders, capsys):
    paired_model()
    write_negatives(*(f"other/{folder}" for folder in folders))
    capsys.readouterr()
    assert command("evaluate", "model.keras", "--data", "other", "--json", "evaluation.features=null") == 0
    scores = json.loads(capsys.readouterr().out)["a2b"]
    assert [row["case"] for row in scores["cases"]] == ["0", "1", "2"] and scores["mae"] == pytest.approx(10, abs=0.01)


def test_single_pictures_are_never_cut_in_two():
    paired_model()
    write_negatives("other/test", "unused")
    with pytest.raises(cr.UsageError):
        cr.evaluate("model.keras", {"evaluation.features": None}, data="other")


def test_all_patients_of_another_hospital_count_even_under_the_same_names():
    unpack("regression")
    write_patients("other", names := [f"p{number}" for number in range(8)])
    assert cases_of(RUN, data="other") == cases_of(RUN, {"dataset.path": "other"}) == names


def test_those_that_the_run_has_trained_on_are_left_out(capsys):
    tested = unpack("regression")
    shutil.copytree("data", "other")
    write_patients("other", ["new"])
    assert cases_of(RUN, data="other") == ["new", *tested]
    assert "6 file(s) are left out" in capsys.readouterr().err


def test_the_run_s_own_data_keeps_its_split_wherever_it_is(monkeypatch):
    tested = unpack("regression")
    assert cases_of(RUN, data=Path("data").absolute()) == cases_of(RUN, config="my.yml") == tested
    write_patients("elsewhere/data", ["x", "y", "z"])
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        assert cases_of(f"../{RUN}") == tested
    Path("data").rename("moved")
    assert cases_of(RUN, data="moved") == tested


@pytest.mark.parametrize("count", [1, 2])
def test_renamed_test_cases_are_not_replaced_by_training_cases(count):
    for name in unpack("regression")[:count]:
        Path("data", name).rename(f"data/renamed-{name}")
    with pytest.raises(cr.UsageError, match=f"{count} of the cases that the run held out"):
        cr.evaluate(RUN)


def test_a_model_of_pairs_side_by_side_takes_the_same_half_of_another_set():
    unpack("pairs")
    shutil.copytree("data/test", "other/test")
    own = cr.evaluate(RUN)["a2b"]["mae"]
    assert cr.evaluate(RUN, data="other")["a2b"]["mae"] == own
    for file in Path("data/test").iterdir():
        target, given = np.hsplit(np.asarray(Image.open(file)), 2)
        Image.fromarray(given).save(at(f"apart/input/{file.name}"))
        Image.fromarray(target).save(at(f"apart/target/{file.name}"))
    assert cr.evaluate(RUN, data="apart")["a2b"]["mae"] == own


def test_no_meaning_rides_on_a_score_s_name():
    keys = ["model.structure=regression", "evaluation.metric=kidney_dice"]
    assert typed(process_config(TINY, overrides=keys)).evaluation.features is None


def test_a_model_of_swapped_folders_asks_which_named_folder_is_its_input():
    paired_model("dataset.data_loader.pair_order=ba")
    write_negatives("other/input", "other/target")
    with pytest.raises(cr.UsageError, match="pair_order=ab"):
        cr.evaluate("model.keras", data="other")
    keys = {"evaluation.features": None, "dataset.data_loader.pair_order": "ab"}
    assert cr.evaluate("model.keras", keys, data="other")["a2b"]["mae"] == pytest.approx(10, abs=0.01)


def test_a_copied_model_needs_its_data_named():
    paired_model()
    with pytest.raises(cr.UsageError, match='Give data="FOLDER"'):
        cr.evaluate("model.keras")
