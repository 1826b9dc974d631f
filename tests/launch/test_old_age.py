"""Neither a resume's work nor the report's size grows with the run's age."""

import json
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.launch import FIXTURE_RUN, TOY, command, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cyclegan_runner._internal.services.runs.events import SUFFIX, cut_events_back
from cyclegan_runner._internal.services.runs.folder import RunFolder


def board(folder):
    return EventAccumulator(str(folder), {"scalars": 0, "images": 0}, purge_orphaned_data=False).Reload()


def test_a_resume_leaves_the_earlier_events_alone(no_report):
    run = train("trainer.max_steps=4", "trainer.keep_checkpoint_freq=1", config=TOY)
    [first] = run.path.glob("tensorboard/*")
    before = first.stat().st_mtime_ns
    train(config=TOY, checkpoint="latest")
    assert first.stat().st_mtime_ns == before
    train(config=TOY, checkpoint=1)
    assert [event.step for event in board(first.parent).Scalars("loss/fit")] == [1, 2, 3, 4, 5, 6]


def test_the_first_release_s_events_are_cut_back():
    run = RunFolder(Path(shutil.copytree(FIXTURE_RUN, "run")))
    cut_events_back(run, 3, 1)
    assert [event.step for event in board(run.tensorboard).Scalars("loss/cycle")] == [1, 2, 3]
    assert [event.step for event in board(run.tensorboard).Images("samples by epoch")] == [1]


@settings(max_examples=25)
@given(st.lists(st.integers(1, 2**40), min_size=1, max_size=8), st.integers(0, 8))
def test_events_are_cut_at_any_step_and_after_half_a_record(steps, cut_off):
    shutil.rmtree("run", ignore_errors=True)
    run, value = RunFolder(Path("run")), tf.compat.v1.Summary.Value(tag="x", simple_value=1)
    with (writer := tf.summary.create_file_writer(str(run.tensorboard), filename_suffix=SUFFIX)).as_default():
        for step in [*steps, 1]:
            tf.summary.experimental.write_raw_pb(tf.compat.v1.Summary(value=[value]).SerializeToString(), step)
    writer.close()
    [file] = run.tensorboard.iterdir()
    file.write_bytes(file.read_bytes()[: -1 - cut_off])
    cut_events_back(run, steps[0], 0)
    assert [event.step for event in board(run.tensorboard).Scalars("x")] == [s for s in steps if s <= steps[0]]


def test_the_report_of_a_long_run_with_noisy_sheets_stays_under_5_mb():
    run, random = Path(shutil.copytree(FIXTURE_RUN, "run")), np.random.default_rng(0)
    Image.fromarray(random.integers(0, 256, (1548, 1116, 3), np.uint8)).save("noise.png", compress_level=0)
    for epoch in range(3, 2001):
        (run / f"samples/epoch-{epoch:04d}.png").symlink_to(Path("noise.png").absolute())
    keys = [f"loss/{number}" for number in range(12)]
    rows = ({"step": 50 * n, "epoch": n // 15} | dict(zip(keys, random.random(12), strict=True)) for n in range(30_000))
    (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert command("report", run) == 0
    page = (run / "report.html").read_text()
    assert len(page.encode()) < 5_000_000 and "after epoch 2000" in page and "CSV (thinned)" in page
