"""The projected method and discriminator: against timm and NumPy, and as users train, resume and export them."""

import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file
from support.launch import PAIRS, ROOT, TINY, Run, assert_identical, build, command, main, train
from support.seeded import blocks, seeded
from support.steps import losses_of_steps, traced_step

import cyclegan_runner as cr
from cyclegan_runner._internal.training.frozen_weights import frozen_in
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._feature_discriminators import heads
from cyclegan_runner.models._feature_generators import generator
from cyclegan_runner.models._layers import clipped
from cyclegan_runner.utils.schema import DiscriminatorConfig, GeneratorConfig

pytestmark = pytest.mark.usefixtures("resnet18", "no_report")
CONFIG = TINY.with_name("tiny-projected.yml")
LAST_STAGE = (3, 3, 256, 256)  # The frozen network has three kernels of this shape, and nothing else has one.
WITHOUT_US = """
import sys, keras, numpy as np
np.save("output.npy", keras.saving.load_model(sys.argv[1])(np.load("input.npy")))
assert "cyclegan_runner" not in sys.modules
"""


@pytest.fixture(scope="module")
def run(resnet18, tmp_path_factory):
    return train(f"exp.experiment_dir={tmp_path_factory.mktemp('projected')}", config=CONFIG)


@pytest.fixture(scope="module")
def network(run):
    return keras.saving.load_model(run.path / "models/final/a2b.keras")


def frozen_copies(arrays):
    return sum(array.shape == LAST_STAGE for array in arrays.values()) / 3


def test_after_training_the_frozen_network_is_still_timm_s(network):
    frozen = frozen_in([network])
    unscaled = keras.Model(frozen.input, [frozen.get_layer(f"tap{number}").input for number in range(4)])
    taps = unscaled(blocks(32, 48, 0)[None] / np.float32(127.5) - 1)
    for tap, expected in zip(taps, np.load(ROOT / "tests/reference/resnet18_taps.npz").values(), strict=True):
        np.testing.assert_allclose(tap[0, ..., ::8], expected, atol=1e-3, rtol=1e-3)


def test_the_losses_match_numpy_and_each_batch_goes_through_the_frozen_network_once(run):
    trainer = build(config=CONFIG, checkpoint=run.path / "checkpoints/epoch-0002")
    model, rng = trainer.model, Rng(np.zeros((2, 2), np.int32))
    frozen, judge = frozen_in(model.networks.values()), model.networks["judge"]
    a, b = (np.stack([trainer.data_loader.sample(index)[domain] for index in range(48)]) for domain in "ab")
    for tap in frozen(np.concatenate([a, b])):
        assert np.abs(np.mean(tap, axis=(0, 1, 2))).max() < 1e-3 and 0.9 < np.std(tap, axis=(0, 1, 2)).max() < 1

    a, b, fake = a[:2], b[:2], model.networks["a2b"](a[:2]).numpy()
    on_real, on_fake = ([scores.numpy() for scores in judge(frozen(images))] for images in (b, fake))
    expected = {
        "adversarial": -np.mean([scores.mean() for scores in on_fake]),
        "features": np.square(frozen(fake)[3] - frozen(a)[3]).mean(),
        "pixels": 0.2 * np.square(fake - a).mean(),
        "discriminator": np.mean([np.maximum(0, 1 + s).mean() for s in (*map(np.negative, on_real), *on_fake)]),
    }
    batch = {"a": tf.constant(a), "b": tf.constant(b)}
    losses, fakes = model.generator_losses(batch, rng)
    losses |= model.discriminator_losses(batch | fakes, rng)[0]
    assert {name: float(losses[name]) for name in expected} == pytest.approx(expected, rel=1e-3)
    assert expected["pixels"] > 1e-6
    pools = [op for op in traced_step(trainer).graph.get_operations() if op.type == "MaxPool"]
    assert sum(op.inputs[0].shape[0] for op in pools) == 3 * trainer.global_batch


def test_a_checkpoint_alone_resumes_exactly_and_translates_without_the_hub(run, network):
    assert frozen_copies(run.arrays("epoch-0001")) == 1
    alone = shutil.copytree(run.path / "checkpoints/epoch-0001", "alone")
    resumed = train("model.features=/no/such/folder", config=CONFIG, checkpoint=alone)
    assert_identical(resumed.arrays("epoch-0002"), run.arrays("epoch-0002"))
    image = blocks(32, 32, 1)
    expected = (network(image[None] / np.float32(127.5) - 1)[0] + 1) * 127.5
    found = cr.load(shutil.copytree(resumed.path / "checkpoints/epoch-0002", "last"))(image)
    assert np.abs(found - expected).max() < 0.6 and np.abs(found - image.astype(float)).max() > 2


