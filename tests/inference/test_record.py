"""After any sequence of `translate` calls and kills, each result is its input's, and nothing is gone."""

import os
import random
import shutil
import stat
import sys
from pathlib import Path

import keras
import numpy as np
import pydicom
import pytest
from PIL import Image
from support.files import at, negating_model, write_dicom
from support.launch import ROOT, Launch, command

from cyclegan_runner._internal.results.inference.saved import save_model
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import Card

GREY = Intensity(1, "uint8", (0, 255))
# Each file is one flat shade of its own, so a result shows which input and which model it has come from.
PHOTOS = {"a/x.png": 10, "b/x.png": 12, "c/x.png": 14, "c/y.png": 16, "c/y.bmp": 18, "b/sub/z.png": 20}
SERIES = {
    f"{patient}/IM{z}.dcm": first + 2 * z
    for patient, first, count in (("p", 40, 4), ("q", 60, 2))
    for z in range(count)
}
SHADES = PHOTOS | SERIES
MEANINGS = {
    **{shade: (name, "same") for name, shade in SHADES.items()},
    **{255 - shade: (name, "negative") for name, shade in SHADES.items()},
}
KILLED_AT_THE_NTH_MOVE = f"""
import os, sys
sys.path.insert(0, {str(ROOT)!r})
left = [int(sys.argv.pop(1))]
def count(event, _):
    left[0] -= event in ("os.rename", "os.remove")
    if left[0] == 0:
        os.kill(os.getpid(), 9)
import main, tensorflow
sys.addaudithook(count)
main.main()
"""


@pytest.fixture
def inputs():
    for name, shade in PHOTOS.items():
        Image.new("L", (8, 8), shade).save(at(name))
    for name, shade in SERIES.items():
        write_dicom(name, np.full((8, 8), shade, np.uint8), series=f"1.{ord(name[0])}", z=shade, bits=8)
    negating_model(GREY, name="negative.keras")
    network = keras.saving.load_model("negative.keras")
    network.set_weights([-network.get_weights()[0]])
    save_model(network, Card.parse({side: vars(GREY) for side in ("source", "target")}), Path("same.keras"))


def meaning(file):
    return MEANINGS[int(np.median(pydicom.dcmread(file).pixel_array if file.suffix == ".dcm" else Image.open(file)))]


def results(folder="out"):
    """Those in place, by path."""
    files = (file.relative_to(folder) for file in Path(folder).rglob("*") if file.suffix in (".png", ".dcm"))
    return {name: meaning(folder / name) for name in files if not str(name).startswith((".", "superseded"))}


def everything():
    files = (file for file in Path("out").rglob("[!.]*") if file.suffix in (".png", ".dcm"))
    return set(map(meaning, files))


def killed_for_real(words, moves, _):
    Launch("-c", KILLED_AT_THE_NTH_MOVE, moves, *words, program=[sys.executable]).wait()


def killed_in_effect(words, moves, monkeypatch):
    """Lets the command end, and then puts back the folder as it was before that move. It saves starting TensorFlow."""
    made = iter(range(1, 1000))

    def counting(move):
        def counted(*arguments, **more):
            if next(made, 0) == moves:
                shutil.copytree("out", "at-the-kill")
            return move(*arguments, **more)

        return counted

    with monkeypatch.context() as patch:
        patch.setattr("cyclegan_runner._internal.results.inference.job_runner._THREADS", 1)
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, counting(getattr(os, name)))
        command(*words)
    if Path("at-the-kill").exists():
        shutil.rmtree("out")
        Path("at-the-kill").rename("out")


