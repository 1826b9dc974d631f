"""The painter: its network and prices against NumPy, and as users train, resume and export it."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy.special import expit
from support.launch import TINY, Run, assert_identical, build, command, main, train
from support.seeded import blocks, seeded
from support.steps import losses_of_steps, traced_step

import cyclegan_runner as cr
from cyclegan_runner._internal.training.frozen_weights import frozen_in
from cyclegan_runner.base._group import _build_optimizer
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._augment import jittered
from cyclegan_runner.models._feature_generators import DECODER, GATE, _learnt_detail, painter
from cyclegan_runner.models._texture import new_texture
from cyclegan_runner.models.painter import _gate_penalty, _leaky_opening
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
    bias.assign([-2.5])
    np.testing.assert_array_equal(network(image), image)


def test_learnt_upsampling_makes_no_checkerboard_of_a_flat_area():
    x = keras.Input((None, None, 4))
    upsample, flat = keras.Model(x, _learnt_detail(x, 3)), np.tile(seeded((1, 1, 1, 4), 0), (1, 5, 6, 1))
    np.testing.assert_allclose(upsample(flat), np.zeros((1, 10, 12, 3)), atol=1e-6)
    assert np.std(upsample(seeded((1, 5, 6, 4), 1))) > 0.1


def test_texture_is_dear_on_a_smooth_area_and_cheap_on_a_rough_one_and_colour_is_free():
    flat, rough = np.zeros((1, 32, 32, 3), np.float32), seeded((1, 32, 32, 3), 0)
    stripes = np.float32([1, -1] * 16)[:, None]
    assert float(new_texture(flat, flat + 0.02 * stripes)) == pytest.approx(0.5, abs=1e-4)
    assert 0.9 < new_texture(flat, flat + 0.1 * stripes) < new_texture(flat, flat + stripes) < 1
    assert new_texture(rough, rough + 0.02 * stripes) < 0.02
    assert new_texture(flat, flat + np.float32([0.8, 0.5, -0.1])) < 1e-6


def test_the_gate_is_dear_on_a_background_cheap_on_an_object_and_paid_for_opening_all_over():
    def push_to_shut(logit, excitement):
        logits = tf.fill((1, 32, 32, 1), logit)
        with tf.GradientTape() as tape:
            tape.watch(logits)
            price = _gate_penalty(logits, tf.fill((1, 2, 2, 8), excitement))
        return np.sum(tape.gradient(price, logits))

    assert push_to_shut(-2.0, 0.5) > 4 * push_to_shut(-2.0, 2.0) > 0 > push_to_shut(1.0, 0.5)


def test_a_shut_gate_can_open_again():
    sigmoid = tf.constant([0.01, 0.5, 0.99])
    with tf.GradientTape() as tape:
        tape.watch(sigmoid)
        opening = _leaky_opening(sigmoid, GeneratorConfig())
    np.testing.assert_allclose(opening, [0, 0.5, 1], atol=1e-7)
    assert np.all(tape.gradient(opening, sigmoid) > 0)


def test_a_jitter_is_any_small_shift_or_its_mirror_and_no_pixel_counts_twice():
    image = seeded((6, 9, 2), 0)
    padded = np.pad(image, [(2, 2), (2, 2), (0, 0)], "reflect")
    choices = [padded[y : y + 6, x : x + 9][:, ::way] for y in range(5) for x in range(5) for way in (1, -1)]
    images = tf.constant([image] * 400)
    with tf.GradientTape() as tape:
        tape.watch(images)
        shown = jittered(images, Rng(np.arange(800, dtype=np.int32).reshape(400, 2)))
    distances = np.abs(shown.numpy()[:, None] - np.stack(choices)).max(axis=(2, 3, 4))
    assert distances.min(axis=1).max() < 1e-6 and len(set(distances.argmin(axis=1))) == 50
    assert set(tape.gradient(shown, images).numpy().ravel()) == {0, 1}


def test_the_losses_are_those_of_the_saved_network_and_each_batch_is_seen_once(run):
    checkpoint = run.path / "checkpoints/epoch-0002"
    trainer = build(PAINTER, config=CONFIG, checkpoint=checkpoint)
    pools = [op for op in traced_step(trainer).graph.get_operations() if op.type == "MaxPool"]
    assert sum(op.inputs[0].shape[0] for op in pools) == 3 * trainer.global_batch
    model = build(PAINTER, "model.generator.feature_weight=2", config=CONFIG, checkpoint=checkpoint).model
    network, frozen = model.networks["a2b"], frozen_in(model.networks.values())
    a, b = (np.stack([trainer.data_loader.sample(index)[domain] for index in range(2)]) for domain in "ab")
    losses, shown = model.generator_losses({"a": tf.constant(a), "b": tf.constant(b)}, Rng(np.zeros((2, 2), np.int32)))
    fake = network(a).numpy()
    before, after = (frozen(images)[4].numpy() for images in (a, fake))
    logits_a, logits_b = (network.get_layer(GATE)(frozen(x)[1:]).numpy()[..., 0] for x in (a, b))
    cosines = (before * after).sum(axis=3) / np.linalg.norm(before, axis=3) / np.linalg.norm(after, axis=3)
    energy = np.mean(frozen(a)[3].numpy() ** 2, axis=3)
    excitement = np.stack([Image.fromarray(each).resize((32, 32), Image.BILINEAR) for each in energy])
    rates = np.maximum(1 - 2 * expit(logits_a).mean(axis=(1, 2), keepdims=True), -0.2) * (0.2 + 1 / (1 + excitement**4))
    expected = {
        "adversarial": -np.mean([np.mean(scores) for scores in model.networks["judge"](frozen(shown["fake_b"]))]),
        "features": 2 * (1 - cosines.mean()),
        "pixels": 0.4 * np.abs(fake - a).mean(),
        "gate": 0.7 * np.mean(rates * expit(logits_a + 1)) - 0.2 * np.log(expit(-logits_b)).mean(),
    }
    assert {name: float(losses[name]) for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert expected["pixels"] > 1e-4


def test_the_prices_start_at_nothing_and_a_resume_goes_on_from_where_they_were(run):
    first, second, *_ = (row["loss/gate"] for row in run.rows if "loss/gate" in row)
    # The logits start at 1, and these images are about 0.6 background.
    on_b, reward_on_a = 0.2 * np.log(1 + np.e), 0.7 * 0.2 * (0.2 + 0.6) * expit(2)
    assert first == 0 and second == pytest.approx((on_b - reward_on_a) / 200, rel=0.1)
    alone = shutil.copytree(run.path / "checkpoints/epoch-0001", "alone")
    resumed = train(PAINTER, config=CONFIG, checkpoint=alone)
    assert_identical(resumed.arrays("epoch-0002"), run.arrays("epoch-0002"))


def test_the_gate_stops_learning_in_a_long_run_and_the_brush_goes_on(run):
    trainer = build(PAINTER, "trainer.num_epochs=4", config=CONFIG, checkpoint=run.path / "checkpoints/epoch-0002")
    network, optimizer = trainer.model.networks["a2b"], trainer._groups["generator"].optimizer

    def moves(updates):
        optimizer.iterations.assign(updates)
        before = {name: network.get_layer(name).get_weights() for name in (GATE, DECODER)}
        losses_of_steps(trainer, 1)
        return [
            max(
                np.abs(new - old).max() for new, old in zip(network.get_layer(name).get_weights(), weights, strict=True)
            )
            for name, weights in before.items()
        ]

    assert min(moves(2000)) > 1e-4
    gate, decoder = moves(5000)
    assert gate < 1e-6 and decoder > 1e-4


def test_what_it_cannot_do_is_named():
    for override, message in [
        ("dataset.channels=[1,3]", "channels must be equal"),
        ("model.generator.model=light", "needs its own generator"),
        ("model.generator.stages=3", "Set model.discriminator.stages=3"),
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
        (["trainer.batch_size=1", "--gpus", 2, "--cpu"], 0, 1e-3),  # No XLA, which draws other jitters.
        (["trainer.recompute=true"], 0, 1e-3),
        (["trainer.precision=mixed_bfloat16"], 0, 0.05),
    ],
)
def test_other_devices_and_numerics_give_the_same_losses(run, flags, ranks, tolerance):
    main("--config", CONFIG, PAINTER, *flags, ranks=ranks)
    found = Run("experiments/tiny").losses
    np.testing.assert_allclose([found[1], found[2]], [run.losses[1], run.losses[2]], rtol=tolerance, atol=tolerance)


@pytest.mark.slow
def test_with_xla_two_devices_give_the_losses_of_one():
    main("--config", CONFIG, PAINTER, "trainer.jit=true", "exp.name=one")
    main("--config", CONFIG, PAINTER, "trainer.jit=true", "trainer.batch_size=1", "--gpus", 2, "--cpu")
    one, two = (Run(f"experiments/{name}").losses for name in ("one", "tiny"))
    np.testing.assert_allclose([two[1], two[2]], [one[1], one[2]], rtol=1e-3, atol=1e-3)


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
    with pytest.raises(cr.UsageError, match=r"has no beta2.*to null"):
        _build_optimizer("g", GeneratorConfig(optimizer="sgd", beta2=0.9))
