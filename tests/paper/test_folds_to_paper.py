"""From `--folds` and seeds to a paper's table and figure."""

import csv
import json
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from scipy import stats
from support.files import write_dicom
from support.launch import TINY, command, main
from support.scans import mr_of, tissues, write_pairs

import cyclegan_runner as cr
from cyclegan_runner._internal.results.evaluation.plates import PlateMaker
from cyclegan_runner._internal.services.runs.find_model import find_models

CONFIG, TRAINING = TINY.with_name("tiny-regression.yml"), [f"p{number}" for number in range(1, 7)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three folds of two models, and two seeds of two models on the test folders."""
    root = tmp_path_factory.mktemp("study")
    write_pairs(root / "data", cases=(("train", 6), ("test", 3)))
    common = {"dataset.path": str(root / "data"), "exp.experiment_dir": str(root / "runs"), "trainer.num_epochs": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cyclegan_runner._internal.running.callbacks.outputs.Report._write", lambda *_: None)
        for name, keys in (("long", {"trainer.steps_per_epoch": 40, "exp.label": "Ours & co"}), ("short", {})):
            cr.train(CONFIG, common | keys | {"exp.name": f"cv-{name}"}, folds=3)
            for seed in (0, 1):
                cr.train(CONFIG, common | keys | {"exp.name": f"{name}-seed{seed}", "exp.seed": seed})
    return root


def errors_of(study, run, *names, folder="train"):
    """By hand, of what `translate` writes."""
    errors = []
    for name in names:
        result = cr.load(study / "runs" / run)(study / f"data/{folder}A/{name}.nii.gz")[..., 0].T
        truth = nibabel.load(study / f"data/{folder}B/{name}.nii.gz").get_fdata()
        errors.append(np.abs(result - truth)[tissues((20, 24, 9), int(name[1:])) > 0].mean())
    return errors


def test_each_training_case_is_scored_once_by_the_fold_that_has_not_seen_it(study):
    folds = cr.open_run(study / "runs/cv-long")
    assert folds.state == "finished" and [fold.path.name for fold in folds.folds] == ["fold-1", "fold-2", "fold-3"]
    held = {
        fold.path.name: json.loads((fold.path / "survey.json").read_text())["held_out"]["test"] for fold in folds.folds
    }
    scores = cr.evaluate(folds, cases="cases.csv")["a2b"]
    assert (
        [row["case"] for row in scores["cases"]]
        == sorted(name for names in held.values() for name in names)
        == TRAINING
    )
    assert all(row["case"] in held[row["fold"]] for row in scores["cases"])
    first = scores["cases"][0]
    assert [first["mae"]] == pytest.approx(errors_of(study, f"cv-long/{first['fold']}", "p1"), rel=1e-4)
    assert scores["mae"] == pytest.approx(statistics.mean(row["mae"] for row in scores["cases"]))
    assert "6 held-out cases of 3 folds" in scores["sentence"] and scores["unit"] == "HU"
    assert [row["fold"] for row in csv.DictReader(Path("cases.csv").read_text().splitlines())] == [
        row["fold"] for row in scores["cases"]
    ]


def test_the_ensemble_is_the_folds_mean_in_the_input_s_form_and_is_tested_on_the_test_folders(study):
    folds = study / "runs/cv-long"
    for number, plane in enumerate(mr_of(tissues((20, 24, 9), 7)).T):
        write_dicom(
            f"series/{number}.dcm",
            np.uint16(plane),
            z=2 * number,
            Modality="MR",
            InstanceNumber=number,
            PixelSpacing=[1, 1],
        )
    assert command("translate", folds, "series", "--out", "out") == 0
    slices = sorted(map(pydicom.dcmread, Path("out").rglob("*.dcm")), key=lambda each: each.ImagePositionPatient[2])
    written = [pydicom.pixels.apply_modality_lut(each.pixel_array, each) for each in slices]
    each_fold = [cr.load(folds / f"fold-{number}")(sorted(Path("series").iterdir())) for number in (1, 2, 3)]
    is_inside = np.min(each_fold, axis=0)[..., 0] > -1024  # A single fold's result is clipped there.
    assert slices[0].Modality == "CT" and np.abs(written - np.mean(each_fold, axis=0)[..., 0])[is_inside].max() <= 1.5
    assert np.abs(np.diff(each_fold, axis=0)).max() > 20

    file = study / "data/testA/p7.nii.gz"
    doubts = [cr.load(each).uncertainty(file) for each in (folds, *sorted(folds.glob("fold-*")))]
    assert doubts[0].mean() == pytest.approx(np.mean(doubts[1:]), rel=0.2)

    scores = cr.evaluate(folds, data=study / "data")["a2b"]
    assert [row["mae"] for row in scores["cases"]] == pytest.approx(
        errors_of(study, "cv-long", "p7", "p8", "p9", folder="test"), rel=1e-4
    )
    assert (
        cr.load(cr.export(folds, "all.keras"))(sorted(Path("series").iterdir()))[..., 0].tolist()
        == np.array(written).tolist()
    )


def test_the_table_has_means_over_seeds_the_best_in_bold_and_scipy_s_paired_test(study, capsys):
    runs = [study / f"runs/{name}-seed{seed}" for name in ("short", "long") for seed in (0, 1)]
    assert command("compare", *runs, "--test", "--out", "table.md") == 0
    short, long = (
        [errors_of(study, run.name, "p7", "p8", "p9", folder="test") for run in two] for two in (runs[:2], runs[2:])
    )
    first, second = cr.compare(runs, test=True, out="table.tex")
    assert (first["run"], second["run"], first["paired_test"]) == ("short", "Ours & co", None)
    assert second["a2b/mae"] == pytest.approx(np.mean(long), rel=1e-4)
    assert second["seeds"]["sd"]["a2b/mae"] == pytest.approx(np.mean(long, axis=1).std(ddof=1), rel=1e-2)
    test = stats.ttest_rel(np.mean(long, axis=0), np.mean(short, axis=0))
    found = [second["paired_test"][name] for name in ("low", "high", "p")]
    assert found == pytest.approx([*test.confidence_interval(), test.pvalue], rel=1e-2)

    page = MarkdownIt("commonmark").enable("table").render(Path("table.md").read_text())
    rows = {cells[0]: cells[1:] for row in page.split("<tr>")[2:] if (cells := re.findall(r"<td[^>]*>(.*?)</td>", row))}
    assert list(rows)[:3] == ["short", "Ours &amp; co", "the input"] and len(rows) == 5
    errors = {name: float(re.search(r"[\d.]+", cells[0])[0]) for name, cells in rows.items()}
    assert [name for name, cells in rows.items() if "<strong>" in cells[0]] == [min(errors, key=errors.get)]
    for text in (capsys.readouterr().out, page, Path("table.tex").read_text()):
        assert str(study) not in text and "mae (HU)" in text
    if shutil.which("pdflatex"):
        Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, stdin=subprocess.DEVNULL)


def test_folds_are_one_row_and_other_cases_another_block(study, capsys):
    rows = cr.compare([study / f"runs/{name}" for name in ("cv-short", "cv-long", "long-seed0")], test=True)
    pooled = [
        [row["mae"] for row in cr.evaluate(study / f"runs/cv-{name}")["a2b"]["cases"]] for name in ("long", "short")
    ]
    assert rows[1]["paired_test"]["p"] == pytest.approx(stats.ttest_rel(*pooled).pvalue)
    assert [row["block"] for row in rows] == [*["On 6 held-out cases of 3 folds."] * 2, "On 3 test cases."]
    assert rows[2]["paired_test"] is None and "not comparable" in capsys.readouterr().err


def test_the_figure_shows_each_case_through_the_fold_that_has_held_it_out(study):
    folds = [study / f"runs/cv-{name}" for name in ("long", "short")]
    members = {each.name: find_models(str(each))["a2b"].members for each in folds}
    plate = PlateMaker(members, "a2b", lambda: None).plate(4, "trained")
    owners = {row["case"]: row["fold"] for row in cr.evaluate(folds[0])["a2b"]["cases"]}
    assert len({owners[example.name] for example in plate.examples}) == 3
    for example, result in zip(plate.examples, plate.results["cv-long"], strict=True):
        alone = cr.load(folds[0] / owners[example.name])(study / f"data/trainA/{example.name}.nii.gz")
        np.testing.assert_allclose(result, alone[example.plane], atol=1)
        truth = nibabel.load(study / f"data/trainB/{example.name}.nii.gz").get_fdata()[..., example.plane]
        np.testing.assert_array_equal(example.truth[..., 0], truth.T)

    assert command("report", *folds, "--out", "figure.pdf") == command("report", *folds, "--out", "figure.png") == 0
    assert Image.open("figure.png").width > 2000 and b"/Type3" not in Path("figure.pdf").read_bytes()
    if shutil.which("pdftotext"):
        text = subprocess.run(["pdftotext", "figure.pdf", "-"], check=True, capture_output=True, text=True).stdout
        assert all(words in text for words in ("Input", "Ours & co", "cv-short", "Truth", "-160 to 240 HU", "Case 4"))
        assert "p1" not in text
    with pytest.raises(cr.UsageError, match="No image has been held out by all"):
        cr.report([folds[0], study / "runs/long-seed0"], "mixed.png")
    assert not Path("mixed.png").exists()


def test_the_page_on_several_runs_has_the_truth_and_names_a_damaged_run(study):
    (Path(shutil.copytree(study / "runs/short-seed1", "damaged")) / "config.yml").write_text("")
    page = cr.report([study / "runs/long-seed0", study / "runs/short-seed0", "damaged"]).read_text()
    assert re.findall(r'"strip"><figcaption>([^,<]+)', page) == ["input", "truth", "Ours &amp; co", "short-seed0"]
    assert "truth, -160 to 240 HU" in page and "damaged is left out" in page


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--folds", 7], "6 case(s), which is too few for 7 folds"),
        (["--folds", 1], "2 or more"),
        (["--folds", 2, "dataset.test_fraction=0.3"], "Leave out dataset.test_fraction"),
        (["--folds", 2, "--chkpt", 1], "Leave --chkpt out"),
        (["--folds", 2, "exp.name=cv-long"], "keeps its split"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(study, words, cause):
    before = sorted(study.rglob("[!.]*"))
    assert cause in main(
        "--config", CONFIG, f"dataset.path={study}/data", f"exp.experiment_dir={study}/runs", *words, expected=2
    )
    assert sorted(study.rglob("[!.]*")) == before


@pytest.mark.slow
def test_the_command_trains_the_folds_and_ends_with_their_verdict(bot, capsys):
    write_pairs(cases=(("train", 4),))
    words = "--config", CONFIG, "--folds", 2, "exp.label=One, two", "trainer.num_epochs=1"
    verdict = main(*words).splitlines()[-1]
    assert "on 4 held-out cases of 2 folds" in verdict and bot.messages[-1]["text"].endswith(verdict)
    assert bot.headlines == ["tiny started", "tiny finished"]
    assert command("translate", "experiments/tiny", "data/trainA", "--out", "out") == 0
    assert f"warning: {verdict}" in capsys.readouterr().err
    with pytest.raises(cr.UsageError, match="ensemble needs test folders"):
        cr.evaluate("experiments/tiny", data="data")
    shutil.rmtree("experiments/tiny/fold-2")
    with pytest.raises(cr.UsageError, match="have finished: fold-2"):
        cr.load("experiments/tiny")
    assert cr.train(CONFIG, {"trainer.num_epochs": 1, "exp.label": "One, two"}, folds=2).state == "finished"
