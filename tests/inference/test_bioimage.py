"""BioImage.IO packages, through that community's own library. It is given open files, so it asks no server."""

import dataclasses
import io
import zipfile
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tifffile
import yaml
from bioimageio import core
from support.files import negating_model, noise, write_nifti
from support.launch import TINY, command, shared, train
from support.scans import write_pairs

import cyclegan_runner as cr
from cyclegan_runner._internal.results.inference.saved import save_model
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import Card

CONFIG = TINY.with_name("tiny-regression.yml")
AUTHOR = "<b>Lab: {{ 7 }} & co"


def package_of(model="model.keras"):
    assert command("export", model, "--out", "ü.zip", "--author", AUTHOR, "--licence", "cc-by-4.0") == 0
    described = core.load_description(zipfile.ZipFile("ü.zip"))
    summary = core.test_model(described)
    assert summary.status == "passed", summary.errors
    return described


def predict(package, pixels):
    return core.predict(model=package, inputs={"image": pixels[None]}).members["output"].data.values[0]


def save_blurring_model(source, target, shape=(None, None), **card):
    """Its result depends on padding, on where a window lies and on flips, as a trained network's does."""
    keras.utils.set_random_seed(0)
    image = keras.Input((*shape, source.channels))
    if len(shape) == 2:
        x = keras.layers.GroupNormalization(-1)(keras.layers.Conv2D(4, 5, 4, "same")(image))
        x = keras.layers.Concatenate()([keras.layers.UpSampling2D(4)(x), image])
        output = keras.layers.Conv2D(target.channels, 3, padding="same")(x)
    else:
        output = keras.layers.Conv3D(target.channels, 3, padding="same")(image)
    domains = {"source": dataclasses.asdict(source), "target": dataclasses.asdict(target)}
    save_model(keras.Model(image, output), Card.parse(domains | card), Path("model.keras"))


