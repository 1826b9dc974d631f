"""The painter: its network and prices against NumPy, and as users train, resume and export it."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.launch import TINY, Run, assert_identical, build, command, main, train
from support.seeded import blocks, seeded
from support.steps import traced_step

import cyclegan_runner as cr
from cyclegan_runner._internal.training.frozen_weights import frozen_in
from cyclegan_runner.base._group import _build_optimizer
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._projected_networks import DECODER, GATE, painter
from cyclegan_runner.models.painter import _new_texture
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.schema import GeneratorConfig

pytestmark = pytest.mark.usefixtures("resnet18", "no_report")
CONFIG, PAINTER = TINY.with_name("tiny-projected.yml"), "model.structure=painter"


@pytest.fixture(scope="module")
def run(resnet18, tmp_path_factory):
    return train(PAINTER, f"exp.experiment_dir={tmp_path_factory.mktemp('painter')}", config=CONFIG)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_an_open_gate_shows_the_paint_pixel_by_pixel_and_a_shut_one_the_input(channels):
    network, image = painter(GeneratorConfig(filters=1), channels, channels), seeded((1, 16, 32, channels), 0)
    [brush] = [each for each in network.get_layer(DECODER).layers if getattr(each, "kernel", None) is not None
               and each.kernel.shape == (3, 3, 2, 4 * channels)]  # fmt: skip
    square = seeded((2, 2, channels), 1)
    brush.set_weights([np.zeros(brush.kernel.shape), square.ravel()])
    bias = network.get_layer(GATE).weights[-1]
    bias.assign([30])
    np.testing.assert_allclose(network(image), np.clip(image + np.tile(square, (8, 16, 1)), -1, 1), atol=1e-6)
    bias.assign([-30])
    np.testing.assert_allclose(network(image), image, atol=1e-7)


def test_texture_is_dear_on_a_smooth_area_and_cheap_on_a_rough_one_and_colour_is_free():
    flat, rough = np.zeros((1, 32, 32, 3), np.float32), seeded((1, 32, 32, 3), 0)
    stripes = np.float32([1, -1] * 16)[:, None]
    assert float(_new_texture(flat, flat + 0.02 * stripes)) == pytest.approx(0.5, abs=1e-4)
    assert 0.9 < _new_texture(flat, flat + 0.1 * stripes) < _new_texture(flat, flat + stripes) < 1
    assert _new_texture(rough, rough + 0.02 * stripes) < 0.02
    assert _new_texture(flat, flat + np.float32([0.8, 0.5, -0.1])) < 1e-6


def test_the_losses_are_those_of_the_saved_network_and_each_batch_is_seen_once(run):
    trainer = build(PAINTER, config=CONFIG, checkpoint=run.path / "checkpoints/epoch-0002")
    model = trainer.model
    network, frozen = model.networks["a2b"], frozen_in(model.networks.values())
    a, b = (np.stack([trainer.data_loader.sample(index)[domain] for index in range(2)]) for domain in "ab")
    fake = network(a).numpy()
    before, after = (frozen(images)[3].numpy() for images in (a, fake))
    open_on_a, open_on_b = (1 / (1 + np.exp(-network.get_layer(GATE)(frozen(x)[1:]))) for x in (a, b))
    cosines = (before * after).sum(axis=3) / np.linalg.norm(before, axis=3) / np.linalg.norm(after, axis=3)
    expected = {
        "adversarial": -np.mean([np.mean(scores) for scores in model.networks["judge"](frozen(fake))]),
        "features": 1 - cosines.mean(),
        "pixels": 0.3 * np.abs(fake - a).mean(),
        "gate": 0.05 * open_on_a.mean() - 0.2 * np.log(1 - open_on_b).mean(),
    }
    losses, _ = model.generator_losses({"a": tf.constant(a), "b": tf.constant(b)}, Rng(np.zeros((2, 2), np.int32)))
    assert {name: float(losses[name]) for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert expected["pixels"] > 1e-4
    assert [op.type for op in traced_step(trainer).graph.get_operations()].count("MaxPool") == 3


def test_the_prices_start_at_nothing_and_a_resume_goes_on_from_where_they_were(run):
    first, second, *_ = (row["loss/gate"] for row in run.rows if "loss/gate" in row)
    assert first == 0 and second == pytest.approx((0.05 * 0.73 + 0.2 * 1.31) / 200, rel=0.1)
    alone = shutil.copytree(run.path / "checkpoints/epoch-0001", "alone")
    resumed = train(PAINTER, config=CONFIG, checkpoint=alone)
    assert_identical(resumed.arrays("epoch-0002"), run.arrays("epoch-0002"))


def test_what_it_cannot_do_is_named():
    for override, message in [
        ("dataset.channels=[1,3]", "channels must be equal"),
        ("model.generator.model=light", "needs its own generator"),
    ]:
        with pytest.raises(cr.UsageError, match=message):
            build(PAINTER, override, config=CONFIG)


@pytest.mark.slow
def test_tiles_change_nothing_and_the_model_exports(run):
    translate, image = cr.load(run.path), blocks(50, 900, 2)
    assert np.abs(translate(image, "native", tile=128) - translate(image, "native").astype(int)).max() <= 1
    assert keras.saving.load_model(run.path / "models/final/a2b.keras").name == "painter"
    assert command("export", run.path, "--out", "model.onnx") == 0  # It compares the outputs.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "ranks", "tolerance"),
    [
        (["trainer.batch_size=1"], 2, 1e-3),
        (["trainer.batch_size=1", "--gpus", 2, "--cpu", "trainer.jit=true"], 0, 1e-3),
        (["trainer.recompute=true"], 0, 1e-3),
        (["trainer.precision=mixed_bfloat16"], 0, 0.05),
    ],
)
def test_other_devices_and_numerics_give_the_same_losses(run, flags, ranks, tolerance):
    main("--config", CONFIG, PAINTER, *flags, ranks=ranks)
    found = Run("experiments/tiny").losses
    np.testing.assert_allclose([found[1], found[2]], [run.losses[1], run.losses[2]], rtol=tolerance, atol=tolerance)


def test_a_sudden_large_gradient_moves_a_weight_by_at_most_ten_learning_rates():
    """After a calm stretch, Adam's default beta2 lets it move by 25, which wrecked a run after 1,500 steps."""
    settings = process_config(CONFIG, overrides=[PAINTER]).model.generator
    optimizer, weight = _build_optimizer("generator", settings), keras.Variable([0.0])
    step = tf.function(lambda gradient: optimizer.apply([gradient], [weight]))
    optimizer.build([weight])
    for _ in range(1000):
        step(tf.constant([1e-3]))
    before = weight.numpy()
    step(tf.constant([10.0]))
    assert (before - weight.numpy()) / settings.lr == pytest.approx(10, rel=0.01)


def test_beta2_reaches_other_optimizers_or_is_refused():
    assert _build_optimizer("g", GeneratorConfig(optimizer="adamw", beta2=0.9)).beta_2 == 0.9
    assert _build_optimizer("g", GeneratorConfig(optimizer="lion")).beta_2 == keras.optimizers.Lion().beta_2
    assert _build_optimizer("g", GeneratorConfig(optimizer="lion", beta2=0.999)).beta_2 == 0.999
    assert _build_optimizer("g", GeneratorConfig(optimizer="sgd", beta1=0)).momentum == 0
    with pytest.raises(cr.UsageError, match="has no beta2.*to null"):
        _build_optimizer("g", GeneratorConfig(optimizer="sgd", beta2=0.9))
