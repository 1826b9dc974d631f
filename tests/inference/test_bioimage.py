"""BioImage.IO packages, through that community's own library. It is given open files, so it asks no server."""

import dataclasses
import io
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tifffile
import yaml
from bioimageio import core
from bioimageio.core.digest_spec import create_sample_for_model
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


def predict(package, pixels, **options):
    return core.predict(model=package, inputs={"image": pixels[None]}, **options).members["output"].data.values[0]


def test_a_stack_of_channels_gives_what_translate_gives(no_report):
    neurons = shared("datasets/neurons")
    run = train(f"dataset.path={neurons}", "dataset.image_size=32", "evaluation.freq=2", config=CONFIG)
    package, [file] = package_of(run.path), (neurons / "testA").iterdir()
    raw, wanted = np.moveaxis(tifffile.imread(file), 0, 2), cr.load(run.path)(file)
    with core.create_prediction_pipeline(package) as pipeline:
        sample = create_sample_for_model(package, inputs={"image": raw[None]})
        whole = pipeline.predict_sample_without_blocking(sample, skip_input_padding=True, skip_output_cropping=True)
    np.testing.assert_allclose(whole.members["output"].data.values[0], wanted, atol=10)  # Of 65,535.
    np.testing.assert_allclose(predict(package, raw, blocksize_parameter=40)[8:-8, 8:-8], wanted[8:-8, 8:-8], atol=10)

    assert package.outputs[0].axes[-1].channel_names == ["DAPI", "MAP2", "NFH"]
    assert (package.authors[0].name, package.license) == (AUTHOR, "CC-BY-4.0")
    readme = zipfile.ZipFile("ü.zip").read("README.md").decode()
    assert f"| `mae` | {run.rows[-1]['eval/a2b/mae']:.4g} |" in readme and "13 channel(s) of uint16" in readme


@pytest.mark.parametrize("intensity", [Intensity(3), Intensity(2, "float32", (5, 90), own_range=True)], ids=str)
def test_pictures_are_scaled_as_translate_scales_them(intensity):
    negating_model(intensity, crop=(16, 16))
    pixels = noise((40, 30, intensity.channels), intensity.dtype)
    found = predict(package_of(), pixels, blocksize_parameter=9)
    np.testing.assert_allclose(found, cr.load("model.keras")(pixels), atol=0.01)


def test_a_3d_model_states_its_voxels_and_works_in_tiles():
    slab, ct = keras.Input((None, None, None, 1)), dataclasses.asdict(Intensity(1, "int16", (-1000, 3000)))
    card = {"crop": (16, 16), "slab": {"depth": 8, "slice_spacing": 3}, "pixel_size": (1, "mm")}
    network = keras.Model(slab, keras.layers.Rescaling(-1)(slab))
    save_model(network, Card.parse({"source": ct, "target": ct, **card}), Path("model.keras"))
    package, volume = package_of(), noise((10, 20, 18, 1), "int16", -1000, 3000)
    assert [(axis.id, axis.scale, axis.unit) for axis in package.inputs[0].axes[1:3]] == [
        ("z", 3, "millimeter"),
        ("y", 1, "millimeter"),
    ]
    write_nifti("volume.nii", volume[..., 0].T)
    np.testing.assert_allclose(predict(package, volume, blocksize_parameter=0), 2000 - volume, atol=0.01)
    np.testing.assert_array_equal(cr.load("model.keras")("volume.nii"), 2000 - volume)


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