@pytest.mark.parametrize(
    ("seed", "kill"),
    [
        *((seed, killed_in_effect) for seed in range(2)),
        *(pytest.param(seed, killed_in_effect, marks=pytest.mark.slow) for seed in range(2, 30)),
        *(pytest.param(seed, killed_for_real, marks=pytest.mark.slow) for seed in range(3)),
    ],
)
def test_random_calls_and_kills(inputs, seed, kill, monkeypatch):
    draw, ever = random.Random(seed), set()
    for _ in range(12):
        given, model = draw.sample([*"abcpq", "c/y.png"], draw.randint(1, 3)), draw.choice(["same", "negative"])
        words = ["translate", f"{model}.keras", *given, "--out", "out", *draw.choice([[], ["--skip-existing"]])]
        if is_killed := draw.random() < 0.4:
            kill(words, draw.randint(1, 16), monkeypatch)
        else:
            assert command(*words) == 0
        found = results()
        for name, (source, _) in found.items():
            assert name.name in (Path(source).name, f"{Path(source).name}.png"), (name, source)
            assert Path(source).parent.parts[-len(name.parts) + 1 :] == name.parent.parts or len(name.parts) == 1
        for folder in {name.parent for name in found}:
            slices = {name: made for name, made in found.items() if name.parent == folder and name.suffix == ".dcm"}
            assert len({pydicom.dcmread("out" / name).SeriesInstanceUID for name in slices}) <= 1
            if slices and not is_killed:
                patient = next(iter(slices.values()))[0][0]
                assert len(slices) == sum(name.startswith(patient) for name in SERIES)
        if not is_killed:
            assert {(name, model) for name in SHADES if name.startswith(tuple(given))} <= set(found.values())
            assert not list(Path("out").glob(".partial*"))
        assert ever <= everything()
        ever |= set(found.values())


def test_a_second_patient_supersedes_the_first_one_whole(inputs):
    for patient in "pq":
        assert command("translate", "same.keras", patient, "--out", "out") == 0
    assert results() == {Path(f"IM{z}.dcm"): (f"q/IM{z}.dcm", "same") for z in range(2)}
    [aside] = Path("out/superseded").iterdir()
    assert results(aside) == {Path(f"IM{z}.dcm"): (f"p/IM{z}.dcm", "same") for z in range(4)}


def test_a_name_does_not_depend_on_what_came_along(inputs, capsys):
    assert command("translate", "same.keras", "b", "c", "--out", "out") == 0
    first = results()
    assert first[Path("b/x.png")][0] == "b/x.png" and first[Path("y.bmp.png")][0] == "c/y.bmp"
    assert command("translate", "same.keras", "a", "b", "c", "--out", "out", "--skip-existing") == 0
    assert results() == first | {Path("x.png"): ("a/x.png", "same")} and "Skipping 5" in capsys.readouterr().out
    assert command("translate", "same.keras", "c/y.bmp", "--out", "alone") == 0
    assert list(results("alone")) == [Path("y.bmp.png")] and not Path("out/superseded").exists()


@pytest.mark.parametrize("change", ["input", "option", "result"])
def test_only_the_same_work_is_skipped(inputs, change, capsys):
    assert command("translate", "same.keras", "a", "--out", "out") == 0
    if change != "option":
        Image.new("L", (8, 8), 12).save("a/x.png" if change == "input" else "out/x.png")
    flags = ["--scale", "native"] if change == "option" else []
    assert command("translate", "same.keras", "a", "--out", "out", "--skip-existing", *flags) == 0
    assert "Skipping 0" in capsys.readouterr().out
    assert len(list(Path("out").glob("superseded/*/x.png"))) == (change != "option")  # That gives the same bytes.


def test_results_beside_their_inputs_are_not_translated_again(inputs):
    Image.new("L", (8, 8), 10).save(at("mine/x.bmp"))
    for model in ("same", "negative", "same"):
        assert command("translate", f"{model}.keras", "mine", "--out", "mine") == 0
    assert sorted(path.name for path in Path("mine").glob("[!.]*")) == ["superseded", "x.bmp", "x.png"]


@pytest.mark.parametrize(
    ("closed", "mode", "expected"), [("p", 0o700, 0o700), ("p/IM1.dcm", 0o640, 0o750), ("p", 0o755, 0o755)]
)
def test_a_new_folder_is_no_more_open_than_the_inputs(inputs, closed, mode, expected):
    Path(closed).chmod(mode)
    assert command("translate", "same.keras", "p", "--out", "out") == 0
    modes = [stat.S_IMODE(Path(name).stat().st_mode) for name in ("out", "out/IM0.dcm", "out/.results")]
    assert modes == [expected, expected & 0o666 & 0o644, expected & 0o644]
