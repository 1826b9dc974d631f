"""Every stored file goes through one door: older formats are migrated, and newer ones are refused by name."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from support.launch import FIXTURE_RUN, TINY, command

import cyclegan_runner as cr
from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.migrations import BEFORE_THE_KEY_EXISTED
from cyclegan_runner._internal.ground.config.validation import all_keys
from cyclegan_runner._internal.ground.system.stored import read_stored
from cyclegan_runner.utils.config import process_config


def test_each_upgrade_from_the_file_s_format_on_is_applied_in_order():
    upgrades = [lambda old: old | {"steps": old["steps"] + "a"}, lambda old: old | {"steps": old["steps"] + "b"}]
    for version, steps in ((1, "ab"), (2, "b"), (3, "")):
        Path("x.json").write_text(json.dumps({"format": version, "steps": ""}))
        assert read_stored(Path("x.json"), upgrades) == {"format": 3, "steps": steps}
    for damaged in ("", "[1]", '{"format": "one"}', '{"format": 1}'):
        Path("x.json").write_text(damaged)
        assert read_stored(Path("x.json"), upgrades) == {}


def test_every_key_since_the_first_release_has_the_value_that_runs_had_before_it():
    """A new key fails this until it is in the table. Otherwise stored runs would follow its default."""
    first = json.loads((FIXTURE_RUN / "checkpoints/epoch-0001/config.json").read_text())
    lacking = [key for key, _ in all_keys() if tree.get(tree.merge(BEFORE_THE_KEY_EXISTED, first), key, ...) is ...]
    assert all(key.startswith(("tracking.mlflow.", "tracking.wandb.")) for key in lacking), lacking


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("status.json", ["compare", "experiments/run"]),
        ("health.json", ["report", "experiments/run"]),
        ("scoring.json", ["compare", "experiments/run"]),
        (
            "checkpoints/epoch-0002/manifest.json",
            ["export", "experiments/run/checkpoints/epoch-0002", "--out", "x.keras"],
        ),
        ("models/final/a2b.keras", ["translate", "experiments/run", "a.png", "--out", "out"]),
        ("../../out/.results", ["translate", "experiments/run", "a.png", "--out", "out"]),
        ("../tiny/.sweep/sweep.json", ["sweep", "--config", TINY, "exp.seed=0,1"]),
    ],
)
def test_a_newer_format_is_refused_by_name_and_left_alone(file, words, capsys):
    run = Path(shutil.copytree(FIXTURE_RUN, "experiments/run"))
    Image.new("RGB", (8, 8)).save("a.png")
    (path := run / file).parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".keras":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("cyclegan_runner.json", '{"format": 9}')
    else:
        path.write_text('{"format": 9}\n')
    before = path.read_bytes()
    assert command(*words) == 2 and path.read_bytes() == before
    assert f"{path.name} has format 9, from a newer release" in capsys.readouterr().err


def test_a_newer_run_is_not_resumed_and_does_not_hide_the_others(capsys):
    for name in ("newer", "older"):
        shutil.copytree(FIXTURE_RUN, f"experiments/{name}")
    Path("experiments/newer/status.json").write_text('{"format": 9}')
    assert command("status", "--json") == 0
    newer, older = json.loads(capsys.readouterr().out)
    assert "from a newer release" in newer["error"] and older["state"] == "finished"
    with pytest.raises(cr.UsageError, match=r"status\.json has format 9"):
        cr.train(TINY, {"exp.name": "newer"}, chkpt="latest", cpu=True)
    assert Path("experiments/newer/status.json").read_text() == '{"format": 9}'


def test_a_run_s_own_config_file_is_migrated_and_one_with_a_later_key_is_refused():
    stored = (FIXTURE_RUN / "config.yml").read_text()
    Path("config.yml").write_text(stored.replace("dataset:\n", "dataset:\n  reading_rules: 2\n"))
    assert process_config("config.yml").dataset.skip_formats == ["metaimage", "nrrd", "numpy"]
    Path("edited.yml").write_text("extends: recommended\n" + Path("config.yml").read_text())
    assert process_config("edited.yml").dataset.image_size == process_config("config.yml").dataset.image_size
    Path("config.yml").write_text(stored.replace("dataset:\n", "dataset:\n  holograms: 2\n"))
    with pytest.raises(cr.UsageError, match=r"dataset\.holograms.*newer release"):
        process_config("config.yml")