def test_a_loss_can_bring_a_clipped_pixel_back_but_not_push_it_further_out():
    pixels = tf.Variable([1.5, 1.5, -1.5, -1.5, 0.5, 0.5])
    wanted = np.array([2, 0, -2, 0, 2, 0], np.float32)
    for _ in range(60):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(clipped(pixels * 1) - wanted))
        pixels.assign_sub(0.1 * tape.gradient(loss, pixels))
    np.testing.assert_allclose(pixels, [1.5, 0, -1.5, 0, 1.04, 0], atol=1e-3)


def test_tiles_change_nothing(run):
    translate, image = cr.load(run.path), blocks(50, 900, 2)
    assert np.abs(translate(image, "native", tile=128) - translate(image, "native").astype(int)).max() <= 1


@pytest.mark.slow
def test_the_model_opens_without_our_code_and_exports_to_onnx(run, network):
    np.save("input.npy", image := seeded((1, 48, 32, 3), 0))
    main("-c", WITHOUT_US, run.path / "models/final/a2b.keras", program=[sys.executable])
    np.testing.assert_allclose(np.load("output.npy"), network(image), atol=1e-5)
    assert np.abs(np.load("output.npy")).max() <= 1
    assert command("export", run.path, "--out", "model.onnx") == 0  # It compares the outputs.


@pytest.mark.parametrize(("source", "target"), [(1, 1), (2, 2), (7, 7), (1, 3), (5, 1)])
def test_any_channels_and_a_start_at_the_identity(source, target):
    image = seeded((1, 16, 32, source), 0)
    output = generator(GeneratorConfig(filters=1), source, target)(image)
    np.testing.assert_allclose(output, image if source == target else np.zeros((1, 16, 32, target)), atol=1e-6)
    assert len(heads(DiscriminatorConfig(filters=1), target).outputs) == 4 + (target > 3)


@pytest.mark.parametrize(
    "settings",
    [
        ["model.structure=cyclegan", "dataset.channels=[1,4]"],
        ["model.structure=pix2pix", *PAIRS, "model.generator.blocks=3"],
        ["model.structure=cut", "model.diffaugment=[color,translation]"],
        ["model.structure=projected", "model.generator.model=light"],
        ["model.structure=projected", "dataset.channels=[4,1]"],
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_the_discriminator_serves_other_methods(settings):
    trainer = build("model.discriminator.model=projected", "trainer.average=ema", *settings)
    before = trainer.state()
    assert np.isfinite(losses_of_steps(trainer, 2)).all()
    after = trainer.state()
    assert frozen_copies(after) == 1
    changed = {key.split("/")[1] for key in before if "weights/" in key and not np.array_equal(before[key], after[key])}
    assert changed == trainer.model.networks.keys() - {"features"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "ranks", "tolerance"),
    [
        (["trainer.batch_size=1"], 2, 1e-3),
        (["trainer.batch_size=1", "--gpus", 2, "--cpu", "trainer.jit=true"], 0, 1e-3),
        (["trainer.recompute=true"], 0, 1e-3),
        (["trainer.precision=mixed_bfloat16"], 0, 0.05),
        (["trainer.precision=mixed_float16"], 0, 0.05),
    ],
)
def test_other_devices_and_numerics_give_the_same_losses(run, flags, ranks, tolerance):
    main("--config", CONFIG, *flags, ranks=ranks)
    found = Run("experiments/tiny").losses
    np.testing.assert_allclose([found[1], found[2]], [run.losses[1], run.losses[2]], rtol=tolerance, atol=tolerance)


def test_mistakes_are_named_at_launch(resnet18, weights, capsys):
    Path("deeper").mkdir()
    save_file(load_file(resnet18) | {"layer1.2.conv1.weight": np.zeros(1)}, "deeper/model.safetensors")
    for override, message in [
        ("model.features=/no/such/folder", "download resnet18"),
        ("model.features=deeper", "is not a ResNet-18"),
        ("dataset.image_size=40", "must be a multiple of 16"),
    ]:
        with pytest.raises(cr.UsageError, match=message):
            build(override, config=CONFIG)
    with pytest.raises(cr.UsageError, match=r"only for model\.structure: projected"):
        build("model.generator.model=projected")
    assert command("download", "resnet18") == 0 and Path("datasets/resnet18/model.safetensors").is_file()
    command("check", "--config", CONFIG, "model.features=facebook/dinov2-small", "evaluation.inception=true")
    warnings = capsys.readouterr().err
    assert "are the same network" in warnings and "fid and kid flatter this model" in warnings
