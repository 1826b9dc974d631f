"""The baselines, the intervals and the scores against collapse, each held against figures from elsewhere."""

import importlib.util
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats
from scipy.spatial.distance import cdist, pdist
from skimage.exposure import match_histograms
from support.files import at, noise
from support.launch import command, shared
from support.planted import planted, scene, stripes, write_photos

import cyclegan_runner as cr
from cyclegan_runner._internal.results.evaluation.baselines import Baselines, TrainingCase
from cyclegan_runner._internal.results.evaluation.collapse import Sketch, body_moved, follows, moved
from cyclegan_runner._internal.results.evaluation.distances import energy_shares, with_interval
from cyclegan_runner._internal.results.evaluation.intervals import mean_of
from cyclegan_runner._internal.results.evaluation.paired import Compared, Truth
from cyclegan_runner._internal.services.pictures.intensity import Intensity

FLOATS, ALL = Intensity(1, "float32", (0, 1)), np.ones((1, 64, 64), bool)
NO_FEATURES = {"evaluation.features": None}


def fitted(to_b, paired=True, intensity=FLOATS):
    inputs = [scene(seed, 64, intensity.channels)[None].astype(np.float32) for seed in range(6)]
    if paired:
        examples = [TrainingCase({"a": each, "b": to_b(each)}, ALL) for each in inputs]
    else:
        examples = [TrainingCase(values, ALL) for each in inputs for values in ({"a": each}, {"b": to_b(each)})]
    return Baselines(examples).of("a2b", intensity, intensity), np.concatenate(inputs)


def league():
    spec = importlib.util.spec_from_file_location("score", shared("league/score.py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_histogram_matching_is_scikit_image_s_and_needs_no_pairs():
    guesses, inputs = fitted(np.square, paired=False)
    found = guesses["histogram"](inputs, ALL.repeat(6, 0))
    assert np.abs(found - match_histograms(inputs, np.square(inputs))).mean() < 0.005
    assert list(guesses) == ["input", "histogram", "reinhard", "constant", "mean_picture"]
    assert guesses["constant"](inputs[:1], ALL).mean() == pytest.approx(np.median(inputs**2), abs=0.02)
    np.testing.assert_allclose(guesses["mean_picture"](inputs[:1], ALL)[0], np.mean(inputs**2, axis=0), atol=1e-5)


def test_the_linear_fit_finds_a_blur_and_a_change_of_colours():
    def to_b(image):
        return 0.1 + ndimage.uniform_filter(image, (1, 3, 5, 1), mode="nearest")[..., ::-1] / 2

    guesses, _ = fitted(to_b, intensity=Intensity(3, "float32", (0, 1)))
    unseen = scene(99, 64)[None].astype(np.float32)
    np.testing.assert_allclose(guesses["linear"](unseen, ALL), to_b(unseen), atol=2e-3)


@pytest.mark.parametrize("channels", [1, 3])
def test_reinhard_s_method_undoes_each_picture_s_own_gain(channels):
    image, intensity = scene(0, 64, channels)[None].astype(np.float32), Intensity(channels, "float32", (0, 1))
    reinhard = Baselines([TrainingCase({"a": image}, ALL), TrainingCase({"b": image}, ALL)]).of(
        "a2b", intensity, intensity
    )
    for gain in (0.5, 0.8):
        assert np.abs(reinhard["reinhard"](gain * image, ALL) - image).mean() < 0.01


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 999)), min_size=2, max_size=30))
def test_the_interval_and_the_test_are_scipy_s(pairs):
    first, second = np.transpose(pairs) / 7 + np.arange(len(pairs)) ** 2 * np.array([[0.01234], [0]])
    found, expected = mean_of(first - second), stats.ttest_rel(first, second)
    assert (found.value - found.reach, found.value + found.reach) == pytest.approx(expected.confidence_interval())
    assert found.p == pytest.approx(expected.pvalue)


def test_a_patient_s_slices_count_as_one_case():
    patients = np.array([1.0, 4, 2, 7])
    slices = np.repeat(patients, 50) + np.tile([-0.1, 0.1], 100)
    assert mean_of(slices, np.repeat(list("abcd"), 50).tolist()).p == pytest.approx(
        stats.ttest_1samp(patients, 0).pvalue
    )
    assert mean_of([3.0]).reach == np.inf


def test_the_texture_distance_is_the_energy_distance():
    x, y = noise((20, 6), float, 0, 40), noise((30, 6), float, 10, 60, seed=1)
    u, v = (each / y.std(axis=0) / 6**0.5 for each in (x, y))
    expected = 2 * cdist(u, v).mean() - pdist(u).mean() - pdist(v).mean()
    assert with_interval(energy_shares(x, y))[0] == pytest.approx(expected, rel=1e-4)


