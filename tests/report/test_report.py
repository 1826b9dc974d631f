"""What the report's pages show, and whether a browser shows it legibly."""

import base64
import csv
import io
import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.launch import FIXTURE_RUN, ROOT, TOY, Run, command, train
from support.made_up_runs import made_up_run
from support.reports import assert_report_is_true, browser_page, embedded

import cyclegan_runner as cr
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.records import Scoring


def page_of(run):
    assert command("report", run) == 0
    return Path(run, "report.html").read_text()


def test_a_continued_run_is_running_again_and_then_shows_its_crash():
    class Crashes(cr.Callback):
        def on_step(self, trainer):
            assert 'data-state="running"' in (run.path / "report.html").read_text()
            raise LookupError("<b>gone</b>")

    run = Run(cr.train(TOY).path)
    assert_report_is_true(run)
    started = run.status["started"]
    assert "uses <code>models/final</code>" in (run.path / "report.html").read_text()
    with pytest.raises(cr.RunError, match="gone"):
        cr.train(TOY, {"trainer.num_epochs": 3}, chkpt="latest", callbacks=[Crashes()])
    assert_report_is_true(run)
    page = (run.path / "report.html").read_text()
    assert "<b>gone" not in page and "checkpoints/step-00000007" in page and run.status["started"] == started


def test_it_has_the_health_warnings():
    page = page_of(shutil.copytree(ROOT / "tests/fixtures/run-restarted-1", "run"))
    assert "The outputs of a2b hardly differ" in page and "Restarts: 1" in page


