"""Regression, and 2.5-D and 3-D for each method that has them."""

import shutil

import keras
import numpy as np
import pytest
from support.files import noise
from support.launch import TINY, Run, assert_identical, build, command, main, train
from support.scans import write_pairs
from support.steps import losses_of_steps, traced_step

import cyclegan_runner as cr
from cyclegan_runner._internal.ground.config.cautions import keys_without_effect
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.slices import over_slices

pytestmark = pytest.mark.usefixtures("no_report")
CONFIG = TINY.with_name("tiny-regression.yml")
SLICES, VOLUME = "dataset.neighbours=1", "dataset.image_size=[4,16,16]"
JUDGED = "model.discriminator={filters: 4, layers: 1}"
STEERED = "model.structure=cyclegan", JUDGED, "dataset.pairs_a=data/trainA", "dataset.pairs_b=data/trainB"
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _pairs(_in_an_empty_folder):
    write_pairs()


def test_the_loss_is_masked_and_a_new_network_starts_at_the_target_s_level():
    trainer = build(config=CONFIG)
    assert list(trainer.model.networks) == ["a2b"]
    a, b, mask = (noise((2, 16, 16, 1), "float32", -1, 1, seed) for seed in range(3))
    batch, network = {"a": a, "b": b, "mask_loss": np.float32(mask > 0)}, trainer.model.networks["a2b"]
    losses, _ = trainer.model.generator_losses(batch, Rng(np.zeros((2, 2), np.int32)))
    assert float(losses["l1"]) == pytest.approx(np.abs(network(a) - b)[mask > 0].sum() / mask.size, rel=1e-5)
    assert np.mean(network(0 * a)) == pytest.approx(2 * (40 + 1024) / 4095 - 1, abs=0.01)


def test_a_flat_network_gets_slices_as_channels_and_gives_them_back_in_order():
    def build_identity(channels, _):
        image = keras.Input((None, None, channels))
        return keras.Model(image, keras.layers.Rescaling(np.arange(channels).tolist())(image))

    slab = noise((1, 3, 4, 5, 2), "float32")
    np.testing.assert_allclose(over_slices(build_identity, 3, 2, 2)(slab), slab * np.arange(6).reshape(3, 1, 1, 2))


@pytest.mark.parametrize(
    ("thickness", "depth", "strides"), [(1, 32, (2, 2, 2)), (3, 32, (1, 2, 2)), (5, 8, (1, 1, 2)), (1, 4, (2, 1, 1))]
)
def test_the_depth_is_halved_once_voxels_are_near_cubes(thickness, depth, strides):
    dataset = {"image_size": [depth, 32, 32], "spacing": 1, "slice_spacing": thickness}
    model = resolve({"exp": {"name": "x"}, "dataset": dataset}, "test").model
    assert (model.generator.model, model.generator.depth_strides) == ("plain_unet", strides)
    assert model.discriminator.depth_strides == strides


@pytest.mark.parametrize(
    "keys",
    [
        (VOLUME, "model.align=true"),
        pytest.param((*STEERED, SLICES), marks=slow),
        pytest.param(("model.structure=cyclegan", VOLUME, JUDGED), marks=slow),
        pytest.param(("model.structure=pix2pix", VOLUME, JUDGED), marks=slow),
        pytest.param(("model.structure=pix2pix", SLICES, JUDGED, "model.generator.blocks=2"), marks=slow),
    ],
    ids=["regression-3d", "cyclegan-2.5d", "cyclegan-3d", "pix2pix-3d", "pix2pix-2.5d"],
)
def test_it_resumes_exactly_and_translates(keys):
    run = train(*keys, config=CONFIG)
    alone = shutil.copytree(run.path / "checkpoints/epoch-0001", "alone")
    resumed = train(*keys, "exp.name=again", config=CONFIG, checkpoint=alone)
    assert_identical(resumed.arrays("epoch-0002"), run.arrays("epoch-0002"))
    assert cr.load(run.path)("data/testA/p5.nii.gz").shape == (9, 24, 20, 1)


