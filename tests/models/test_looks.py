"""CycleGAN and pix2pix on frozen features: their losses against NumPy, and as users train, resume and vary them."""

import json
import shutil

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from PIL import Image
from support.launch import PAIRS, TINY, Run, assert_identical, build, command, main, train
from support.seeded import blocks, seeded
from support.steps import losses_of_steps, traced_step

import cyclegan_runner as cr
from cyclegan_runner._internal.services.rewrites.patterns import is_per_sample, takes_any_batch
from cyclegan_runner._internal.services.rewrites.rewrite import as_functional, trace
from cyclegan_runner._internal.training.frozen_weights import frozen_in
from cyclegan_runner._internal.training.generator_graph import generator_keys
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._augment import jittered_alike
from cyclegan_runner.models._feature_generators import _doubled_in_place, pretrained
from cyclegan_runner.models._generator import sameness
from cyclegan_runner.utils.schema import GeneratorConfig

pytestmark = pytest.mark.usefixtures("resnet18", "no_report")
CONFIG = TINY.with_name("tiny-look.yml")
PIX2PIX = [*PAIRS, "dataset.channels=3", "model.structure=pix2pix"]
PIX2PIX += ["model.generator.redraws=true", "model.generator.noise=0", "model.generator.perceptual_weight=3"]


@pytest.fixture(scope="module")
def run(resnet18, tmp_path_factory):
    return train(f"exp.experiment_dir={tmp_path_factory.mktemp('look')}", config=CONFIG)


def some_rng():
    return Rng(np.arange(4, dtype=np.int32).reshape(2, 2))


def frozen_passes(trainer):
    return [op.type for op in traced_step(trainer).graph.get_operations()].count("MaxPool")


def test_a_resume_is_exact_and_needs_no_download(run):
    assert {"loss/cycle", "loss/identity", "loss/calm", "loss/variety", "loss/range"} <= run.rows[0].keys()
    alone = shutil.copytree(run.path / "checkpoints/epoch-0001", "alone")
    resumed = train("model.features=/no/such/folder", config=CONFIG, checkpoint=alone)
    assert_identical(resumed.arrays("epoch-0002"), run.arrays("epoch-0002"))


def test_a_step_sees_windows_and_each_batch_s_features_are_found_once(run):
    trainer = build(config=CONFIG, checkpoint=run.path / "checkpoints/epoch-0002")
    assert trainer.data_loader.sample(0)["a"].shape == (32, 32, 3)
    assert frozen_passes(trainer) == 4


def test_windows_are_cut_at_the_crop_s_scale_and_from_anywhere():
    plain = "dataset.data_loader.random_fit_max_ratio=1", "dataset.data_loader.random_flip=false"
    whole, cut = (build(*plain, f"dataset.data_loader.window={side}").data_loader for side in ("null", 8))
    corners = set()
    for index in range(12):
        windows = np.lib.stride_tricks.sliding_window_view(whole.sample(index)["a"], (8, 8, 3))
        errors = np.abs(windows - cut.sample(index)["a"]).max(axis=(2, 3, 4, 5))
        assert errors.min() < 0.02
        corners.add(errors.argmin())
    assert len(corners) > 6


def test_an_odd_input_is_named_once_for_all_variants(run, capsys):
    Image.fromarray(np.tile(np.uint8([[0, 255], [255, 0]]), (24, 24))).convert("RGB").save("odd.png")
    assert command("translate", run.path, "odd.png", "--out", "out", "--variants", 2) == 0
    assert capsys.readouterr().err.count("odd.png is unlike") == 1


def test_both_directions_have_variants_that_survive_tiles_and_shifts(run):
    image = blocks(64, 700, 2)
    for direction in ("a2b", "b2a"):
        translate = cr.load(run.path, direction=direction)
        first, second = (translate(image, "native", seed=seed).astype(int) for seed in (1, 2))
        assert np.abs(first - second).max() > 1
        assert np.abs(translate(image, "native") - first).max() <= 1
    assert np.abs(translate(image, "native", tile=128, seed=2) - second).max() <= 1
    assert np.abs(translate(image[:, 16:], "native", seed=2) - second[:, 16:])[:, 200:-200].max() <= 1


def test_the_generator_s_keys_are_read_from_its_graph(run):
    graph = json.loads(keras.saving.load_model(run.path / "models/final/a2b.keras").to_json())
    assert generator_keys(graph).items() >= {"model": "pretrained", "filters": 2, "stages": 3, "noise": 4}.items()
    keys = {"filters": 1, "stages": 4, "noise": 0, "redraws": True}
    graph = json.loads(pretrained(GeneratorConfig(model="pretrained", **keys), 1, 3).to_json())
    assert generator_keys(graph).items() >= keys.items()


def test_a_doubled_pixel_lies_where_the_frozen_network_took_it_from():
    ramp = np.add.outer(10 * np.arange(4), np.arange(4)).astype("float32")[None, ..., None]
    places = np.minimum(np.arange(8) / 2, 3)  # A padded convolution with a stride of 2 is centred on the even pixels.
    np.testing.assert_allclose(_doubled_in_place(ramp)[0, ..., 0], np.add.outer(10 * places, places))


def test_a_generator_without_noise_takes_any_batch():
    assert takes_any_batch(pretrained(GeneratorConfig(model="pretrained", filters=1), 3, 3), training=True)
    across_samples = keras.Sequential([keras.Input((4, 4, 3), batch_size=2), keras.layers.RMSNormalization([0, 3])])
    assert not any(map(is_per_sample, trace(as_functional(across_samples), (((2, 4, 4, 3), "float32"),))[1]))


