"""`compare`, and the report on many runs."""

import base64
import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from support.launch import FIXTURE_RUN, command
from support.made_up_runs import made_up_run

from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.records import Scoring

WEIGHT = "model.generator.recons_weight"
KIDS = {
    (5, 0): [90.0, 60.0, 70.0],
    (5, 1): [80.0, 75.0, 64.0],
    (10, 0): [50.0, 55.0, 58.0],
    (10, 1): [99.0, 90.0, 80.0],
}
AWKWARD = ["=1+1", "@SUM(A1)", "a|b *c* _d_ <b>", "[50%] & #1 $x^2$ ~{y}"]


@pytest.fixture
def grid():
    for (weight, seed), kids in KIDS.items():
        made_up_run(f"runs/w{weight}-s{seed}", kids, {WEIGHT: weight, "exp.seed": seed})
    Path("runs/notes.txt").touch()
    return sorted(Path("runs").iterdir())


def compare(capsys, *arguments):
    assert command("compare", *arguments) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out) if "--json" in arguments else printed.out, printed.err


def test_runs_come_best_first_with_the_scores_of_their_best_epoch(grid, capsys):
    rows, warnings = compare(capsys, *grid, "--json")
    assert [row["run"] for row in rows] == ["w10-s0", "w5-s0", "w5-s1", "w10-s1"] and not warnings
    assert {key for key in rows[0] if "." in key} == {WEIGHT, "exp.seed"}
    second = {"best_epoch": 2, "a2b/kid_dinov2": 60, "a2b/content": 0.2, "a2b/baseline_kid_dinov2": 100, "steps": 30}
    assert second.items() <= rows[1].items()
    assert rows[1]["seeds"]["mean"]["a2b/kid_dinov2"] == np.mean([60, 64])
    assert rows[1]["seeds"]["sd"]["a2b/kid_dinov2"] == pytest.approx(np.std([60, 64], ddof=1))

    lines = [" ".join(line.split()) for line in compare(capsys, "runs")[0].splitlines() if line]
    assert lines[0] == "run seed recons_weight state steps hours best epoch kid_dinov2 content"
    assert lines[1] == "# Sorted by a2b kid_dinov2, lower is better: each run's best epoch, on validation images."
    assert lines[-3:] == [
        "mean of 2 seeds 5 finished 62.0 ± 2.8 0.250 ± 0.071",
        "mean of 2 seeds 10 finished 65.0 ± 21.2 0.200 ± 0.141",
        "untranslated 100.0",
    ]


def test_a_high_score_may_be_best_and_runs_without_one_come_last(capsys):
    made_up_run("runs/none", [None], {"evaluation.metric": "content"}, state="failed")
    for epochs in (1, 3):
        made_up_run(f"runs/{epochs}", [9.0] * epochs, {"evaluation.metric": "content"})
    assert [row["run"] for row in compare(capsys, "runs", "--json")[0]] == ["3", "1", "none"]


def test_a_methods_own_defaults_are_not_columns_and_old_runs_are_read(capsys):
    for method in ("cut", "projected"):
        made_up_run(f"runs/{method}", [9.0], {"model.structure": method})
    assert [key for key in compare(capsys, "runs", "--json")[0][0] if "." in key] == ["model.structure"]
    assert compare(capsys, FIXTURE_RUN, "--json")[0][0]["hours"] > 0


@pytest.mark.parametrize("times", [[5, 10, 15, 20], [5, 10, 9000, 9005], [5, 9000, 9005, 9010], [5, 10, 15, 9000]])
def test_hours_leave_out_the_pause_between_launches(times, capsys):
    made_up_run("run", [9.0] * 4, times=times)
    assert compare(capsys, "run", "--json")[0][0]["hours"] == pytest.approx(20 / 3600)


@pytest.mark.parametrize(
    ("keys", "baseline", "cause"),
    [
        ({"dataset.name": "other"}, 100.0, "dataset.path"),
        ({"dataset.image_size": 64}, 100.0, "dataset.image_size"),
        ({"evaluation.max_images": 9}, 100.0, "evaluation.max_images"),
        ({}, 90.0, "other images"),
    ],
)
def test_runs_that_cannot_be_compared_get_blocks_of_their_own_in_every_format(keys, baseline, cause, capsys):
    made_up_run("runs/one", [50.0])
    made_up_run("runs/other", [45.0], keys, baseline)
    made_up_run("runs/two", [40.0])
    texts = [compare(capsys, "runs")[0]]
    for suffix in ("csv", "md", "tex"):
        assert "not comparable" in compare(capsys, "runs", "--out", f"table.{suffix}")[1]
        texts.append(Path(f"table.{suffix}").read_text().replace("\\_", "_"))
    for text in texts:
        assert re.findall(r"(?m)^(?:\| )?(one|other|two|untranslated)\b", text) == [
            *("two", "one", "untranslated"),
            *("other", "untranslated"),
        ]
        assert re.search(rf"Group 2 of 2, not comparable with the rest: .*{cause}", text)


def test_test_images_pick_no_epoch_and_few_images_give_no_frechet_distance(capsys):
    for name, images, split in (("few", 6, "test"), ("many", 385, "val")):
        run = made_up_run(f"runs/{name}", [10.0, 30.0], more_scores={"fd_dinov2": 999.0})
        Scoring(split, images, picks_best=split == "val", measure=name).write(RunFolder(run))
    few, many = compare(capsys, "runs", "--json")[0]
    assert (few["a2b/kid_dinov2"], few["a2b/fd_dinov2"]) == (30, None) and "last scored epoch, on 6 test" in few[
        "block"
    ]
    assert (many["a2b/kid_dinov2"], many["a2b/fd_dinov2"]) == (10, 999)