def test_bias_tissues_bone_and_bands():
    truth = np.repeat(np.int16([-900, 0, 40, 700]), 16).reshape(1, 8, 8, 1)
    result = truth + np.repeat(np.int16([50, -10, 300, 0, -600]), [16, 16, 16, 8, 8]).reshape(truth.shape)
    region = np.ones((1, 8, 8), bool)
    scores = Compared(result, Truth(truth, region, (-1024, 3071), is_ct=True)).scores()
    expected = {"bias": 10, "mae_air": 50, "mae_soft": 155, "mae_bone": 300, "bone_dice": 2 * 8 / (24 + 16)}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    no_bone = Compared(result, Truth(truth, region & (truth[..., 0] < 100), (-1024, 3071), is_ct=True)).scores()
    assert not {"mae_bone", "bone_dice"} & no_bone.keys()

    both = [np.concatenate(each, axis=3) for each in ((result, truth + 2), (truth, truth))]
    pair = Compared(both[0], Truth(both[1], region, (-1024, 3071)))
    assert pair.band(0).scores() == pytest.approx({name: scores[name] for name in pair.scores()})
    assert (pair.band(1).scores()["mae"], pair.band(1).scores()["correlation"]) == pytest.approx((2, 1))


@pytest.mark.parametrize(("down", "right"), [(0, 0), (0, 2), (3, 4)])
def test_outlines_have_moved_as_far_as_the_picture_in_any_contrast(down, right):
    pictures = [2 * scene(seed, 128) - 1 for seed in range(4)]
    sketches = [Sketch(each, -np.roll(each, (down, right), (0, 1)) / 2) for each in pictures]
    assert moved(sketches) == pytest.approx(100 * np.hypot(down, right) / 128, rel=0.2, abs=0.05)


def test_results_of_other_inputs_do_not_follow_and_a_lost_arm_counts():
    pictures = [2 * scene(seed, 64) - 1 for seed in range(60)]
    assert follows([Sketch(each, -each) for each in pictures[:30]]) == 1
    assert follows(list(map(Sketch, pictures[:30], pictures[30:]))) == pytest.approx(0.5, abs=0.15)
    body = np.full((40, 40, 1), -1.0)
    body[10:30, 10:30] = body[15:25, 32:36] = 0
    armless = np.where(np.arange(40)[:, None] > 30, -1, body)
    assert body_moved([Sketch(body, armless, is_scan=True)]) == pytest.approx(100 * 40 / 440)


def test_the_league_s_scorer_agrees_on_what_translate_writes():
    score = league()
    write_photos("data", lambda image, _: image**2, (("train", 20), ("test", 12)), paired=["test"], side=48)
    planted(lambda image: 0.7 * image + 0.2 * stripes(image), "dataset.path=data", "dataset.image_size=32")
    assert command("translate", "model.keras", "data/testA", "--out", "out") == 0
    ours, theirs = cr.evaluate("model.keras", NO_FEATURES, data="data")["a2b"], score.truth("data", "out")
    found = [ours["mae"], ours["input_mae"], *(ours["baselines"][name]["mae"] for name in ("histogram", "constant"))]
    assert found == pytest.approx(
        [theirs[name] for name in ("result", "input", "matched", "constant")], rel=0.02, abs=0.2
    )
    stamps = score.stamp("out", "data/testA", "data/testB")
    assert [ours["stamp"], ours["input_stamp"], ours["real_stamp"]] == pytest.approx(stamps, abs=0.01) and stamps[
        0
    ] > 0.2


def test_without_training_data_the_baselines_say_so_and_have_no_mean_picture(capsys):
    write_photos("data", lambda image, _: 1 - image)
    planted(lambda image: -image, "dataset.path=data", "dataset.data_loader.type=paired")
    for domain in "AB":
        shutil.rmtree(f"data/train{domain}")
    scores = cr.evaluate("model.keras", NO_FEATURES, data="data")["a2b"]
    assert "mean_picture" not in scores["baselines"] and scores["simple_mae"] < 1
    assert "fitted to the scored images themselves" in capsys.readouterr().out


def test_two_folders_have_only_a_constant(capsys):
    for name, level in (("a", 10), ("b", 20), ("c", 60)):
        for folder, offset in (("truth", 0), ("results", 3)):
            Image.new("L", (12, 12), level + offset).save(at(f"{folder}/{name}.png"))
    assert command("evaluate", "--folders", "results", "truth", "--cases", "cases.md") == 0
    heading, row = (line.split() for line in capsys.readouterr().out.split("\n\n")[-1].splitlines()[:2])
    assert heading == ["model", "constant", "good", "is"] and row[-2] == f"{(10 + 0 + 40) / 3:.2f}"