def test_variants_must_differ_by_a_share_of_the_change_and_not_in_its_amount():
    source, variant = np.zeros((2, 4, 4, 3), "float32"), np.full((2, 4, 4, 3), 0.5, "float32")
    other = variant + np.float32([0.05, 0.3]).reshape(2, 1, 1, 1) * np.float32([1, -1, 1, -1])[:, None]
    assert float(sameness(source, variant, other)) == pytest.approx((0.4 * 0.5 - 0.05) / 2)
    assert float(sameness(source, variant, variant / 2)) == pytest.approx(0.4 * 0.5)
    assert float(sameness(source, source, source)) == 0


def test_an_image_and_its_translation_are_jittered_alike():
    source = seeded((2, 16, 16, 1), 0)
    moved, translation = jittered_alike([source, np.concatenate([-source, 2 * source], -1)], some_rng())
    np.testing.assert_allclose(translation, np.concatenate([-moved, 2 * moved], -1), atol=1e-6)
    assert np.abs(moved - source).max() > 0.1


@pytest.mark.slow
def test_pix2pix_s_losses_match_numpy():
    trainer = build(*PIX2PIX, "model.generator.jitter=false", config=CONFIG)
    assert np.isfinite(losses_of_steps(trainer, 2)).all()
    model = trainer.model
    frozen, judge = frozen_in(model.networks.values()), model.networks["judge"]
    a, b = (np.stack([trainer.data_loader.sample(index)[domain] for index in range(2)]) for domain in "ab")
    fake = model.networks["a2b"](a).numpy()
    scores = judge([*frozen(fake), tf.concat([a, fake], -1)])
    expected = {
        "adversarial": np.mean([np.logaddexp(0, -each).mean() for each in scores]),
        "l1": 100 * np.abs(fake - b).mean(),
        "perceptual": 3 * np.mean([np.abs(x - y).mean() for x, y in zip(frozen(fake), frozen(b), strict=True)]),
    }
    losses, _ = model.generator_losses({"a": tf.constant(a), "b": tf.constant(b)}, some_rng())
    assert {name: float(losses[name]) for name in expected} == pytest.approx(expected, rel=1e-3)
    assert frozen_passes(trainer) == 3


@pytest.mark.slow
def test_a_generator_that_redraws_tiles_and_exports():
    run, image = train(*PIX2PIX, config=CONFIG), blocks(50, 700, 2)
    translate = cr.load(run.path)
    assert np.abs(translate(image, "native", tile=128) - translate(image, "native").astype(int)).max() <= 1
    assert command("export", run.path, "--out", "model.onnx") == 0  # It compares the outputs.


@pytest.mark.slow
def test_an_exported_variant_is_the_translated_one(run):
    assert command("export", run.path, "--out", "model.onnx", "--seed", 2) == 0
    session, image = onnxruntime.InferenceSession("model.onnx"), blocks(48, 48, 1)
    [found] = session.run(None, {session.get_inputs()[0].name: image[None] / np.float32(127.5) - 1})
    assert np.abs((found[0] + 1) * 127.5 - cr.load(run.path)(image, seed=2)).max() < 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "ranks", "tolerance"),
    [
        (["trainer.batch_size=1"], 2, 1e-3),
        (["trainer.batch_size=1", "--gpus", 2, "--cpu"], 0, 1e-3),  # Without XLA, which draws other noise.
        (["trainer.recompute=true"], 0, 1e-3),
        (["trainer.precision=mixed_bfloat16"], 0, 0.05),
        (["trainer.precision=mixed_float16"], 0, 0.05),
    ],
)
def test_other_devices_and_numerics_give_the_same_losses(run, flags, ranks, tolerance):
    main("--config", CONFIG, *flags, ranks=ranks)
    found = Run("experiments/tiny").losses
    np.testing.assert_allclose([found[1], found[2]], [run.losses[1], run.losses[2]], rtol=tolerance, atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["dataset.channels=[1,4]", "trainer.fake_pool_size=2"],
        ["model.discriminator.model=patchgan", "model.discriminator.layers=1"],
        [*PIX2PIX, "model.generator.noise=2"],
    ],
    ids=" ".join,
)
def test_the_generator_serves_other_settings(settings):
    assert np.isfinite(losses_of_steps(build(*settings, config=CONFIG), 2)).all()


@pytest.mark.slow
@pytest.mark.parametrize("key", ["adds_input=true", "uncertainty_weight=1"])
def test_a_wrapped_generator_is_trained_as_it_is_saved(key):
    settings = *PAIRS, "model.structure=regression", f"model.generator.{key}"
    with pytest.raises(cr.UsageError, match="one measured result"):
        build(*settings, config=CONFIG)
    model = build(*settings, "dataset.channels=3", "model.generator.noise=0", config=CONFIG).model
    image = tf.constant(seeded((1, 32, 32, 3), 0))
    np.testing.assert_allclose(model.a2b(image), model.exports["a2b"](image), atol=1e-5)


def test_a_window_that_does_not_suit_the_generator_is_named():
    with pytest.raises(cr.UsageError, match=r"dataset\.data_loader\.window must be a multiple of 16"):
        build("dataset.data_loader.window=24", config=CONFIG)
