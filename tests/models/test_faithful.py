"""The methods for unpaired measurements: `faithful` and `neighbours`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support.files import at, write_nifti
from support.launch import Run, assert_identical, build, command, main, train
from support.scans import SPACING, ct_of, tissues

import cyclegan_runner as cr
from cyclegan_runner.base.rng import Rng

pytestmark = pytest.mark.usefixtures("no_report")
slow = pytest.mark.slow
KEYS = """
exp: {name: tiny}
dataset: {path: data, image_size: 32}
model: {structure: faithful, generator: {filters: 4, blocks: 1}}
trainer: {batch_size: 2, num_epochs: 2, steps_per_epoch: 2, keep_checkpoint_freq: 1}
"""
CONFIG = "faithful.yml"


def spoiled(truth, seed):
    rng = np.random.default_rng(seed)
    darker = (truth + 1000.0) * rng.uniform(0.85, 0.9) - 1000
    return np.int16(darker + rng.normal(0, 25, truth.shape))


@pytest.fixture(autouse=True)
def _scans(_in_an_empty_folder):
    Path(CONFIG).write_text(KEYS)
    for seed in range(10):
        truth, is_test = ct_of(tissues((48, 48, 8), seed)), seed < 2
        split = "test" if is_test else "train"
        if is_test or seed % 2:
            write_nifti(f"data/{split}A/p{seed}.nii.gz", spoiled(truth, seed), SPACING)
        if is_test or not seed % 2:
            write_nifti(f"data/{split}B/p{seed}.nii.gz", truth, SPACING)


def crops(trainer, domain, count=200):
    return np.stack([trainer.data_loader.sample(index)[domain] for index in range(count)])


@pytest.mark.parametrize("sign", [1, -1])
def test_it_starts_by_matching_means_deviations_and_noise(sign):
    trainer = build(f"model.generator.inverts={sign < 0}", config=CONFIG)
    a, b = crops(trainer, "a"), crops(trainer, "b")
    expected = sign * (a - a.mean()) / a.std() * b.std() + b.mean()
    np.testing.assert_allclose(trainer.model.networks["a2b"](a), expected, atol=0.02)
    imitator = trainer.model.imitator
    imitations = [imitator.imitation(b[:8], Rng(np.full((8, 2), seed, np.int32)))[0] for seed in range(2)]
    in_hu = np.std(imitations[0] - imitations[1]) / 2**0.5 * a.std() * 4095 / 2
    assert 15 < in_hu < 45  # It is 25, and the tissues' edges add to the estimate.


def test_with_keeps_levels_it_learns_no_gain_whatever_the_ranges_are():
    keys = "model.generator.keeps_levels=true", "dataset.value_range=[[-1100, 1000], [-1024, 3071]]"
    run, flat = train(*keys, "trainer.steps_per_epoch=20", config=CONFIG), np.ones((32, 32), np.int16)
    for level in (-900, -100, 500):  # Without the key, the darker A would be raised by over 100 in soft tissue.
        assert np.median(cr.load(run.path)(level * flat)) == pytest.approx(level, abs=30)


def test_it_resumes_exactly_and_tiles_and_exports():
    unbroken = train(config=CONFIG).arrays("epoch-0002")
    assert_identical(train(config=CONFIG, checkpoint=1).arrays("epoch-0002"), unbroken)
    assert command("export", "experiments/tiny", "--out", "model.onnx") == 0
    translate, picture = cr.load("experiments/tiny"), spoiled(ct_of(tissues((96, 80, 1), 0)), 0)
    np.testing.assert_allclose(translate(picture, tile=32), translate(picture), atol=1)


@slow
@pytest.mark.parametrize("keys", ["dataset.neighbours=1", "dataset.image_size=[4,32,32]", "trainer.jit=true"])
def test_it_trains_on_slabs_and_under_xla(keys):
    run = train(keys, config=CONFIG)
    assert cr.evaluate(run.path)["a2b"]["mae"] < 100  # The input has about 130.


@slow
@pytest.mark.parametrize("method", ["faithful", "neighbours"])
def test_ranks_and_devices_train_as_one_does(method, resnet18):
    keys = [f"model.structure={method}", "model.generator={optimizer: sgd, beta1: 0, beta2: null}"]
    alone = train(*keys, "trainer.batch_size=4", config=CONFIG).rows[-1]["loss/l1"]
    for name, options, flags in (("ranks", {"ranks": 2}, []), ("devices", {}, ["--gpus", "2", "--cpu"])):
        main("--config", CONFIG, *flags, *keys, f"exp.name={name}", **options)
        assert Run(f"experiments/{name}").rows[-1]["loss/l1"] == pytest.approx(alone, rel=0.02)


@slow
def test_it_beats_its_input_and_neither_loses_nor_invents_a_lesion():
    keys = "model.generator={filters: 16, blocks: 2, lr: 0.002}", "trainer.batch_size=8", "trainer.steps_per_epoch=400"
    run = train(*keys, config=CONFIG)
    scores = cr.evaluate(run.path)["a2b"]
    assert scores["mae"] < scores["input_mae"] / 4 and scores["body_moved"] < 1.5
    muscle = np.full((64, 64), 40, np.int16)
    lesion = np.hypot(*(np.indices(muscle.shape) - 32)) < 6
    muscle[:12], muscle[-12:] = -1000, -100
    plain, marked = (cr.load(run.path)(spoiled(muscle + 300 * each, 0))[..., 0] for each in (0, lesion))
    change = marked.astype(float) - plain
    assert change[lesion].mean() == pytest.approx(300, rel=0.35)
    assert np.sum((change > change[lesion].mean() / 2) != lesion) < 0.15 * lesion.sum()
    assert np.ptp(ndimage.uniform_filter(plain[20:44].astype(float), 5)) < 100


def write_streets(count=12):
    """Smooth skies over rough ground. The sky is bright in A, and dark in B."""
    shutil.rmtree("data")
    for seed in range(2 * count):
        rng, domain = np.random.default_rng(seed), "AB"[seed % 2]
        is_sky = np.indices((64, 64))[0] < rng.integers(16, 40)
        ground = ndimage.gaussian_filter(rng.normal(0, 90, (64, 64)), 1)
        grey = np.where(is_sky, 220, 80 + ground) if domain == "A" else np.where(is_sky, 30, 170 + ground)
        values = grey[..., None] * ([0.8, 0.9, 1] if domain == "A" else [1, 1, 1])
        Image.fromarray(np.uint8(values.clip(0, 255))).save(at(f"data/train{domain}/{seed}.png"))


@pytest.mark.slow
def test_neighbours_turn_a_sky_dark_and_resume_exactly(resnet18):
    write_streets()
    keys = (
        "model.structure=neighbours",
        "dataset.image_size=64",
        "trainer.steps_per_epoch=15",
        "model.generator.lr=0.01",
    )
    unbroken = train(*keys, config=CONFIG).arrays("epoch-0002")
    assert_identical(train(*keys, config=CONFIG, checkpoint=1).arrays("epoch-0002"), unbroken)
    result = cr.load("experiments/tiny")("data/trainA/0.png")
    assert result[:8].mean() < 80 and result[-12:].mean() > 130
    assert command("export", "experiments/tiny", "--out", "model.onnx") == 0
