"""With `notify.private: auto`, only evidence makes a run public: what its files hold, and whose weights it has."""

import os
import shutil
from pathlib import Path

import pytest
from support.files import at
from support.launch import FIXTURE_RUN, PAIRS, PLUGINS, ROOT, TINY

from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.downloads.public_record import record_as_public
from cyclegan_runner._internal.services.notify.privacy import is_private, may_name_a_file, wants_privacy
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.config import process_config, typed

FACADES = Path("datasets/facades")


def launches_private(*overrides):
    return wants_privacy(typed(process_config(TINY, overrides=overrides)), Listing())


def write(path, content=b"patient"):
    Path(at(path)).write_bytes(content)


def stored_run(name, data="datasets/demo", pretrained="null"):
    """A run that has stored `auto`."""
    path = Path(shutil.copytree(FIXTURE_RUN, f"experiments/{name}"))
    settings = f"dataset: {{path: {data}}}\nmodel: {{pretrained: {pretrained}}}\nnotify: {{private: auto}}"
    (path / "config.yml").write_text(f"exp: {{name: {name}}}\n{settings}")
    (path / "environment.json").write_text(f'{{"working_folder": "{Path.cwd()}"}}')
    return RunFolder(path)


@pytest.fixture
def _facades():
    for domain in "AB":
        write(FACADES / f"train{domain}/1.jpg", b"a house")
    record_as_public(FACADES)


CHANGES = {
    "none": (False, lambda: None),
    "a file is removed": (False, lambda: os.remove(FACADES / "trainA/1.jpg")),
    "a file is only touched": (False, lambda: os.utime(FACADES / "trainA/1.jpg", (0, 0))),
    "a file is added": (True, lambda: write(FACADES / "testA/2.jpg")),
    "a file is replaced by one of its size": (True, lambda: os.replace("mine/1.jpg", FACADES / "trainA/1.jpg")),
    "a folder is linked in": (True, lambda: (FACADES / "valA").symlink_to(Path("mine").absolute())),
    "the record is missing": (True, lambda: os.remove(FACADES / ".public.json")),
    "the record is damaged": (True, lambda: write(FACADES / ".public.json", b"[")),
}


@pytest.mark.usefixtures("_facades")
@pytest.mark.parametrize("change", CHANGES)
def test_a_set_is_public_while_it_holds_only_what_was_recorded(change):
    expected, make = CHANGES[change]
    write("mine/1.jpg")
    os.utime("mine/1.jpg", (1e9, 1e9))
    make()
    assert launches_private("dataset.name=facades") is is_private(stored_run("run", FACADES)) is expected
    assert not launches_private("dataset.name=facades", "notify.private=false")


@pytest.mark.usefixtures("_facades")
@pytest.mark.parametrize(
    "key",
    [
        "dataset.test_a=mine",
        "dataset.masks_b=mine",
        "dataset.pairs_a=mine",
        "dataset.regions=mine",
        "dataset.val_a=datasets/facades/.hidden",
        "dataset.val_a=datasets/facades/mistyped",
        f"dataset.data_loader.type={PLUGINS}:Numbers",
        "notify.private=true",
    ],
)
def test_any_other_source_makes_a_run_on_a_public_set_private(key):
    write("mine/1.jpg")
    write(FACADES / ".hidden/1.jpg")
    assert launches_private("dataset.name=facades", key)


def test_the_demo_is_known_by_its_files_and_not_by_its_name():
    shutil.copytree(ROOT / "datasets/demo", "copy")
    assert not launches_private() and not launches_private(*PAIRS) and not launches_private("dataset.path=copy")
    write("datasets/demo/trainA/1.png")
    assert launches_private()


def test_weights_pass_their_run_s_privacy_on():
    write("mine/trainA/1.png")
    stored_run("demo"), stored_run("mine", "mine"), stored_run("heir", pretrained="experiments/mine")
    shutil.copy("experiments/demo/models/final/a2b.keras", "copied.keras")
    expected = {
        "=demo": False,
        ".a2b=experiments/demo/models/final/a2b.keras": False,
        "=experiments/mine": True,
        ".b2a=experiments/mine/models/final/a2b.keras": True,
        "=experiments/heir": True,
        ".a2b=copied.keras": True,
    }
    assert {weights: launches_private(f"model.pretrained{weights}") for weights in expected} == expected
    assert is_private(stored_run("own", pretrained="experiments/own")) and is_private(stored_run("lost", "gone"))


def test_settings_that_could_name_a_file():
    names = {"dataset.name": "Roe", "dataset.match.a": ["{case}_Roe.png"], "model.options.weights.Roe.png": 2}
    others = {"dataset.slice_axis": "axial", "model.options.width": 2, "model.structure": "cut"}
    assert [key for key, value in (names | others).items() if may_name_a_file(key, value)] == list(names)