def test_a_few_pairs_steer_both_directions():
    model = build(*STEERED, SLICES, "trainer.fast_kernels=false", config=CONFIG).model
    batch = {
        name: noise((1, 3, 16, 16, 1), "float32", -1, 1, n) for n, name in enumerate(("a", "b", "pair_a", "pair_b"))
    }
    losses, _ = model.generator_losses(batch, Rng(np.zeros((1, 2), np.int32)))
    errors = [model.networks[f"{x}2{y}"](batch[f"pair_{x}"]) - batch[f"pair_{y}"] for x, y in ("ab", "ba")]
    assert float(losses["pairs"]) == pytest.approx(20 * np.abs(errors).mean() * 2, rel=1e-5)


def test_3d_convolutions_get_mixed_precision_and_are_recomputed():
    def convolutions(*keys):
        operations = traced_step(build(VOLUME, *keys, config=CONFIG)).graph.get_operations()
        return [operation.outputs[0].dtype.name for operation in operations if operation.type == "Conv3D"]

    mixed, again = (
        convolutions("trainer={precision: mixed_bfloat16, fast_kernels: false}"),
        "trainer={recompute: true, fast_kernels: false}",
    )
    assert mixed[0] == "float32" and mixed.count("bfloat16") == len(mixed) - 2  # All but the first and the last.
    assert len(convolutions(again)) > len(mixed)


@slow
@pytest.mark.parametrize("size", [SLICES, VOLUME])
@pytest.mark.parametrize(
    ("flags", "ranks", "tolerance"),
    [
        (["trainer.batch_size=1"], 2, 1e-4),
        (["trainer.batch_size=1", "--gpus", 2, "--cpu"], 0, 1e-4),
        (["trainer.recompute=true", "trainer.jit=true"], 0, 1e-4),
        (["trainer.precision=mixed_bfloat16"], 0, 0.02),
    ],
    ids=["horovod", "gpus", "recompute", "mixed"],
)
def test_other_devices_and_numerics_give_the_same_losses(size, flags, ranks, tolerance):
    wanted = losses_of_steps(build(size, "model.align=true", config=CONFIG), 3)
    main("--config", CONFIG, size, "model.align=true", "evaluation.freq=2", *flags, ranks=ranks)
    run = Run("experiments/tiny")
    np.testing.assert_allclose([run.losses[step] for step in (1, 2, 3)], wanted, rtol=tolerance)
    assert run.rows[-1]["eval/a2b/mae"] < 400


@slow
@pytest.mark.parametrize("size", [SLICES, VOLUME])
def test_it_exports_and_has_a_page_of_comparisons(size):
    runs = [train(size, f"exp.name=seed{seed}", f"exp.seed={seed}", config=CONFIG).path for seed in (0, 1)]
    assert command("export", runs[0], "--out", "model.onnx") == 0  # It compares the outputs.
    assert command("report", *runs, "--out", "page.html") == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ((SLICES, VOLUME), "Set only one"),
        ((SLICES, "model.structure=cut"), "works on flat images"),
        ((SLICES, "model.structure=pix2pix", "model.diffaugment=[color]"), "for flat images"),
        ((VOLUME, "model.generator.model=resnet"), "no 3-D form"),
        ((VOLUME, "model.generator.depth_strides=[2,2]"), "a number for each of its blocks"),
        (("model.generator.depth_strides=[2]",), "is for 3-D networks"),
        (("model.structure=cyclegan", "model.align=true"), "this run has none"),
        (("model.structure=cyclegan", "dataset.regions=masks"), "is for paired data"),
        (("model.structure=cyclegan", "dataset.pairs_a=data/trainA"), "go together"),
    ],
)
def test_settings_that_cannot_work(keys, message):
    with pytest.raises(cr.UsageError, match=message):
        build(*keys, config=CONFIG)


def test_keys_of_a_discriminator_are_said_to_have_no_effect():
    model = {"structure": "regression", "gan_loss": "hinge", "discriminator": {"lr": 1}}
    config = resolve({"exp": {"name": "x"}, "model": model}, "test")
    assert keys_without_effect(config, built_in_method(config.model.structure)).keys() == {
        "model.gan_loss",
        "model.discriminator.lr",
    }
