"""The command, Python, the page, the scores of cases and the comparison page give the same values."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from support.files import at, negating_model, noise, write_dicom, write_geotiff
from support.launch import ROOT, command

import cyclegan_runner as cr
from cyclegan_runner._internal.entry.serve.examples import find_examples
from cyclegan_runner._internal.entry.serve.translation import translate as on_the_page
from cyclegan_runner._internal.results.evaluation import case_scorer, plates
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.pictures.intensity import Intensity

RUN = "experiments/stored"


def unpack(name):
    shutil.unpack_archive(ROOT / f"tests/fixtures/written-by-8218dd7/{name}.tar.xz")


def pixels_of(path):
    """As (planes, rows, columns, channels). The fixture's volumes are stored as x, y, z."""
    if ".nii" in path.name:
        return np.asarray(nibabel.load(path).dataobj).T[..., None]
    return np.asarray(Image.open(path))[None]


def spy(monkeypatch, module, name):
    results, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: results.append((given, function(*given))) or results[-1][1])
    return results


@pytest.mark.parametrize("name", ["regression", "pairs"])
def test_all_five_give_the_same_values(name, monkeypatch):
    unpack(name)
    scored, shown = spy(monkeypatch, case_scorer, "result_of"), spy(monkeypatch, plates, "_translated")
    cr.evaluate(RUN)
    (_, pair), of_scores = scored[0]
    translator = cr.load(RUN)
    if name == "pairs":
        files = [Path(f"data/test/{pair.name}.png")]
        offered = find_examples(Dataset(cr.open_run(RUN).config.dataset), "a", translator, Path("scratch"))
        uploads = [example.file for example in offered if example.file.stem == pair.name]
    else:
        files = uploads = [Path(f"data/{pair.name}/{channel}.nii.gz") for channel in ("t2", "t1")]

    assert command("translate", RUN, *files, "--out", "command") == 0
    [written] = Path("command").glob("[!.]*")
    expected = pixels_of(written)
    assert expected.std() > 0 and expected.shape[1:3] == ((32, 32) if name == "pairs" else (24, 20))
    np.testing.assert_array_equal(translator(files).reshape(expected.shape), expected)
    np.testing.assert_array_equal(pixels_of(on_the_page(uploads, translator.saved, Path("page")).file), expected)
    np.testing.assert_array_equal(of_scores, expected)

    shutil.copytree(RUN, "experiments/twin")
    assert command("report", RUN, "experiments/twin", "--out", "both.html") == 0
    (example, *_), of_report = shown[0]
    assert pair.name in str(example.picture.reader.path)
    np.testing.assert_array_equal(of_report, expected[example.plane])


def test_a_list_of_unknown_names_is_taken_in_its_order():
    unpack("regression")
    translator = cr.load(RUN)
    first, second = (shutil.copy(f"data/p0/{old}.nii.gz", f"{new}.nii.gz") for old, new in (("t1", "x"), ("t2", "y")))
    expected = translator(["data/p0/t1.nii.gz", "data/p0/t2.nii.gz"])
    np.testing.assert_array_equal(translator([first, second]), expected)
    assert not np.array_equal(translator([second, first]), expected)
    with pytest.raises(cr.UsageError, match="lacks a channel"):
        translator("data/p0/t1.nii.gz")
    with pytest.raises(cr.UsageError, match="not one case"):
        translator([f"data/{case}/{channel}.nii.gz" for case in ("p0", "p1") for channel in ("t1", "t2")])


def test_a_list_of_slices_is_a_volume():
    negating_model(Intensity(1, "int16", (0, 1000)))
    planes = noise((3, 8, 8), "uint16", 100, 900)
    for z, plane in enumerate(planes):
        write_dicom(f"series/{9 - z}.dcm", plane, z=z)
    np.testing.assert_allclose(cr.load("model.keras")(sorted(Path("series").iterdir()))[..., 0], 1000 - planes, atol=1)


def test_two_photos_are_not_one_case():
    negating_model()
    for name in "ab":
        Image.fromarray(noise((8, 8, 3))).save(at(f"{name}.png"))
    with pytest.raises(cr.UsageError, match="Give one case at a time"):
        cr.load("model.keras")(["a.png", "b.png"])


def test_a_scene_comes_back_as_one_array():
    negating_model(Intensity(1, "uint16", (0, 1000)))
    write_geotiff("scene.tif", bands := noise((1, 70, 50), "uint16", 100, 900))
    np.testing.assert_allclose(cr.load("model.keras")("scene.tif", tile=32)[..., 0], 1000 - bands[0], atol=1)


def test_pairs_are_cut_from_any_working_folder(monkeypatch):
    unpack("pairs")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cr.load(f"../{RUN}")(next(Path("../data/test").iterdir())).shape == (32, 32, 3)


def test_export_from_python():
    negating_model()
    assert cr.export("model.keras", "copy.keras") == Path("copy.keras")
    np.testing.assert_allclose(cr.load("copy.keras")(pixels := noise((8, 8, 3))), 255 - pixels, atol=1)
    with pytest.raises(cr.UsageError, match='Add author="Your Name" and licence="CC-BY'):
        cr.export("model.keras", "package.zip")
