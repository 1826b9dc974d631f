"""No command's output replaces a file that is not its own, and a live run's models can be opened."""

import shutil
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.launch import FIXTURE_RUN, ROOT, command

import cyclegan_runner as cr
from cyclegan_runner._internal.ground.system.atomic import discard
from cyclegan_runner._internal.services.runs.find_model import find_models


def picture(path, shade):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (16, 16), (shade, 0, 0)).save(path)
    return Path(path).read_bytes()


@pytest.mark.parametrize("out", ["photos/2024", "elsewhere"])
def test_translate_moves_aside_what_is_not_its_own(out, capsys):
    picture("photos/a.png", 10)
    mine = picture(f"{out}/a.png", 200)
    assert command("translate", FIXTURE_RUN, "photos", "--out", out) == 0
    [kept] = Path(out).glob("superseded/*/a.png")
    assert kept.read_bytes() == mine != Path(out, "a.png").read_bytes() and str(kept.parent) in capsys.readouterr().err

    assert command("translate", FIXTURE_RUN, "photos", "--out", out) == 0
    assert sorted(Path(out).rglob("*.png")) == [Path(out, "a.png"), kept] and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "out"),
    [
        (["export", FIXTURE_RUN], "mine.keras"),
        (["import", ROOT / "tests/reference/zip.pth"], "mine.keras"),
        (["compare", FIXTURE_RUN], "mine.tex"),
        (["report", FIXTURE_RUN], "mine.html"),
    ],
)
def test_a_file_at_out_is_moved_aside(words, out, capsys):
    Path(out).write_text("a month's work")
    assert command(*words, "--out", out) == 0
    [kept] = Path("superseded").glob(f"*/{out}")
    assert kept.read_text() == "a month's work" and str(kept.parent) in capsys.readouterr().err
    assert Path(out).stat().st_size > 100


def test_no_command_replaces_a_run_s_model(capsys):
    run = Path(shutil.copytree(FIXTURE_RUN, "experiments/run"))
    Path("link").symlink_to(run / "models/final")
    before = (run / "models/final/b2a.keras").read_bytes()
    for out in (run / "models/final/b2a.keras", "link/b2a.keras", run / "models/best/a2b.keras"):
        assert command("export", FIXTURE_RUN, "--out", out) == 2
        assert command("import", ROOT / "tests/reference/zip.pth", "--out", out) == 2
    assert capsys.readouterr().err.count("keeps its own models") == 6
    assert (run / "models/final/b2a.keras").read_bytes() == before


@pytest.fixture
def unfinished():
    run = Path(shutil.copytree(FIXTURE_RUN, "experiments/run"))
    shutil.rmtree(run / "models")
    return run


def test_a_checkpoint_may_be_pruned_while_tensorflow_loads(unfinished, monkeypatch):
    picture("a.png", 10)
    expected = cr.load(unfinished)("a.png")
    prune = lambda *_: shutil.rmtree(unfinished / "checkpoints")  # noqa: E731
    monkeypatch.setattr("cyclegan_runner._internal.entry.commands.translate.connect_if_gpu", prune)
    assert command("translate", unfinished, "a.png", "--out", "out", "--cycle") == 0
    np.testing.assert_array_equal(Image.open("out/a.png"), expected)


def test_a_model_is_found_while_checkpoints_come_and_go(unfinished, capsys):
    def save_and_prune():
        for step in range(60):
            copy = shutil.copytree(FIXTURE_RUN / "checkpoints/epoch-0002", unfinished / "checkpoints/.new")
            copy.rename(copy.with_name(f"step-{step:08d}"))
            for old in sorted(unfinished.glob("checkpoints/[!.]*"))[:-1]:
                discard(old)

    (run := threading.Thread(target=save_and_prune)).start()
    while run.is_alive():
        assert find_models(str(unfinished))["a2b"].arrays
    assert not capsys.readouterr().err


def test_a_huge_pytorch_file_is_refused_unread(capsys):
    with Path("huge.pth").open("wb") as file:
        file.write(struct.pack("2s", b"PK"))
        file.truncate(2 * 10**9)
    assert command("import", "huge.pth", "--out", "model.keras") == 2
    assert "2.00 GB, over the limit of 1 GB" in capsys.readouterr().err