def test_a_stack_of_channels_gives_what_translate_gives(no_report):
    neurons = shared("datasets/neurons")
    run = train(f"dataset.path={neurons}", "dataset.image_size=32", "evaluation.freq=2", config=CONFIG)
    package, [file] = package_of(run.path), (neurons / "testA").iterdir()
    np.testing.assert_allclose(
        predict(package, np.moveaxis(tifffile.imread(file), 0, 2)), cr.load(run.path)(file), atol=1
    )

    assert (package.authors[0].name, package.license) == (AUTHOR, "CC-BY-4.0")
    readme = zipfile.ZipFile("ü.zip").read("README.md").decode()
    assert f"| `mae` | {run.rows[-1]['eval/a2b/mae']:.4g} |" in readme and "13 channel(s) of uint16" in readme


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (Intensity(3), Intensity(3, classes=((0, 0, 0), (255, 0, 0), (90, 200, 170)))),
        (Intensity(2, "uint16", ((0, 50), (100, 400)), open_ended=True), Intensity(2, "int16", ((-5, 0), (9, 3000)))),
        (Intensity(1, "float32", (5, 90), own_range=True), Intensity(1, "float32", (0, 9), open_ended=True)),
        (Intensity(3, "uint16", (0, 90), own_range=True, per_channel=True), Intensity(1, "uint8", open_ended=True)),
        (Intensity(1, "float32", (110.3, 190.7), bounds=(-3, 2)), Intensity(1, "float32", (0, 9), bounds=(-3, 23))),
    ],
    ids=["labels", "a range for each channel", "own range", "each channel's own range", "unclipped"],
)
def test_a_picture_of_any_size_gives_what_translate_gives(source, target):
    save_blurring_model(source, target)
    package, translate = package_of(), cr.load("model.keras")
    speckled, saturated, few = (noise((61, 47, source.channels), source.dtype, seed=seed) for seed in range(3))
    speckled[:20], speckled[30, 30], saturated[:, :9], few[:], few[5:7, 5:8] = 0, 255, 255, 7, 200
    for pixels in (speckled, saturated, few, saturated // 4 + 150, speckled[25:28, :5]):
        found, wanted = predict(package, pixels), translate(pixels, "native")
        np.testing.assert_allclose(found, wanted, atol=1e-3 if target.dtype == "float32" else 1)
        assert target.dtype == "float32" or np.mean(found == wanted) > 0.99


@pytest.mark.parametrize(
    ("shape", "card"),
    [
        ((None, None), {"pixel_size": (1, "mm")}),
        ((None, None), {"pixel_size": (1, "mm"), "averages_flips": True}),
        ((3, None, None), {"crop": (8, 8), "slab": {"depth": 3}}),
        ((None, None, None), {"crop": (8, 12), "slab": {"depth": 4}, "averages_flips": True}),
    ],
    ids=["2-D", "2-D with flips", "2.5-D", "3-D"],
)
def test_a_volume_of_any_size_gives_what_translate_gives(shape, card):
    mr = Intensity(1, "int16", (0, 900), own_range=True, per_channel=True)
    save_blurring_model(mr, Intensity(1, "int16", (-1000, 3000)), shape, **card)
    package, translate = package_of(), cr.load("model.keras")
    for size in ((9, 21, 19), (2, 7, 30)):
        volume = noise((*size, 1), "int16", 0, 200) * np.int16(np.arange(1, size[0] + 1)).reshape(-1, 1, 1, 1)
        write_nifti("volume.nii", volume[..., 0].T)
        np.testing.assert_allclose(predict(package, volume), translate("volume.nii", "native"), atol=1)


def test_a_package_leaves_fiji_nothing_to_misread():
    """JDLL needs an id, takes `scale` for a ratio of sizes, pads by the halo, and scales all channels as the first."""
    negating_model(Intensity(2, "uint16", ((0, 100), (200, 900))), pixel_size=(0.5, "µm"))
    found = predict(package_of(), np.uint16([[[50, 300], [250, 0]]]))
    assert found.tolist() == [[[150, 700], [0, 900]]]
    archive = zipfile.ZipFile("ü.zip")
    text, model = archive.read("rdf.yaml").decode(), onnx.load_from_string(archive.read("weights.onnx"))
    description = yaml.safe_load(text)
    assert description["id"] and "0.5 µm" in description["description"]
    assert not any(f"{key}:" in text for key in ("scale", "halo", "processing"))
    assert [axis["size"] for axis in description["inputs"][0]["axes"][1:3]] == [{"min": 1, "step": 1}] * 2
    assert model.ir_version <= 8 and model.opset_import[0].version <= 17  # The limits of ONNX Runtime 1.12.


@pytest.mark.parametrize(
    "size", ["dataset.neighbours=1", pytest.param("dataset.image_size=[4,16,16]", marks=pytest.mark.slow)]
)
def test_a_private_run_s_package_has_no_picture_and_no_name_of_its_data(size, no_report):
    write_pairs("Zzyzx")
    run = train(size, "dataset.path=Zzyzx", "exp.name=Zzyzx", "evaluation.freq=2", config=CONFIG)
    package_of(run.path)
    archive = zipfile.ZipFile("ü.zip")
    assert set(archive.namelist()) == {"rdf.yaml", "README.md", "weights.onnx", "test_input.npy", "test_output.npy"}
    assert not any(word in archive.read(name) for name in archive.namelist() for word in (b"Zzyzx", b".nii"))
    assert np.mean(np.load(io.BytesIO(archive.read("test_input.npy"))) == 0) < 0.02  # Half of each scan is air.
    assert yaml.safe_load(archive.read("rdf.yaml"))["name"] == "_ model"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["m.zip", "--licence", "MIT"], "states its authors"),
        (["m.zip", "--author", "Lab", "--licence", "CC BY"], "no SPDX identifier"),
        (["m.zip", "--author", "Lab", "--licence", "MIT OR Apache-2.0"], "no SPDX identifier"),
        (["m.zip", "--author", "One/Other", "--licence", "MIT"], "no slash"),
        (["m.onnx", "--author", "Lab"], "are for a BioImage.IO package"),
    ],
)
def test_mistakes(flags, message, capsys):
    assert command("export", "model.keras", "--out", *flags) == 2
    assert message in capsys.readouterr().err