def test_a_spike_stays_and_scores_are_never_thinned():
    kids = np.random.default_rng(0).uniform(50, 60, 3000).tolist()
    kids[1234] = 1.0
    rows = Run(run := made_up_run("run", kids)).rows
    for row in rows:
        row["loss/cycle"] = 25.0 if row["epoch"] == 777 else 1.0
    (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    page = page_of(run)
    loss, score = (embedded(page, key) for key in ("loss/cycle", "eval/a2b/kid_dinov2"))
    assert ">24<" in loss and "thinned to lows and highs" in loss and "thinned" not in score
    assert max(path.count("L ") for path in re.findall(r' d="([^"]+)"', score)) == 2999
    assert [
        float(row[3]) for row in list(csv.reader(embedded(page, "eval-a2b-kid_dinov2.csv").splitlines()))[1:]
    ] == kids


@pytest.mark.parametrize("width", [375, 1280])
def test_in_a_browser_labels_are_whole_names_stay_in_view_and_links_can_be_hit(width):
    for number, values in enumerate([(0.00039, 0.0003901), (2e-5, 1e-5), (-1.5e9, 3e9)]):
        name = f"runs/recons_weight=10,identity_weight=5,seed={number}"
        made_up_run(
            name,
            values,
            {"exp.seed": number},
            more_scores={f"score_{n}": 1.0 for n in range(4)} | {f"own{number}": values[0]},
        )
    assert command("report", "runs") == 0
    first = min(Path("runs").iterdir())
    with browser_page(width, offline=True) as page:
        page.set_content(embedded(page_of(first), "eval/a2b/kid_dinov2").partition("?>")[2])
        assert {"a2b/kid_dinov2", "untranslated", first.name} <= set(page.locator("text").all_text_contents())
        whole = Path("comparison.html").read_text()
        for key in ("kid_dinov2", "own0", "own1", "own2"):
            page.set_content(embedded(whole, f"eval/a2b/{key}").partition("?>")[2])
            assert page.evaluate("""() => {
                const frame = document.querySelector("svg").getBoundingClientRect();
                return [...document.querySelectorAll("text")].map((text) => text.getBoundingClientRect())
                    .every((box) => box.left >= frame.left && box.right <= frame.right && box.bottom <= frame.bottom);
            }""")
            labels = [float(text) for text in page.locator("[id^=ytick] text").all_text_contents()]
            middle = {"own0": 0.00039, "own1": 2e-5, "own2": -1.5e9}.get(key)
            assert len(set(labels)) > 2 and (middle is None or labels == pytest.approx([middle] * len(labels), rel=0.1))

        page.goto(Path("comparison.html").absolute().as_uri())
        page.locator(".scrolls").first.evaluate("box => box.scrollLeft = 9999")
        name = page.locator(".results td").first.bounding_box()
        assert (
            name["x"] == page.locator(".scrolls").first.bounding_box()["x"]
            and name["width"] > 100
            and page.evaluate("document.documentElement.scrollWidth") <= width
        )
        assert all(
            min(link.bounding_box()[side] for side in ("width", "height")) >= 44
            for link in page.locator(".chart a").all()[:2]
        )
        with page.expect_download() as download:
            page.locator("a[download='loss-cycle.svg']").click()
        assert ">loss/cycle<" in Path(download.value.path()).read_text()


def test_a_page_that_nothing_could_rewrite_doubts_that_its_run_is_alive():
    run = Path(shutil.copytree(FIXTURE_RUN, "run"))
    (run / "status.json").write_text(json.dumps({"state": "running", "heartbeat": time.time()}))
    (run / "metrics.jsonl").unlink()
    page_of(run)
    with browser_page(375) as page:
        for minutes, is_in_doubt in ((5, False), (45, True)):
            page.clock.set_fixed_time(time.time() + 60 * minutes)
            page.goto((run / "report.html").absolute().as_uri())
            assert page.locator("#stale").is_visible() == is_in_doubt


@pytest.mark.slow
def test_twelve_long_runs_keep_legible_sheets():
    sheet = Image.open(ROOT / "docs/images/demo.png").convert("RGB").resize((1116, 1548))
    sheet.save("sheet.png")
    for number in range(12):
        scores = {f"score_{n}": 1 / (n + 3) for n in range(11)}
        run = made_up_run(f"runs/{number}", np.linspace(90, 50 + number, 200).tolist(), more_scores=scores)
        (run / "samples").mkdir()
        for epoch in range(1, 201):
            (run / f"samples/epoch-{epoch:04d}.png").symlink_to(Path("sheet.png").absolute())
    assert command("report", "runs") == 0
    page = Path("comparison.html").read_text()
    newest = re.findall(r'base64,([^"]+)" alt="Samples after epoch 200"', page)
    assert [Image.open(io.BytesIO(base64.b64decode(data))).width for data in newest] == [1116] * 4 and len(page) < 5e6


def test_scores_of_other_images_are_set_apart_and_a_lone_interval_is_drawn_and_listed(capsys):
    run = made_up_run("run", [90.0, 80.0, 30.0], more_scores={"kid_dinov2_ci95": 12.5})
    Scoring("val", 9, measure="new", since_step=20).write(RunFolder(run))
    page = page_of(run)
    chart = embedded(page, "eval/a2b/kid_dinov2")
    assert ">on other images<" in chart and "LineCollection" in chart and ">20<" in chart
    rows = list(csv.DictReader(embedded(page, "eval-a2b-kid_dinov2.csv").splitlines()))
    assert [(row["on_other_images"], row["eval/a2b/kid_dinov2_ci95"]) for row in rows] == [
        *[("True", "12.5")] * 2,
        ("", "12.5"),
    ]
    assert "Last scored: a2b kid_dinov2 30 (untranslated 100)" in page
    capsys.readouterr()
    assert command("compare", run) == 0 and re.search(
        r"kid_dinov2 +± 95 %.*\n.*\n.* 30.0 +12.5", capsys.readouterr().out
    )


def test_long_names_keep_the_keys_in_which_they_differ():
    start, end = "recons_weight=10,identity_weight=5,batch_size=4", "image_size=128,num_epochs=200,seed=0"
    for number in range(2):
        made_up_run(f"runs/{start},lr=0.00{number + 1},{end}", [5.0 + number])
    assert command("report", "runs") == 0
    assert re.findall(r">(lr=[^<]*)<", embedded(Path("comparison.html").read_text(), "loss/cycle")) == [
        "lr=0.001",
        "lr=0.002",
    ]


@pytest.mark.usefixtures("no_report")
def test_a_checkpoint_is_not_verified_anew_for_each_image(monkeypatch):
    run = train("trainer.num_epochs=1")
    twin = shutil.copytree(run.path, "experiments/twin")
    verified, verify = [], Checkpoint.verify
    monkeypatch.setattr(Checkpoint, "verify", lambda self: verified.append(self.path) or verify(self))
    assert command("report", run.path, twin) == 0
    assert Path("comparison.html").read_text().count("<img") > 4 and len(verified) <= 8
