"""translate, tiling, export and import."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.launch import BIN, FIXTURE_RUN, ROOT, command, main
from support.seeded import seeded, seeded_weights

from cyclegan_runner._internal.results.inference.saved import Saved, save_model
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.services.pictures.single import read_image
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner.models.networks import light, resnet, unet
from cyclegan_runner.utils.schema import GeneratorConfig

REFERENCE = ROOT / "tests/reference"
MODEL = FIXTURE_RUN / "models/final/a2b.keras"
PICTURE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


def save(name, size=(16, 16)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(PICTURE).resize(size).save(name)


def mosaic(rows, columns):
    """Emoji, with a dark band and an empty one, so that no tile is typical of the whole."""
    files = sorted((ROOT / "datasets/demo/trainB").iterdir())
    image = np.vstack(
        [np.hstack([read_image(files[(r * columns + c) % 336]) for c in range(columns)]) for r in range(rows)]
    )
    image[: 16 * rows] //= 4
    image[:, -16 * columns :] = (90, 150, 230)
    return image


@pytest.fixture(scope="module")
def translator():
    return ImageTranslator.open(FIXTURE_RUN)


@pytest.mark.parametrize("model", [FIXTURE_RUN, FIXTURE_RUN / "checkpoints/epoch-0002", MODEL.with_name("b2a.keras")])
def test_each_form_of_model_gives_keras_s_own_result(model):
    save("in.png")
    assert command("translate", model, "in.png", "--out", "out", "--direction", "b2a") == 0
    expected = keras.saving.load_model(MODEL.with_name("b2a.keras"))(PICTURE[None] / 127.5 - 1)[0]
    np.testing.assert_allclose(Image.open("out/in.png"), (expected + 1) * 127.5, atol=0.51)


@settings(max_examples=25)
@given(st.integers(1, 45), st.integers(1, 45), st.sampled_from(["trained", "native"]))
def test_any_size_without_retracing(translator, height, width, scale):
    result = translator(np.resize(PICTURE, (height, width, 3)), scale)
    assert result.shape == (height, width, 3) and result.dtype == np.uint8
    assert translator._engine._keras()._any_size._function.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("upsample", ["transpose", "resize", "blur"])
def test_every_kind_of_upsampling_runs_at_any_size(upsample):
    network = resnet(GeneratorConfig(filters=2, blocks=0, upsample=upsample), 3, 3)
    expected = (np.asarray(network(PICTURE[None] / 127.5 - 1))[0] + 1) * 127.5
    np.testing.assert_allclose(ImageTranslator(Saved(network, Card()))(PICTURE), expected, atol=0.51)


def test_folders_name_clashes_and_a_bad_file(capsys):
    for name in ("in/a.png", "in/a.jpg", "in/sub/b.tiff", "more/a.png"):
        save(name, (40, 33))
    Path("in/bad.png").write_bytes(b"nothing")
    for _ in range(2):  # The second time, the results lie among the inputs.
        assert command("translate", FIXTURE_RUN, "in", "more", "--out", "in/out", "--scale", "trained") == 1
    written = sorted(str(path.relative_to("in/out")) for path in Path("in/out").rglob("*.*"))
    assert written == [".results", "a.jpg", "in/a.png", "more/a.png", "sub/b.tif"]
    printed = capsys.readouterr()
    assert "bad.png" in printed.err and "4 image(s) will be shrunk" in printed.out


def test_no_input_is_overwritten(capsys):
    save("in/a.png")
    before = Path("in/a.png").read_bytes()
    Path("alias").symlink_to("in")
    assert command("translate", FIXTURE_RUN, "in", "--out", "alias") == 2
    assert "would be overwritten" in capsys.readouterr().err and Path("in/a.png").read_bytes() == before


def test_an_unfinished_run_gives_its_newest_checkpoint(capsys):
    shutil.copytree(FIXTURE_RUN, "run", ignore=shutil.ignore_patterns("models"))
    assert command("export", "run", "--out", "model.keras") == 0
    assert "epoch-0002" in capsys.readouterr().out
    assert command("export", "model.keras", "--direction", "b2a", "--out", "x.onnx") == 2


@pytest.mark.parametrize(
    ("make", "shape", "tile", "mean_levels"),
    [
        (lambda: resnet(GeneratorConfig(filters=4, blocks=2), 3, 3), (3, 4), 50, 0.01),
        (
            lambda: light(GeneratorConfig(filters=4, blocks=1, upsample="blur", downsample="blur"), 3, 3),
            (3, 3),
            40,
            0.01,
        ),
        (lambda: unet(GeneratorConfig(filters=4, blocks=3), 3, 3), (3, 3), 64, 0.01),
        (lambda: resnet(GeneratorConfig(filters=8, blocks=2), 3, 3), (16, 18), 256, 2),  # With estimated statistics.
    ],
)
def test_tiles_leave_no_seam(make, shape, tile, mean_levels):
    keras.utils.set_random_seed(0)
    network, image = make(), mosaic(*shape)
    if network.name == "unet":
        network.set_weights(seeded_weights([weight.shape for weight in network.weights], 0))
    whole = np.rint((np.asarray(network(image[None] / 127.5 - 1))[0] + 1) * 127.5)
    error = np.abs(ImageTranslator(Saved(network, Card()))(image, "native", tile) - whole)
    assert error.mean() < mean_levels and whole.std() > 3
    if mean_levels < 1:
        assert error.max() <= 1


def attention(x):
    return keras.layers.MultiHeadAttention(1, 2, attention_axes=(1, 2))(x, x)


def squeeze_and_excite(x):
    return x * keras.layers.GlobalAveragePooling2D(keepdims=True)(x)


def attention_by_hand(x):
    weights = keras.ops.softmax(keras.ops.einsum("bhic,bhjc->bhij", x, x))
    return keras.ops.einsum("bhij,bhjc->bhic", weights, x)


@pytest.mark.parametrize(
    "block", [attention, squeeze_and_excite, attention_by_hand, keras.layers.GroupNormalization(1)]
)
def test_a_network_that_looks_at_the_whole_image_is_not_tiled(block, capsys):
    x = keras.Input((None, None, 3))
    inner = keras.Model(x, block(keras.layers.Conv2D(3, 3, padding="same")(x)))
    keras.Model(x, keras.ops.tanh(inner(x))).save("model.keras")
    save("in.png")
    assert command("translate", "model.keras", "in.png", "--out", "out", "--tile", 8) == 2
    assert "looks at the whole image" in capsys.readouterr().err and not Path("out").exists()
    assert command("translate", "model.keras", "in.png", "--out", "out") == 0


def test_saved_models_open_in_keras_3_5_without_this_project():
    if subprocess.run([BIN / "uv", "pip", "install", "-q", "--no-deps", "--target", "old", "keras==3.5.0"]).returncode:
        pytest.skip("Keras 3.5 cannot be downloaded")
    networks = {
        "light": light(GeneratorConfig(filters=2, blocks=1, upsample="resize", dropout=True), 3, 3),
        "cut": resnet(GeneratorConfig(filters=2, blocks=0, upsample="blur", downsample="blur", init="xavier"), 3, 3),
        "unet": unet(GeneratorConfig(filters=2, blocks=3), 3, 3),
    }
    for name, network in networks.items():
        save_model(network, Card(), Path(f"{name}.keras"))
    np.save("x.npy", x := seeded((1, 16, 24, 3), 0))
    script = f"""
