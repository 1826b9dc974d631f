"""Never make these fixtures anew: they stand for what users have stored."""

import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from safetensors.numpy import load_file
from support.files import add_later_kinds, noise, write_dicom, write_ward
from support.launch import ROOT, Run, build, command
from support.seeded import blocks

import cyclegan_runner as cr
from cyclegan_runner._internal.entry.bot.views import describe
from cyclegan_runner._internal.results.tracking.service import read_sent
from cyclegan_runner._internal.services.notify.privacy import is_private
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.model_card import read_card
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config

FIXTURES = ROOT / "tests/fixtures"


def test_a_restarted_run_with_stats_and_a_warning_resumes_and_is_not_warned_again(bot, no_report):
    run = Run(shutil.copytree(FIXTURES / "run-restarted-1", "experiments/stored"))
    stored, text = run.rows, describe(RunFolder(run.path), in_full=True)
    assert "Restarts: 1" in text and "Warning: The outputs of a2b hardly differ" in text
    cr.train(None, {"trainer.num_epochs": 7}, chkpt=run.path / "checkpoints/epoch-0006", cpu=True)
    assert run.rows[:12] == stored and run.rows[-1].keys() == stored[-1].keys() and "stat/a2b/cycle" in stored[0]
    assert bot.headlines == ["stored started", "stored finished"]


def test_results_that_name_no_input_are_moved_aside_and_never_skipped():
    out = Path(shutil.copytree(FIXTURES / "translated-1", "out"))
    for name in ("a.png", "b.tif"):
        Image.new("RGB", (16, 16)).save(name)
    assert command("translate", FIXTURES / "run-format-1", "a.png", "b.tif", "--out", out, "--skip-existing") == 0
    for name in ("a.png", "b.tif"):
        [kept] = out.glob(f"superseded/*/{name}")
        assert kept.read_bytes() == (FIXTURES / "translated-1" / name).read_bytes() != (out / name).read_bytes()


@pytest.mark.parametrize("resumed_by_2f3ed1e", [False, True])
def test_a_run_of_the_first_release_trains_on_the_pictures_that_it_had(resumed_by_2f3ed1e):
    add_later_kinds("data")
    shutil.copytree(FIXTURES / "run-format-1", "experiments/old")
    if resumed_by_2f3ed1e:  # That release stored `reading_rules: 1` for such a run, beside the keys that it ignored.
        checkpoint = Checkpoint(Path("experiments/old/checkpoints/epoch-0002"))
        documents = {name: checkpoint.document(name) for name in ("config", "launch", "exports")}
        documents["config"]["dataset"] |= {"reading_rules": 1, "pages": "auto"}
        counters = {key: value for key, value in checkpoint.manifest.items() if key not in ("format", "files")}
        arrays = checkpoint.arrays()
        shutil.rmtree(checkpoint.path)
        checkpoint.write(counters, arrays, documents)
    settings = ["dataset.path=data", "dataset.data_loader.fit_resize=true", "trainer.num_epochs=3"]
    loader = build(*settings, config=None, checkpoint="experiments/old/checkpoints/epoch-0002").data_loader
    expected = [
        Image.open(f"data/trainA/{name}").convert("RGB") for name in ("geo.tif", "large.jpg", "loop.gif", "p3.jpg")
    ]
    assert loader.epoch_size == 4 and loader.config.dataset.pages == cr.open_run("experiments/old").config.dataset.pages
    assert loader.config.dataset.pages == "channels"
    for number in (0, 2):  # The other two differ a little: one is decoded smaller, and one has a colour profile.
        resized = expected[number].resize(loader.config.dataset.crop, Image.BICUBIC)
        np.testing.assert_allclose(loader.held_out("train")["a"][number], np.asarray(resized) / 127.5 - 1, atol=1e-6)


def test_a_model_with_an_automatic_range_classes_and_a_pixel_size_and_its_list_of_results():
    stored = Path(shutil.copytree(FIXTURES / "volumes-1", "stored"))
    result = tifffile.imread(stored / "out/cells.tif")
    assert command("translate", stored / "a2b.keras", stored / "cells.tif", "--out", stored / "out") == 0
    assert np.mean(tifffile.imread(stored / "out/cells.tif") == result) > 0.99 and set(result.ravel()) == {0, 100}
    np.testing.assert_array_equal(tifffile.imread(*stored.glob("out/superseded/*/cells.tif")), result)