def test_unscored_runs_are_not_ranked_and_a_failure_has_its_cause(capsys):
    made_up_run("runs/a", [None], state="failed", error="At step 3, loss/fit is nan.\nMore.")
    made_up_run("runs/b", [None])
    caption, first, second = compare(capsys, "runs")[0].splitlines()[1:]
    assert "not ranked" in caption and first.startswith("b ") and second.endswith("At step 3, loss/fit is nan.")
    assert command("report", "runs") == 0
    assert "<b>a</b> failed: At step 3, loss/fit is nan.<" in Path("comparison.html").read_text()


def append(file, text):
    file.write_text(file.read_text() + text)


DAMAGES = {
    "config.yml is empty": lambda run: (run / "config.yml").write_text(""),
    "environment.json is damaged": lambda run: (run / "environment.json").write_text(""),
    "a2b.keras is damaged": lambda run: os.truncate(run / "models/final/a2b.keras", 999),
    "line 7 of its metrics.jsonl": lambda run: append(run / "metrics.jsonl", '{"note": "mine"}\n[1]\n'),
    "line 7 of its metrics.jsonl is": lambda run: append(run / "metrics.jsonl", '{"step": 7, "ep\n'),
    "not UTF-8": lambda run: run.rename(run.with_name(os.fsdecode(b"bad\xe9"))),
}


@pytest.mark.parametrize("cause", DAMAGES)
def test_a_damaged_run_is_named_and_left_out(cause, capsys):
    for name in ("one", "two"):
        append(made_up_run(f"runs/{name}", [None]) / "metrics.jsonl", '{"step": 20, "ep')  # As a kill leaves it.
    DAMAGES[cause](Path(shutil.copytree(FIXTURE_RUN, "runs/bad")))
    rows, warnings = compare(capsys, "runs", "--json")
    assert [row["run"] for row in rows] == ["one", "two"] and re.search(f"runs/bad.* is left out: .*{cause}", warnings)
    assert command("report", "runs") == 0 and "one vs two" in Path("comparison.html").read_text()
    assert command("track", *Path("runs").glob("bad*"), "tracking.mlflow=true") == 1
    assert capsys.readouterr().err.count(cause) == 2


def test_users_text_stays_text_in_every_format(capsys):
    for number, name in enumerate([*AWKWARD, "größe"]):
        made_up_run(Path("runs", name), [number - 0.5], {"model.options.=key": f"-{number}+x", "exp.seed": number})
    for suffix in ("csv", "md", "tex"):
        compare(capsys, "runs", "--out", f"table.{suffix}")

    rows = list(csv.DictReader(Path("table.csv").read_text("utf-8-sig").splitlines()))
    assert [row["run"] for row in rows] == ["'=1+1", "'@SUM(A1)", *AWKWARD[2:], "größe", "untranslated"]
    assert (rows[0]["model.options.=key"], rows[0]["a2b/kid_dinov2"]) == ("'-0+x", "-0.5")

    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(Path("table.md").read_text())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert set(AWKWARD) <= {cell[0].content for cell in cells if cell}

    assert r"{[}50\%] \& \#1 \$x\textasciicircum{}2\$" in Path("table.tex").read_text()
    if shutil.which("pdflatex"):
        Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, stdin=subprocess.DEVNULL)


def test_mistakes_are_named(grid, capsys):
    assert command("compare", *grid, "--out", "table.xlsx") == command("compare", "nowhere") == 2
    errors = capsys.readouterr().err
    assert ".csv, .md, .tex" in errors and "nowhere is not a run folder" in errors


def test_the_report_on_fifty_runs_names_the_best_and_stays_small():
    for number in range(50):
        made_up_run(f"runs/_run-{number}", [100.0 - number - epoch / 9 for epoch in range(200)], {WEIGHT: number})
    assert command("report", "runs") == 0
    page = Path("comparison.html").read_text()
    assert len(page) < 5e6 and page.count("<td>finished</td>") == 50
    chart = base64.b64decode(page.partition("data:image/svg+xml;base64,")[2].partition('"')[0]).decode()
    assert re.findall(r">(_run-\d+|\d+ more)<", chart) == [*(f"_run-{49 - at}" for at in range(7)), "43 more"]
    assert "Samples" not in page and "Config of the table&#39;s first 4 runs" in page


def test_timed_seeds_are_averaged_a_label_names_a_run_and_a_collapsed_run_comes_last(capsys):
    for seed in range(2):
        made_up_run(
            f"runs/{seed}",
            [50.0 + seed],
            {"exp.seed": seed, "trainer.minutes": 3, "trainer.steps_per_epoch": 90 + seed},
        )
    stamps = {"stamp": 0.27, "real_stamp": 0.01, "follows": 1}
    made_up_run("runs/x", [9.0], {"exp.label": "Painter", WEIGHT: 1}, more_scores=stamps)
    rows = compare(capsys, "runs", "--json")[0]
    assert [row["run"] for row in rows] == ["0", "1", "Painter"] and "it stamps" in rows[2]["error"]
    assert rows[0]["seeds"]["mean"]["a2b/kid_dinov2"] == 50.5
