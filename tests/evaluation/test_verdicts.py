"""Planted faults get the verdict that they deserve, and a verdict reaches every place that users look at."""

import json
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import stats
from support.files import at, write_nifti
from support.launch import PLUGINS, TINY, command, train
from support.planted import planted, scene, stripes, write_photos
from support.reports import browser_page
from support.scans import SPACING, ct_of, tissues

import cyclegan_runner as cr
from cyclegan_runner._internal.results.evaluation import judging
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import read_card

NO_FEATURES = {"evaluation.features": None}
RIGGED = PLUGINS.with_name("rigged.py")
DATA = "dataset.path=data", "dataset.image_size=32"


def folded(image, _=None):
    """No curve that only rises, and no linear filter, gives this."""
    return np.abs(2 * image - 1)


def striped(image, seed):
    return image + 0.2 * np.sin(np.arange(image.shape[1]) + seed * 2.4)[:, None]


def judged(function, *keys, **options):
    return cr.evaluate(planted(function, *DATA, *keys, **options), NO_FEATURES, data="data")["a2b"]


@pytest.mark.parametrize("paired", [["train", "test"], ["test"]])
def test_against_a_truth_only_the_right_model_is_better(paired):
    write_photos("data", folded, paired=paired)
    keys = ["dataset.data_loader.type=paired"] * ("train" in paired)
    right = judged(lambda image: 2 * abs(image) - 1, *keys)
    assert (right["verdict"], right["unit"]) == ("better", "grey levels") and right["mae"] < 2
    assert right["baseline_mae"] == min(right[f"{family}_mae"] for family in ("input", "simple", "constant"))
    interval = stats.ttest_rel(
        *np.transpose([(row["mae"], row["baseline_mae"]) for row in right["cases"]])
    ).confidence_interval()
    assert right["difference_interval"] == pytest.approx(list(interval))
    assert (
        f"on 6 test cases (95 % interval of the difference: {interval.low:+.1f} to {interval.high:+.1f})"
        in right["sentence"]
    )
    identity = judged(lambda image: image, *keys)
    assert identity["verdict"] == "worse" and "scores as its input" in identity["advice"]
    assert identity["mae"] == pytest.approx(identity["input_mae"], abs=0.01)
    assert judged(lambda image: image * 0 + 0.5, *keys)["verdict"] == "worse"


@pytest.mark.parametrize(("kid", "advice"), [(60, "its KID is 60 against 200"), (150, "Try more training data")])
def test_a_model_that_is_further_off_than_a_blur_is_told_if_it_looks_more_real(kid, advice):
    baselines = {"mean_picture": {"mae": 40, "kid_dinov2": 200}}
    cases = [{"mae": 45 + number, "group": number, "baselines": baselines} for number in range(5)]
    scores = {"mae": 47, "kid_dinov2": kid, "baselines": baselines, "cases": cases}
    verdict = judging.judged(scores, judging.Subject("a2b", "test", Intensity(), Intensity(), has_seen_pairs=True))
    assert verdict["verdict"] == "worse" and advice in verdict["advice"]


def test_the_identity_is_never_better_even_if_nothing_else_is():
    write_photos(
        "data", lambda image, seed: image + np.random.default_rng(seed).normal(0, 0.002, image.shape), paired=["test"]
    )
    assert judged(lambda image: image)["verdict"] == "unclear"


def test_without_a_truth_a_stamp_is_worse_although_its_texture_is_right():
    write_photos("data", striped, (("train", 8), ("test", 24)), paired=[])
    stamp = judged(lambda image: image + 0.4 * stripes(image))
    assert stamp["texture"] < stamp["simple_texture"] / 2 and "mae" not in stamp
    assert stamp["verdict"] == "worse" and "stamps the same detail" in stamp["sentence"]
    assert stamp["stamp"] > 0.4 and stamp["real_stamp"] < 0.05
    constant = judged(lambda image: image * 0)
    assert constant["verdict"] == "worse" and "do not follow their inputs" in constant["sentence"]
    assert judged(lambda image: image)["verdict"] != "better"


