"""The base trainer's parts, and each method through a whole run."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.launch import PAIRS, ROOT, TINY, TOY, Run, assert_identical, build, command, main, train
from support.steps import step_on

from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.step.schedule import lr_factor
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.trainers._gan_trainer import ImagePool
from cyclegan_runner.utils.schema import TrainerConfig

METHODS = {
    "cut": [
        *("model.structure=cut", "model.discriminator.spectral_norm=true", "model.gan_loss=hinge"),
        *("model.diffaugment=[color, translation, cutout]", "trainer.dis_steps=2", "trainer.average=swa"),
    ],
    "fastcut": ["model.structure=fastcut", "trainer.gen_steps=2", "model.generator.optimizer=rmsprop"],
    "pix2pix": ["model.structure=pix2pix", *PAIRS, "model.generator.blocks=4", "model.generator.upsample=resize"],
}


def take_step(trainer, index):
    step_on(trainer, {"x": trainer.data_loader.sample(index)["x"][None]})
    return trainer.model.networks["toy"].get_weights()[0]


@pytest.mark.parametrize("method", [pytest.param(m, marks=pytest.mark.slow) if "cut" in m else m for m in METHODS])
def test_each_method_resumes_exactly_translates_and_exports(method):
    run = train(*METHODS[method])
    unbroken = run.arrays("epoch-0002")
    assert unbroken["optimizers/discriminator/000"] == (12 if method == "cut" else 6)
    assert unbroken["optimizers/generator/000"] == (12 if method == "fastcut" else 6)
    train(checkpoint=1)
    assert_identical(run.arrays("epoch-0002"), unbroken)
    Image.new("RGB", (21, 13), "teal").save("odd.png")
    assert command("translate", run.path, "odd.png", "--out", "out", "--scale", "native") == 0
    assert Image.open("out/odd.png").size == (21, 13)
    assert command("export", run.path / "checkpoints/epoch-0001", "--out", "model.onnx") == 0


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("devices", [{"ranks": 2}, {"flags": ["--gpus", 2, "--cpu", "trainer.jit=true"]}])
def test_each_method_on_two_devices(method, devices):
    jit = f"trainer.jit={'flags' in devices}"  # XLA has random streams of its own.
    alone = train(*METHODS[method], jit, "trainer.batch_size=2", "exp.name=alone", "trainer.max_steps=2")
    main(
        "--config",
        TINY,
        *METHODS[method],
        "trainer.max_steps=2",
        *devices.get("flags", []),
        ranks=devices.get("ranks", 0),
    )
    np.testing.assert_allclose(
        list(Run("experiments/tiny").losses.values()), list(alone.losses.values()), rtol=2e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    ("settings", "epochs_done", "expected"),
    [
        ({}, [0, 100, 150, 199], [1, 1, 0.5, 0.01]),
        ({"use_lr_decay": False}, [150], [1]),
        ({"lr_schedule": "cosine"}, [100, 125, 150], [1, (2 + 2**0.5) / 4, 0.5]),
        ({"lr_schedule": "step"}, [99, 100, 149, 150], [1, 0.1, 0.1, 0.01]),
        ({"warmup_epochs": 2}, [0, 1, 2], [0.02, 0.52, 1]),
        ({"scale_lr": "linear"}, [0], [4]),
        ({"scale_lr": "sqrt"}, [0], [2]),
    ],
)
def test_schedules(settings, epochs_done, expected):
    places = [Progress(epoch_size=100, epoch=done + 1) for done in epochs_done]
    assert [lr_factor(TrainerConfig(**settings), place, 4) for place in places] == pytest.approx(expected)


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 4))
def test_the_steps_left_are_the_steps_taken(epoch_size, batch, epochs):
    progress = Progress(epoch_size=epoch_size)
    predicted = progress.steps_left(epochs, batch)
    while progress.epochs_done < epochs:
        progress = progress.advanced(batch)
    assert progress.step == predicted == epochs * -(-epoch_size // batch)


@pytest.mark.parametrize("kind", ["ema", "swa"])
def test_averaged_weights(kind):
    averaging = [
        f"trainer.average={kind}",
        "trainer.average_start_epoch=1",
        *["trainer.average_decay=0.5"] * (kind == "ema"),
    ]
    trainer = build(*averaging, "model.options.optimizer.lr=0.1", "trainer.use_lr_decay=false", config=TOY)
    history = [take_step(trainer, index) for index in range(6)][3:]
    shares = [0.25, 0.25, 0.5] if kind == "ema" else [1 / 3] * 3
    with trainer.averaged_weights():
        np.testing.assert_allclose(
            trainer.model.networks["toy"].get_weights()[0], np.tensordot(shares, history, 1), atol=1e-6
        )
    np.testing.assert_array_equal(trainer.model.networks["toy"].get_weights()[0], history[-1])


@pytest.mark.parametrize(("clip", "measure"), [("clipvalue", lambda x: np.abs(x).max()), ("clipnorm", np.linalg.norm)])
def test_clipping(clip, measure):
    trainer = build(f"model.options.optimizer={{optimizer: sgd, lr: 1, {clip}: 0.01}}", config=TOY)
    before = trainer.model.networks["toy"].get_weights()[0]
    assert measure(take_step(trainer, 0) - before) == pytest.approx(0.01, rel=1e-3)


def test_the_pool_fills_and_then_swaps_half_of_the_time():
    pool, returned = ImagePool(4, 1, (1, 1, 1), Cluster()), []
    exchange = tf.function(lambda fakes, keys: pool.exchange(fakes, Rng(keys)))
    for number in range(400):
        returned.append(int(exchange(np.full((1, 1, 1, 1), number, np.float32), np.int32([[number, 1]]))[0, 0, 0, 0]))
    assert returned[:4] == [0, 1, 2, 3]
    assert 0.42 < np.mean([value != number for number, value in enumerate(returned)]) < 0.58
    kept = pool.state()["images"].ravel().tolist()
    assert sorted(returned[4:] + kept) == list(range(400))


def test_pretrained_weights_with_fresh_optimizers():
    source = train("trainer.num_epochs=1")
    trainer = build("exp.name=next", f"model.pretrained={source.path}", "exp.seed=5")
    state, stored = trainer.state(), source.arrays("epoch-0001")
    assert_identical(*({k: v for k, v in each.items() if k.startswith("weights/")} for each in (state, stored)))
    assert state["optimizers/generator/000"] == 0 and trainer.progress.step == 0

    swapped = build("exp.name=next", f"model.pretrained.b2a={source.path}/models/final/a2b.keras").state()
    np.testing.assert_array_equal(swapped["weights/b2a/000"], stored["weights/a2b/000"])
    official = f"model.pretrained.a2b={ROOT}/tests/reference/zip.pth"
    assert (
        build("exp.name=next", official, "model.generator.filters=2", "model.generator.blocks=2")
        .state()["weights/a2b/001"]
        .any()
    )
    assert build("model.pretrained=gone", checkpoint=1).progress.step == 3


def test_microscopy_data_keeps_its_precision_from_input_to_output(capsys):
    import tifffile

    draw = np.random.default_rng(0)
    for folder in ("data/train/A", "data/train/B"):
        Path(folder).mkdir(parents=True)
    for number in range(3):
        tifffile.imwrite(
            f"data/train/A/{number}.tif", draw.integers(0, 4096, (5, 20, 20), np.uint16), photometric="minisblack"
        )
        tifffile.imwrite(f"data/train/B/{number}.tif", draw.uniform(-3, 7, (20, 20)).astype(np.float32))
    ranges = "dataset.value_range=[[0, 4095], [-3, 7]]"
    run = train(
        "dataset.path=data",
        "dataset.channels=[5, 1]",
        ranges,
        "trainer.num_epochs=1",
        "dataset.data_loader.fit_resize=false",
    )
    assert "identity loss is off" in capsys.readouterr().out and "loss/identity" not in run.rows[0]

    assert command("translate", run.path, "data/train/A", "--out", "out", "--cycle") == 0
    source = tifffile.imread("data/train/A/0.tif").transpose(1, 2, 0) / 4095 * 2 - 1
    expected = np.asarray(keras.saving.load_model(run.path / "models/final/a2b.keras")(source[None]))[0, ..., 0] * 5 + 2
    np.testing.assert_allclose(tifffile.imread("out/0.tif"), expected, atol=1e-4)
    back = tifffile.imread("out/0_cycle.tif")
    assert back.shape == (20, 20, 5) and back.dtype == np.uint16 and back.max() <= 4095 and len(np.unique(back)) > 256


def test_a_profile_is_captured():
    run = train("trainer.profile=true", config=TOY)
    [trace] = run.path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    assert b"ResourceApplyAdam" in trace.read_bytes()


@pytest.mark.slow
def test_the_classifier_example(bot):
    example = ROOT / "examples/classifier.yml"
    run = train(config=example)
    scored = {row["epoch"]: row["eval/accuracy"] for row in run.rows if "eval/accuracy" in row}
    assert list(scored) == [2, 3, 4] and max(scored.values()) > 0.9
    assert f"Best classifier: epoch {max(scored, key=scored.get)}, accuracy" in bot.last
    assert keras.saving.load_model(run.path / "models/best/classifier.keras").output_shape == (None, 2)
    unbroken = run.arrays("epoch-0004")
    train(config=example, checkpoint=3)
    assert_identical(run.arrays("epoch-0004"), unbroken)
    assert list(run.path.glob("source/*/examples/classifier.py"))


@pytest.mark.parametrize("flags", [["--horovod"], pytest.param(["--gpus", 2, "--cpu"], marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_classifier_example_on_two_devices_in_mixed_precision(flags):
    settings = [
        "trainer.num_epochs=2",
        "trainer.steps_per_epoch=4",
        "trainer.precision=mixed_float16",
        "dataset.image_size=16",
    ]
    hashes = f"trainer.callbacks.hash.use={ROOT}/tests/plugins/toy.py:WeightsHash"
    main("--config", ROOT / "examples/classifier.yml", *settings, hashes, *flags, ranks=2 * ("--horovod" in flags))
    run = Run("experiments/classifier")
    assert 0 <= run.rows[-1]["eval/accuracy"] <= 1
    assert len({file.read_text() for file in Path().glob("weights-*.txt")}) == 1
    assert json.loads((run.path / "status.json").read_text())["state"] == "finished"
