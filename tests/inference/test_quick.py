"""On a CPU, a saved generator runs in ONNX Runtime, and gives what Keras gives."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image
from support.launch import ROOT, train
from support.seeded import seeded

import cyclegan_runner as cr
from cyclegan_runner._internal.ground.log import console
from cyclegan_runner._internal.ground.methods.networks import GENERATORS
from cyclegan_runner._internal.results.inference.quick import Quick, open_model
from cyclegan_runner._internal.results.inference.saved import load_model, save_model
from cyclegan_runner._internal.results.inference.tiling import Geometry
from cyclegan_runner._internal.services.runs.find_model import find_model
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner._internal.training.closing import closed_at_first
from cyclegan_runner._internal.training.expected_error import hiding_second_half
from cyclegan_runner._internal.training.second_input import opened
from cyclegan_runner.models import _feature_generators as on_features
from cyclegan_runner.models import networks
from cyclegan_runner.models.faithful import _correcting
from cyclegan_runner.models.plain_unet import plain_unet
from cyclegan_runner.utils.schema import GeneratorConfig

CARD = Card.parse({"source": {"channels": 3}, "target": {"channels": 3}, "keeps_detail": True})
slow = pytest.mark.slow


def built(function, outputs=3, **keys):
    return function(GeneratorConfig(**{"filters": 4, "blocks": 2} | keys), 3, outputs)


NETWORKS = {
    "resnet": lambda: built(networks.resnet, dropout=True),
    "light": lambda: built(networks.light, upsample="blur", downsample="blur"),
    "unet": lambda: built(networks.unet, blocks=3),
    "plain_unet": lambda: hiding_second_half(_correcting(built(plain_unet, 6), inverts=True)),
    "pretrained": lambda: closed_at_first(built(on_features.pretrained, noise=4, redraws=True, stages=3), (32, 32)),
    "pretrained_unet": lambda: built(on_features.pretrained_unet),
    "projected": lambda: built(on_features.generator),
    "painter": lambda: built(on_features.painter),
}


def saved_as_file(network):
    save_model(network, CARD, Path("model.keras"))
    return open_model(*find_model("model.keras", None)), load_model(*find_model("model.keras", None))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=slow if name in ("pretrained_unet", "projected", "painter") else ())
        for name in GENERATORS
    ],
)
def test_every_built_in_generator_gives_what_keras_gives_and_has_the_same_digest(name):
    network, rng = NETWORKS[name](), np.random.default_rng(0)
    for weight in network.weights:
        inputs = np.prod(weight.shape[:-1]) if weight.ndim > 1 else 25
        weight.assign(
            rng.normal(size=weight.shape) / inputs**0.5 / 2 + 2 * (weight.name in ("moving_variance", "gamma"))
        )
    quick, plain = saved_as_file(network)
    assert isinstance(quick, Quick) and quick.sha256() == plain.sha256()
    assert quick.multiple == Geometry.of(network).multiple
    images = seeded((2, 64, 96, 3), 1)
    expected = np.asarray(network(images))
    assert expected.std() > 0.01
    np.testing.assert_allclose(quick.run(images, quick.second), expected, atol=1e-4)
    if quick.second:
        other = seeded((4,), 2)
        expected = opened(network)([images, np.stack([other] * 2)])
        np.testing.assert_allclose(quick.run(images, [other]), expected, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: layers.Conv2D(3, 3, padding="same", dilation_rate=2)(x),
        lambda x: layers.Conv2D(3, 1, activation="gelu")(x),
        lambda x: layers.Conv2D(3, 1, dtype="mixed_float16")(x),
        lambda x: layers.GroupNormalization(1)(x),
        lambda x: layers.Dropout(0.5)(x, training=True),
        lambda x: layers.Add()([x, x, x]),
        lambda x: (twice := layers.Conv2D(3, 1))(twice(x)),
        lambda x: keras.ops.flip(x, axis=1),
    ],
)
def test_any_other_network_is_left_to_keras(change):
    image = keras.Input((None, None, 3))
    save_model(keras.Model(image, change(image)), CARD, Path("model.keras"))
    assert not isinstance(open_model(*find_model("model.keras", None)), Quick)


@pytest.mark.usefixtures("no_report")
def test_the_command_needs_no_tensorflow_and_is_within_a_grey_level():
    run = train("trainer.num_epochs=1", "trainer.average=ema")
    Image.fromarray(pixels := np.uint8(127 + 100 * seeded((32, 48, 3), 0))).save("photo.png")
    for path in (run.path, run.path / "checkpoints/epoch-0001"):
        words = [ROOT / "main.py", "translate", path, "photo.png", "--out", path.name, "--scale", "native"]
        said = subprocess.run([sys.executable, "-X", "importtime", *words], capture_output=True, text=True, check=True)
        assert "onnxruntime" in said.stderr and "tensorflow" not in said.stderr
        expected = keras.saving.load_model(run.path / "models/final/a2b.keras")(pixels[None] / 127.5 - 1)[0]
        np.testing.assert_allclose(Image.open(f"{path.name}/photo.png"), (expected + 1) * 127.5, atol=0.51)


def test_a_variant_needs_no_tensorflow_either():
    image, noise = keras.Input((None, None, 3)), keras.Input((3,))
    tinted = keras.Model(
        [image, noise], layers.Activation("tanh")(layers.Add()([image, layers.Reshape((1, 1, 3))(noise)]))
    )
    save_model(closed_at_first(tinted, (16, 16)), CARD, Path("model.keras"))
    Image.fromarray(pixels := np.uint8(127 + 100 * seeded((16, 16, 3), 0))).save("photo.png")
    words = [
        ROOT / "main.py",
        "translate",
        "model.keras",
        "photo.png",
        "--out",
        "out",
        "--seed",
        "7",
        "--scale",
        "native",
    ]
    said = subprocess.run([sys.executable, "-X", "importtime", *words], capture_output=True, text=True, check=True)
    assert "tensorflow" not in said.stderr
    expected = np.tanh(pixels / 127.5 - 1 + np.random.RandomState(7).standard_normal(3))
    np.testing.assert_allclose(Image.open("out/photo.png"), (expected + 1) * 127.5, atol=0.51)


def test_onnx_runtime_s_telemetry_is_off_before_it_loads():
    """The library here is a stand-in that reports what it finds, so that nothing can be sent."""
    Path("onnxruntime.py").write_text("import os; raise SystemExit(os.environ.get('ORT_DISABLE_TELEMETRY'))")
    save_model(NETWORKS["unet"](), CARD, Path("model.keras"))
    program = "import cyclegan_runner as cr; cr.load('model.keras')"
    settings = os.environ | {"PYTHONPATH": f".:{ROOT}", "ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True).stderr.strip() == b"1"


@pytest.mark.parametrize(("filters", "passes_in_onnx"), [(32, 2), (16, 4)])
def test_much_work_with_a_wide_network_goes_on_in_tensorflow(filters, passes_in_onnx, monkeypatch):
    save_model(built(networks.resnet, filters=filters, blocks=1), CARD, Path("model.keras"))
    monkeypatch.setattr("cyclegan_runner._internal.results.inference.quick._PIXELS_WORTH_TENSORFLOW", 2 * 16 * 16)
    passes, run = [], Quick.run
    monkeypatch.setattr(Quick, "run", lambda *arguments: passes.append(1) or run(*arguments))
    translate, image = cr.load("model.keras"), np.uint8(127 + 100 * seeded((16, 16, 3), 0))
    first, *_, last = (translate(image, "native").astype(int) for _ in range(4))
    assert len(passes) == passes_in_onnx and np.abs(first - last).max() <= 1


def test_a_warning_from_another_thread_survives_the_loading_of_tensorflow(capfd):
    with console.native_stderr_hidden():
        (thread := threading.Thread(target=console.log.warning, args=["a.png is damaged"])).start()
        thread.join(0.2)
        assert thread.is_alive()
    thread.join()
    assert "a.png is damaged" in "".join(capfd.readouterr())