def test_without_a_truth_a_model_of_the_right_look_is_better():
    write_photos("data", folded, (("train", 8), ("test", 24)), paired=[])
    right = judged(lambda image: 2 * abs(image) - 1)
    assert right["verdict"] == "better" and "in looks" in right["sentence"] and right["moved"] < 1


def test_a_gain_that_is_lost_for_each_file_is_worse_despite_its_correlation():
    for number, gain in enumerate([20, 300, 900, 2000, 3500, 5000] * 2):
        clean, split = gain * scene(number, channels=1)[..., 0], "train" if number < 6 else "test"
        for domain, values in (("A", np.random.default_rng(number).poisson(clean)), ("B", clean)):
            tifffile.imwrite(at(f"data/{split}{domain}/{number}.tif"), values.astype(np.uint16))
    keys = "dataset.data_loader.type=paired", "dataset.channels=1", "dataset.value_range=auto"
    scores = judged(lambda image: image, *keys, channels=1)
    assert scores["correlation"] > 0.9 and (scores["verdict"], scores["judged_by"]) == ("worse", "mae")
    assert "loses its brightness" in scores["advice"]


def test_without_a_truth_a_ct_whose_body_has_shrunk_is_worse():
    for seed, folder in enumerate(["trainA", "trainB", "testA", "testB"] * 2):
        write_nifti(f"data/{folder}/p{seed}.nii.gz", ct_of(tissues((32, 32, 4), seed)), SPACING)
    shrunk = judged(lambda image: -keras.layers.MaxPool2D(5, 1, "same")(-image), channels=1)
    assert shrunk["body_moved"] > 20 and shrunk["verdict"] == "worse" and "% of the body" in shrunk["sentence"]
    assert judged(lambda image: image, channels=1)["body_moved"] < 1


def test_like_names_are_a_truth_only_if_the_pictures_agree_or_the_user_says_so(capsys):
    write_photos("data", lambda _, seed: scene(seed + 500), paired=["test"])
    planted(lambda image: image, *DATA)
    assert "mae" not in cr.evaluate("model.keras", NO_FEATURES, data="data")["a2b"]
    assert "evaluation.truth=true" in capsys.readouterr().out
    assert "mae" in cr.evaluate("model.keras", NO_FEATURES | {"evaluation.truth": True}, data="data")["a2b"]
    write_photos("data", folded, paired=["test"])
    assert "mae" not in cr.evaluate("model.keras", NO_FEATURES | {"evaluation.truth": False}, data="data")["a2b"]


def test_a_stamp_is_not_picked_for_its_better_score(no_report, capsys):
    write_photos("data", striped, (("train", 4), ("val", 12)), paired=[])
    plugins = f"model.generator.model={RIGGED}:stamping", f"trainer.callbacks.stamp.use={RIGGED}:StampsLater"
    run = train(*DATA, *plugins, "evaluation.freq=1", "evaluation.features=null")
    first, second = (row["eval/a2b/texture"] for row in run.rows if "eval/a2b/texture" in row)
    assert second < first / 2 and read_card(run.path / "models/best/a2b.keras").epoch == 1
    assert "a2b of epoch 2 is not kept as the best: it stamps" in capsys.readouterr().err
    assert read_card(run.path / "models/final/a2b.keras").verdict.verdict == "worse"
    shutil.rmtree(run.path / "models/best")
    train("trainer.num_epochs=3", checkpoint="latest")  # It looks through the checkpoints for the best.
    assert read_card(run.path / "models/best/a2b.keras").epoch == 1


