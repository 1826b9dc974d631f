"""Scores of whole paired cases, against scikit-image on the files that `translate` writes."""

import csv
import json
import statistics
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from support.files import at, noise, write_nifti
from support.launch import TINY, command, train
from support.scans import SPACING, ct_of, tissues, write_pairs

import cyclegan_runner as cr
from cyclegan_runner._internal.results.evaluation import paired
from cyclegan_runner._internal.results.evaluation.paired import Compared, Truth

CONFIG = TINY.with_name("tiny-regression.yml")


def expected(result, truth, region, low=-1024, width=4095):
    """For arrays of one channel."""
    result, truth = np.float64(result) - low, np.float64(truth) - low
    inner = (slice(3, -3),) * truth.ndim
    return {
        "mae": np.abs(result - truth)[region].mean(),
        "psnr": peak_signal_noise_ratio(truth[region], result[region], data_range=width),
        "ssim": structural_similarity(truth, result, data_range=width, full=True)[1][inner][region[inner]].mean(),
        "correlation": np.corrcoef(result[region], truth[region])[0, 1],
    }


def some_of(scores, names):
    return {name: float(scores[name]) for name in names}


@settings(max_examples=15)
@given(shape=st.tuples(st.sampled_from([1, 8, 19]), st.integers(9, 14), st.integers(9, 14)), seed=st.integers(0, 99))
def test_the_scores_are_scikit_image_s(shape, seed):
    truth = noise(shape, "int16", -1000, 3000, seed)
    result, region = truth // 2 + noise(shape, "int16", 0, 900, seed + 1), noise(shape, seed=seed + 2) > 50
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paired, "_CHUNK_PIXELS", 1)
        found = Compared(result[..., None], Truth(truth[..., None], region, (-1024, 3071), shape[0] > 1)).scores()
    wanted = expected(*map(np.squeeze, (result, truth, region)))
    assert some_of(found, wanted) == pytest.approx(wanted, rel=1e-5)
    assert found["l1"] == pytest.approx(wanted["mae"] / 4095, rel=1e-5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One test case's truth lies on a shorter, shifted grid."""
    root = tmp_path_factory.mktemp("cases")
    write_pairs(root / "data")
    write_nifti(root / "data/testB/p6.nii.gz", ct_of(tissues((20, 24, 9), 6))[2:], SPACING - 2 * np.eye(4, k=3))
    keys = f"dataset.path={root}/data", f"exp.experiment_dir={root}", "dataset.neighbours=1", "evaluation.freq=1"
    run = train(*keys, config=CONFIG)
    assert command("translate", run.path, root / "data/testA", root / "data/valA", "--out", root / "out") == 0
    return run


def by_hand(run, number, split="test", region=None):
    result = nibabel.load(run.path.parent / f"out/p{number}.nii.gz").get_fdata()
    truth = nibabel.load(run.path.parent / f"data/{split}B/p{number}.nii.gz").get_fdata()
    region = tissues((20, 24, 9), number) > 0 if region is None else region
    return expected(result[-len(truth) :], truth, region[-len(truth) :])


def rows_of(file):
    with open(file, encoding="utf-8-sig") as lines:
        return list(csv.DictReader(lines))


def test_evaluate_scores_what_translate_writes(run, capsys):
    assert command("evaluate", run.path, "--cases", "cases.csv") == 0
    rows, wanted = rows_of("cases.csv"), [by_hand(run, 5), by_hand(run, 6)]
    assert [row["case"] for row in rows] == ["p5", "p6"]
    for row, scores in zip(rows, wanted, strict=True):
        assert some_of(row, scores) == pytest.approx(scores, rel=1e-4)
    body = ct_of(classes := tissues((20, 24, 9), 5))[classes > 0]
    assert float(rows[0]["constant_mae"]) == pytest.approx(np.abs(body - 40).mean())  # The training cases' median.
    psnr = [scores["psnr"] for scores in wanted]
    assert f"{statistics.mean(psnr):.2f} ± {statistics.stdev(psnr):.2f}" in capsys.readouterr().out


def test_the_best_model_is_picked_by_the_validation_cases_error(run):
    errors = [row["eval/a2b/mae"] for row in run.rows if "eval/a2b/mae" in row]
    assert len(errors) == 2 and min(errors) == pytest.approx(by_hand(run, 4, "val")["mae"], rel=1e-4)


def test_a_sheet_shows_the_tissue_in_true_proportions_and_only_the_errors_that_count(run):
    sheet = np.asarray(Image.open(run.path / "samples/epoch-0002.png"), int)
    line = sheet.shape[1] // 32 * 3 // 2
    truth, error = (sheet[row * (line + 302) + line :][:300, :300] for row in (2, 3))
    greys = {round(255 * (value + 160) / 400) for value in (-100, 40)}
    assert all(np.mean(np.abs(truth - grey) <= 1) > 0.05 for grey in greys)
    rows, columns = (np.ptp(np.flatnonzero((truth[..., 0] > 20).any(axis=axis))) for axis in (1, 0))
    assert rows / columns == pytest.approx(24 / 20, rel=0.06)
    assert error[10, 40].tolist() == [89] * 3


def test_regions_of_the_test_cases_are_enough_and_a_plugin_sees_the_truth(run, capsys):
    bone = tissues((20, 24, 9), 5) == 3
    write_nifti("bone/p5.nii.gz", np.uint8(bone), SPACING)
    write_nifti("bone/p6.nii.gz", np.zeros(bone.shape, np.uint8), SPACING)
    Path("mine.py").write_text("def peak(image, result, truth):\n    return truth.max()")
    overrides = {"dataset.regions": "bone", "evaluation.metrics.peak.use": "mine.py:peak"}
    scores = cr.evaluate(run.path, overrides, cases="cases.md")["a2b"]
    with np.errstate(all="ignore"):
        assert scores["mae"] == pytest.approx(by_hand(run, 5, region=bone)["mae"]) and "mae_sd" not in scores
    assert scores["peak"] == pytest.approx(2 * (900 + 1024) / 4095 - 1, abs=1e-5)
    assert "empty region, and are left out: p6" in "".join(capsys.readouterr())
    assert Path("cases.md").read_text().splitlines()[2].startswith("| p5 | ")


def test_another_tool_s_results_get_the_same_scores(run, capsys):
    for number in (5, 6):
        Path(at(f"theirs/p{number}_sCT.nii.gz")).symlink_to(run.path.parent / f"out/p{number}.nii.gz")
    folders = "evaluate", "--folders", "theirs", run.path.parent / "data/testB"
    assert command(*folders, "--cases", "unnamed.csv") == 0
    names = "dataset.match.a={case}_sCT.nii.gz", "dataset.match.b={case}.nii.gz"
    assert command(*folders, "--cases", "cases.csv", *names) == 0
    for table in ("cases.csv", "unnamed.csv"):
        assert some_of(rows_of(table)[1], wanted := by_hand(run, 6)) == pytest.approx(wanted, rel=1e-4)


def test_photos_are_scored_whole_and_their_names_stay_text(capsys):
    truth = noise((20, 30, 3))
    for name in ("=cmd()", "a_b&c"):
        Image.fromarray(truth).save(at(f"truth/{name}.png"))
        Image.fromarray(truth // 2).save(at(f"results/{name}.png"))
    folders = "evaluate", "--folders", "results", "truth", "--cases"
    assert command(*folders, "cases.xlsx") == 2 and command(*folders, "cases.tex") == 0
    assert "a\\_b\\&c & " in Path("cases.tex").read_text() and "mean $\\pm$ SD" in Path("cases.tex").read_text()
    capsys.readouterr()
    assert command(*folders, "cases.csv", "--json") == 0 and rows_of("cases.csv")[0]["case"] == "'=cmd()"
    scores = json.loads(capsys.readouterr().out)
    assert scores["ssim"] == pytest.approx(structural_similarity(truth, truth // 2, channel_axis=2))
    assert scores["psnr"] == pytest.approx(peak_signal_noise_ratio(truth, truth // 2))