@pytest.mark.parametrize("stored", ["projected-1", "painter-1", "painter-2", "painter-3"])
def test_a_checkpoint_with_a_frozen_network_translates_and_loads_whole(stored):
    """Its frozen network is a sparse stand-in, so that it compresses."""
    shutil.unpack_archive(FIXTURES / stored / "checkpoint.tar.xz")
    expected = np.asarray(Image.open(FIXTURES / stored / "result.png"), int)
    assert np.abs(cr.load("epoch-0001")(blocks(32, 32, 1)) - expected).max() <= 1
    state = build("trainer.num_epochs=2", config=None, checkpoint="epoch-0001").state()
    for part in ("weights", "optimizers"):
        for key, array in load_file(f"epoch-0001/{part}.safetensors").items():
            np.testing.assert_array_equal(state[f"{part}/{key}"], array)


def test_a_stored_sweep_is_known_as_done(capsys):
    shutil.copytree(FIXTURES / "sweep-1", "experiments/tiny")
    assert command("sweep", "--config", "experiments/tiny/.sweep/config.yml", "exp.seed=1") == 0
    printed = capsys.readouterr().out
    assert "All 1 run(s) have finished" in printed and "seed=1" in printed and "seed=0" not in printed


def test_a_run_that_was_scored_on_its_test_images_keeps_its_split_and_becomes_private(weights, bot, no_report, capsys):
    """2f3ed1e stopped it after one epoch. unbroken.jsonl has the metrics with which that release finished it."""
    shutil.unpack_archive(FIXTURES / "picked-on-test-1/run.tar.xz")
    write_ward()
    assert is_private(RunFolder(Path("experiments/stored")))
    assert process_config("experiments/stored/config.yml").notify.private == "auto"
    run = cr.train(None, chkpt="experiments/stored/checkpoints/epoch-0001")
    for row, line in zip(run.metrics(), Path("unbroken.jsonl").read_text().splitlines(), strict=True):
        same = [key for key in json.loads(line) if key.startswith(("loss/", "eval/")) and not re.search("fd_|_ci", key)]
        assert [row[key] for key in same] == pytest.approx([json.loads(line)[key] for key in same], rel=0.01)
    print("M", {k: v for k, v in run.metrics()[-1].items() if "stamp" in k or "follows" in k})
    assert [read_card(run.path / f"models/best/{name}.keras").epoch for name in ("a2b", "b2a")] == [2, 1]
    assert bot.headlines == ["stored started", "stored finished"] and "photo" not in bot.messages[-1]
    assert command("compare", run.path) == 0 and "best epoch, on 2 test images" in capsys.readouterr().out


def test_a_stored_split_scoring_record_tracker_record_and_record_of_results(capsys):
    shutil.unpack_archive(FIXTURES / "stored-split-1/run.tar.xz")
    run = RunFolder(Path("experiments/stored"))

    def validation_images():
        config = process_config(None, checkpoint=run.checkpoints / "epoch-0001")
        return np.stack(list(get_data_loader(config).held_out("val")["a"]))

    before = validation_images()
    for number, domain in itertools.product(range(100, 140), "AB"):
        write_dicom(
            f"ward/train{domain}/{number}.dcm",
            noise((16, 16), seed=number),
            f"2.{number}",
            bits=8,
            PatientID=str(number),
        )
    np.testing.assert_array_equal(validation_images(), before)
    assert (
        len(before) == 4 and command("compare", run.path) == 0 and "on 2 validation images" in capsys.readouterr().out
    )
    [sent] = read_sent(run, "wandb").values()
    assert (sent.step, sent.sheet) == (3, 0)
    assert command("translate", run.path, "ward/testA", "--out", "out", "--skip-existing", "--scale", "trained") == 0
    assert "Skipping 2" in capsys.readouterr().out