def test_validation_pairs_pick_an_unpaired_run_s_best_and_its_verdict_is_everywhere(bot, capsys):
    write_photos("data", lambda image, _: image**2, (("train", 6), ("val", 3), ("test", 5)), paired=["val", "test"])
    run = cr.train(
        TINY, {"dataset.path": "data", "evaluation.freq": 1, "evaluation.features": None, "exp.label": "<i>mine"}
    )
    errors = [row["eval/a2b/mae"] for row in run.metrics() if "eval/a2b/mae" in row]
    card = read_card(run.path / "models/best/a2b.keras")
    assert (card.metric, card.score) == ("mae", min(errors)) and (card.verdict.verdict, card.verdict.split) == (
        "worse",
        "test",
    )
    sentence = card.verdict.sentence
    assert (
        re.match("A to B is worse than .*: its mean error is .* grey levels", sentence) and "5 test cases" in sentence
    )
    for text in ((run.path / "train.log").read_text(), bot.messages[-1]["text"]):
        assert sentence in text.splitlines()[-2] and "B to A is worse" in text.splitlines()[-1]
    with browser_page(375, offline=True) as page:
        page.goto((run.path / "report.html").as_uri())
        first = page.locator(".verdict").first
        assert sentence in first.inner_text() and "the mean picture" in first.inner_text()
        assert first.bounding_box()["y"] < page.locator("#state").bounding_box()["y"] < 700
        assert (
            page.locator("h1").inner_text() == "<i>mine"
            and page.evaluate("document.documentElement.scrollWidth") <= 375
        )

    assert cr.evaluate(run)["a2b"]["sentence"] == sentence
    assert read_card(cr.export(run, "handed-on.keras")).verdict.sentence == sentence
    capsys.readouterr()
    assert command("translate", "handed-on.keras", "data/testA", "--out", "out") == 0
    assert f"warning: {sentence}" in capsys.readouterr().err


@pytest.mark.slow
def test_evaluate_stores_a_run_s_test_scores_until_the_model_changes(no_report, capsys):
    write_photos("data", lambda image, _: image**2, paired=["test"])
    runs = [train(*DATA, "evaluation.features=null", f"exp.name=seed={seed}", f"exp.seed={seed}") for seed in (0, 1)]
    stored = runs[0].path / "test_scores.json"
    assert command("translate", runs[0].path, "data/testA", "--out", "before") == 0
    assert command("evaluate", runs[0].path, "evaluation.max_images=3") == 0 and not stored.exists()
    assert "warning" not in capsys.readouterr().err
    assert command("evaluate", "experiments/seed=0", "experiments/seed=1", "--json") == 0
    both = json.loads(capsys.readouterr().out)
    assert both["experiments/seed=0"]["a2b"] == json.loads(stored.read_text())["a2b"]["scores"]
    assert both["experiments/seed=1"]["a2b"]["mae"] != both["experiments/seed=0"]["a2b"]["mae"]
    cr.load(runs[0].path)
    assert "A to B is worse" in capsys.readouterr().err
    cr.load(runs[0].path / "checkpoints/epoch-0001")
    train("exp.name=seed=0", "trainer.num_epochs=3", checkpoint="latest")
    assert not stored.exists() and "worse" not in capsys.readouterr().err
    Path("experiments/seed=1/models").rename("gone"), shutil.rmtree("experiments/seed=1/checkpoints")
    assert command("evaluate", "experiments") == 1 and "seed=1 has no model" in capsys.readouterr().err


def test_a_short_auto_run_gets_a_verdict_without_dinov2_and_trains_on_all_its_files(monkeypatch, no_report):
    monkeypatch.setattr(
        "cyclegan_runner._internal.services.downloads.hub.HubModel.find", lambda *_, **__: pytest.fail()
    )
    for folder in ("trainA", "trainB", "testA", "testB"):
        for seed in range(8):
            grey = np.uint8(255 * scene(seed + 10 * len(folder) + 100 * ord(folder[-1]))[..., 0])
            Image.fromarray(grey).save(at(f"data/{folder}/{folder}{seed * ord(folder[-1])}.png"))
    run = cr.train(data="data", minutes=0.1, cpu=True)
    assert json.loads((run.path / "survey.json").read_text())["held_out"] == {"test": [], "val": []}
    assert "on 8 test images" in (run.path / "train.log").read_text().splitlines()[-1]
    assert read_card(run.path / "models/final/a2b.keras").verdict.judged_by == "texture"