import keras, numpy as np
assert keras.__version__ == "3.5.0"
np.savez("y", **{{name: keras.saving.load_model(name + ".keras")(np.load("x.npy")) for name in {list(networks)}}})
"""
    main("-c", script, program=[sys.executable], env={"PYTHONPATH": "old"})
    for name, network in networks.items():
        np.testing.assert_allclose(np.load("y.npz")[name], network(x), atol=1e-5)


def test_onnx_has_free_height_and_width():
    assert command("export", FIXTURE_RUN, "--out", "model.onnx") == 0
    session, image = onnxruntime.InferenceSession("model.onnx"), seeded((2, 20, 44, 3), 0)
    np.testing.assert_allclose(session.run(None, {"image": image})[0], keras.saving.load_model(MODEL)(image), atol=1e-4)


@pytest.mark.parametrize("name", ["zip", "legacy"])
def test_official_generators_match_pytorch(name):
    assert command("import", REFERENCE / f"{name}.pth", "--out", "model.keras") == 0
    output = keras.saving.load_model("model.keras")(seeded((1, 20, 28, 3), 12))
    np.testing.assert_allclose(output, np.load(REFERENCE / "official_outputs.npz")[name], atol=1e-4)
    assert "torch" not in sys.modules


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("it-ran",)


def test_import_runs_nothing_and_refuses_other_files(capsys):
    Path("trap.pth").write_bytes(pickle.dumps(MakesAFolder(), 2))
    Path("cut.pth").write_bytes((REFERENCE / "legacy.pth").read_bytes()[:-50])
    for file in ("trap.pth", "cut.pth", REFERENCE / "discriminator.pth"):
        assert command("import", file, "--out", "model.keras") == 2
    assert "only plain tensors are loaded" in capsys.readouterr().err
    assert not Path("it-ran").exists() and not Path("model.keras").exists()
