"""Scores, the best model, and the report."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from support.files import at
from support.launch import FIXTURE_RUN, ROOT, TINY, Run, assert_identical, build, command, main, train
from support.seeded import blocks, seeded

import cyclegan_runner as cr
from cyclegan_runner._internal.results.evaluation.dinov2 import Features
from cyclegan_runner._internal.results.evaluation.distances import (
    frechet_distance,
    kid_shares,
    structure_distance,
    with_interval,
)
from cyclegan_runner._internal.results.evaluation.per_image import Translated, content
from cyclegan_runner._internal.results.evaluation.set_scores import SetScores
from cyclegan_runner._internal.services.runs.model_card import read_card
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import EvaluationConfig

SCORED = ["evaluation.freq=1", "evaluation.max_images=3", "trainer.num_epochs=3", "model.generator.lr=0.01"]
SCORED += ["model.generator.model=light"]  # Without a skip, so tiny a network stamps its border on every picture.


@pytest.fixture(scope="module")
def scored(weights, tmp_path_factory):
    return train(*SCORED, f"exp.experiment_dir={tmp_path_factory.mktemp('scored')}")


def best_epoch(run, direction, score="kid_dinov2"):
    return min((row[key], row["epoch"]) for row in run.rows if (key := f"eval/{direction}/{score}") in row)[1]


def test_dinov2_matches_the_reference_implementation(weights):
    expected = np.load(ROOT / "tests/reference/dinov2_features.npy")
    np.testing.assert_allclose(Features(weights)([seeded((224, 224, 3), 13)])[0].summary, expected, atol=1e-3)


def test_structure_matches_the_reference_implementation(weights):
    first, second = Features(weights)([blocks(224, 224, seed) / np.float32(127.5) - 1 for seed in (0, 1)])
    expected = np.load(ROOT / "tests/reference/structure.npy")
    assert structure_distance(first.layout, second.layout) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("counts", "shift"), [((100, 100), 0.5), ((40, 200), 1), ((60, 60), 0)])
def test_kid_s_interval_covers_the_truth_95_times_in_100(counts, shift):
    random = np.random.default_rng(0)

    def sets(first, second):
        return random.normal(0, 1, (first, 16)), random.normal(shift, 1, (second, 16))

    values, reaches = np.transpose([with_interval(kid_shares(*sets(*counts))) for _ in range(400)])
    covered = np.mean(np.abs(values - values.mean()) <= reaches)  # The estimate is unbiased.
    assert covered >= 0.91 and reaches.mean() < 3.2 * values.std()


def test_distances_match_their_definitions(monkeypatch):
    monkeypatch.setattr("cyclegan_runner._internal.results.evaluation.distances._BLOCK", 7)
    x, y = seeded((30, 5), 0).astype(float), seeded((20, 5), 1) * 2.0 + 0.3

    def mean_kernel(pairs):
        return np.mean([(u @ v / 5 + 1) ** 3 for u, v in pairs])

    within = mean_kernel(itertools.permutations(x, 2)) + mean_kernel(itertools.permutations(y, 2))
    assert with_interval(kid_shares(x, y))[0] == pytest.approx(
        within - 2 * mean_kernel(itertools.product(x, y)), rel=1e-5
    )
    first, second = np.cov(x.T), np.cov(y.T)
    spread = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    assert frechet_distance(x, y) == pytest.approx(np.sum((x.mean(0) - y.mean(0)) ** 2) + spread, rel=1e-5)


def test_scoring_never_changes_the_training(scored):
    unscored = train(*SCORED, "evaluation.freq=0", "dataset.val_fraction=auto")
    assert_identical(unscored.arrays("epoch-0003"), scored.arrays("epoch-0003"))


def test_training_picks_on_validation_images_and_evaluate_scores_the_test_images(scored, capsys):
    assert "The best model is picked on 3 validation images" in (scored.path / "train.log").read_text()
    on_test = cr.evaluate(scored.path / "models/best/a2b.keras")["a2b"]
    assert on_test["baseline_kid_dinov2"] != pytest.approx(scored.rows[-1]["eval/a2b/baseline_kid_dinov2"], rel=0.01)
    for domain in "AB":
        Path(at(f"no-tests/train{domain}")).symlink_to(ROOT / f"datasets/demo/train{domain}")
    capsys.readouterr()
    assert command("evaluate", scored.path, "--json", "dataset.path=no-tests") == 0
    printed = capsys.readouterr()
    assert "3 images are too few for a Fréchet distance" in printed.err
    for direction, scores in json.loads(printed.out).items():
        epoch = scores.pop("epoch")
        assert epoch == best_epoch(scored, direction)
        logged = scored.rows[3 * epoch - 1]
        logged = {key.rpartition("/")[2]: value for key, value in logged.items() if key.startswith(f"eval/{direction}")}
        own = {name: value for name, value in logged.items() if not name.startswith(("simple_", "constant_"))}
        assert {name: scores[name] for name in own} == pytest.approx(own, rel=1e-3, abs=1e-6)
        assert {"kid_dinov2", "baseline_kid_dinov2", "content", "structure", "cycle_l1", "stamp"} <= own.keys()
        assert scores["input_kid_dinov2"] == scores["baseline_kid_dinov2"] < scores["constant_kid_dinov2"]
        assert (scores["judged_by"], scores["split"]) == ("kid_dinov2", "val") and "simple_kid_dinov2" in logged
        assert not any("fd_dinov2" in name for name in (*scores, *logged))


def test_a_resume_cannot_hold_out_what_it_has_trained_on(scored):
    with pytest.raises(UsageError, match="A run keeps its split"):
        build("exp.name=fork", "dataset.val_fraction=0.5", checkpoint=scored.path / "checkpoints/epoch-0001")


def test_every_channel_counts(weights):
    scores, images = SetScores(EvaluationConfig(), False, 2), [seeded((16, 16, 4), seed) for seed in range(2)]
    changed = [np.dstack([image[..., :3], np.zeros((16, 16))]).astype(np.float32) for image in images]
    same, other = scores.features_of(images), scores.features_of(changed)
    kept = [content(Translated(None, None, None, None, same[0], each[0])) for each in (same, other)]
    assert kept[0] == pytest.approx(1) and kept[1] < 0.9
    same, other = ([each.vectors for each in found] for found in (same, other))
    assert scores.compare(other, same)["kid_dinov2"] > scores.compare(same, same)["kid_dinov2"] + 1


@pytest.mark.slow
def test_the_best_model_follows_a_resume_from_an_earlier_epoch(scored):
    run = Run(shutil.copytree(scored.path, "experiments/tiny"))
    train("trainer.max_steps=7", "evaluation.metric=cycle_l1", checkpoint=2)
    for direction in ("a2b", "b2a"):
        card = read_card(run.path / f"models/best/{direction}.keras")
        assert (card.epoch, card.metric) == (best_epoch(run, direction, "cycle_l1"), "cycle_l1")


@pytest.mark.slow
def test_ranks_share_the_scoring(weights):
    alone = train(*SCORED, "trainer.num_epochs=1", "trainer.batch_size=2", "exp.name=alone").rows[-1]
    main("--config", TINY, *SCORED, "trainer.num_epochs=1", ranks=2)
    shared = Run("experiments/tiny").rows[-1]
    assert shared["eval/a2b/baseline_kid_dinov2"] == pytest.approx(alone["eval/a2b/baseline_kid_dinov2"], rel=1e-4)
    assert shared["eval/b2a/kid_dinov2"] == pytest.approx(alone["eval/b2a/kid_dinov2"], rel=0.02)


def test_problems_are_found_at_launch(weights):
    with pytest.raises(UsageError, match="download dinov2"):
        build("evaluation.freq=1", "evaluation.features=/no/such/folder")
    assert command("download", "dinov2") == 0
    with pytest.raises(UsageError, match="Did you mean kid_dinov2"):
        build("evaluation.freq=1", "evaluation.metric=kid_dino", "evaluation.features=datasets/dinov2-small")
    assert not Path("experiments").exists()


@pytest.mark.slow
def test_the_custom_cyclegan_example_picks_on_validation_images(weights):
    copy = Path(shutil.copytree(ROOT / "examples", "mine"))
    same = [f"dataset.val_{domain}={ROOT}/datasets/demo/testA" for domain in "ab"]
    same += [f"dataset.test_a={ROOT}/datasets/demo/testB"]
    run = train(
        "trainer.steps_per_epoch=2",
        "trainer.num_epochs=1",
        "evaluation.max_images=2",
        *same,
        config=copy / "custom_cyclegan.yml",
    )
    row = run.rows[-1]
    assert row["loss/colour"] > 0 and row["eval/a2b/colour_shift"] > 0
    assert row["eval/a2b/baseline_kid_dinov2"] == pytest.approx(row["eval/b2a/baseline_kid_dinov2"])
    assert row["eval/a2b/baseline_kid_dinov2"] < 0  # The unbiased estimate between a set and itself.
    assert run.arrays("epoch-0001")["callbacks/plateau/history"].tolist() == [row["eval/a2b/kid_dinov2"]]
    assert {path.name for path in run.path.glob("source/*/user/*")} == {"custom_cyclegan.py", "custom_cyclegan.yml"}


def test_the_report_in_a_browser(scored):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    other = shutil.copytree(FIXTURE_RUN, "<img src=x onerror=alert(1)> $a_b$")
    assert command("report", scored.path, other, "--out", "both.html") == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 375, "height": 700}, offline=True)
        problems = []
        for event in ("pageerror", "dialog", "requestfailed"):
            page.on(event, lambda what: problems.append(what))

        page.goto((scored.path / "report.html").as_uri())
        page.locator("input").fill("0")
        assert "Epoch 1" in page.locator(".sheet:visible").inner_text()
        page.get_by_role("button", name="a2b").click()
        assert f"Epoch {best_epoch(scored, 'a2b')} ★ best" in page.locator(".sheet:visible").inner_text()
        with page.expect_download() as download:
            page.locator("a[download='loss-cycle.csv']").click()
        assert f"tiny,1,1,{scored.rows[0]['loss/cycle']}" in Path(download.value.path()).read_text()

        page.goto(Path("both.html").absolute().as_uri())
        assert other in page.locator("h1").inner_text() and page.locator(".sheet:visible").count() == 2
        headings = page.locator(".results th").all_inner_texts()
        assert "lr" in headings and "beta1" not in headings
        strips = page.locator(".strip:visible figcaption").all_inner_texts()
        assert strips == ["input", "tiny", other]
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)") and not problems
