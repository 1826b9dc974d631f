"""Masks, the loss that keeps what they mark, and the sheet's rows of differences."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image
from support.launch import FIXTURE_RUN, TINY, build, command, train
from support.seeded import seeded

import cyclegan_runner as cr
from cyclegan_runner._internal.running.callbacks.sheet_rows import sheet_of_crops
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config

MASKED = ["dataset.path=data", "dataset.masks_a=masks"]


def spot(seed, size=16):
    marked = np.zeros((size, size), bool)
    top, left = np.random.default_rng(seed).integers(1, size - 6, 2)
    marked[top : top + 5, left : left + 5] = True
    return marked


def with_spot(marked):
    return np.where(marked[..., None], [240, 30, 30], [40, 40, 160]).astype(np.uint8)


def rig(count=12, size=16):
    """A is blue with a red spot, which the masks mark. B is plain green, so a discriminator wants the spots gone."""
    for folder in ("data/trainA", "data/trainB", "masks"):
        Path(folder).mkdir(parents=True)
    for number in range(count):
        Image.fromarray(with_spot(spot(number, size))).save(f"data/trainA/{number}.png")
        Image.fromarray(spot(number, size)).save(f"masks/{number}.png")
        Image.new("RGB", (size, size), (40, 160 + number, 40)).save(f"data/trainB/{number}.png")


def loader(*overrides):
    return get_data_loader(process_config(TINY, overrides=[*MASKED, *overrides]))


@pytest.mark.slow
def test_masks_keep_a_spot_that_training_otherwise_erases(no_report):
    rig()
    settings = [
        *(f"model.generator.{key}" for key in ("model=light", "filters=8", "blocks=0", "lr=0.005")),
        *(f"model.generator.{key}" for key in ("recons_weight=0", "identity_weight=0")),
        *(f"trainer.{key}" for key in ("num_epochs=1", "steps_per_epoch=400", "log_every=400", "fake_pool_size=0")),
        *("model.discriminator.lr=0.002", "model.discriminator.spectral_norm=true"),
    ]
    marked, changes = spot(99), {}
    for weight in (0, 10):
        run = train(*MASKED, *settings, f"model.generator.keep_weight={weight}", f"exp.name=keep{weight}")
        change = np.abs(cr.load(run.path)(with_spot(marked)) - with_spot(marked).astype(float)).mean(axis=2)
        changes[weight] = change[marked].mean(), change[~marked].mean()
    assert changes[0][0] > 50 and changes[10][0] < 15 and min(changes[0][1], changes[10][1]) > 50


@pytest.mark.parametrize("kind", ["cyclegan", "paired"])
@pytest.mark.parametrize("resizing", ["fit_resize=false", "random_fit=true"])
def test_a_mask_is_cropped_and_flipped_with_its_image(kind, resizing):
    rig(size=24)
    options = (f"type={kind}", resizing, "random_fit_max_ratio=2", "random_brightness=true", "random_contrast=true")
    source = loader(*(f"dataset.data_loader.{option}" for option in options))
    samples = [source.sample(index) for index in range(40)]
    masks, reds = (np.stack([sample[name][..., 0] for sample in samples]) for name in ("mask_a", "a"))
    assert (masks.min(), masks.max()) == (0, 1) and "mask_b" not in samples[0]
    assert reds[masks > 0.9].min() > 0.4 and reds[masks < 0.1].max() < -0.3


SAVERS = {
    "0 and 1.png": lambda marked, path: Image.fromarray(marked.astype(np.uint8)).save(path),
    "labels.png": lambda marked, path: Image.fromarray(np.uint8(marked * (1 + np.eye(16) * 4))).save(path),
    "16 bits.tif": lambda marked, path: tifffile.imwrite(path, marked * np.uint16(255)),
    "floats.tif": lambda marked, path: tifffile.imwrite(path, marked.astype(np.float32)),
    "lossy.jpg": lambda marked, path: Image.fromarray(marked * np.uint8(255)).save(path),
    "red.png": lambda marked, path: Image.fromarray(marked[..., None] * np.uint8([128, 0, 0])).save(path),
    "layer.png": lambda marked, path: Image.fromarray(marked[..., None] * np.uint8([255] * 4)).save(path),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_masks_as_people_save_them(kind):
    rig(count=1)
    expected = loader().sample(0)["mask_a"]
    Path("masks/0.png").unlink()
    SAVERS[kind](spot(0), f"masks/0{Path(kind).suffix}")
    np.testing.assert_array_equal(loader().sample(0)["mask_a"], expected)


@pytest.mark.parametrize("structure", ["cyclegan", "cut", "fastcut", "pix2pix"])
def test_the_loss_is_each_image_s_mean_change_inside_its_mask(structure):
    rig(count=1)
    model = build(*MASKED, f"model.structure={structure}", "model.generator.keep_weight=3").model
    model.a2b = lambda images: images**3  # It commutes with FastCUT's mirroring.
    a, masks = seeded((4, 16, 16, 3), 0), np.float32([spot(0), spot(1) | spot(2), ~spot(3), 0 * spot(0)])[..., None]
    batch = {"a": tf.constant(a), "b": tf.constant(a), "mask_a": tf.constant(masks)}
    losses, _ = model.generator_losses(batch, Rng(np.arange(8, dtype=np.int32).reshape(4, 2)))
    means = [np.abs(image**3 - image)[mask[..., 0] > 0].mean() for image, mask in zip(a[:3], masks, strict=False)]
    assert float(losses["keep"]) == pytest.approx(3 * sum(means) / 4, rel=1e-5)


def test_masks_work_when_they_are_given_even_on_a_resume():
    rig(count=1)
    assert process_config(TINY, overrides=MASKED).model.generator.keep_weight == 10
    stored = FIXTURE_RUN / "checkpoints/epoch-0001"
    assert loader_of_resume(stored, *MASKED).config.model.generator.keep_weight == 10
    assert loader_of_resume(stored, *MASKED, "model.generator.keep_weight=2").config.model.generator.keep_weight == 2


def loader_of_resume(checkpoint, *overrides):
    return get_data_loader(process_config(None, checkpoint=checkpoint, overrides=["exp.name=fork", *overrides]))


@pytest.mark.parametrize("values", [(1, 2, 255), (100, 200, 255)])
def test_labels_beside_white_are_refused_and_soft_edges_are_not(values):
    rig(count=1)
    mask = np.zeros((16, 16), np.uint8)
    mask[:3, :3], mask[5:8, :3], mask[10:, 10:] = values
    Image.fromarray(mask).save("masks/0.png")
    with pytest.raises(cr.UsageError, match=rf"masks/0\.png has the values 0, {values[0]}, .*black and white"):
        loader()
    for smaller in (32, 64):
        disc = np.hypot(*np.indices((smaller, smaller)) - smaller / 2) < smaller / 3
        Image.fromarray(disc * np.uint8(255)).resize((16, 16), Image.BOX).save("masks/0.png")
        assert 0.25 < loader().sample(0)["mask_a"].mean() < 0.55


def test_mistakes_are_named_at_launch(capsys):
    rig(count=3)
    for overrides, message in [
        (["dataset.path=data", "model.generator.keep_weight=1"], "needs masks"),
        ([*MASKED, "model.generator.keep_weight=1", "dataset.channels=[1,3]"], "channels must be equal"),
        ([*MASKED, "dataset.masks_a=nowhere"], "nowhere, which is not a folder"),
    ]:
        with pytest.raises(cr.UsageError, match=message):
            build(*overrides)
    assert command("check", "--config", TINY, *MASKED, "model.generator.keep_weight=0") == 0
    assert "masks_a has no effect with model.generator.keep_weight: 0" in capsys.readouterr().err
    Image.new("L", (8, 16)).save("masks/1.png")
    with pytest.raises(cr.UsageError, match=r"masks/1\.png: is 8×16, but its image is 16×16"):
        loader()
    Path("masks/1.png").unlink()
    with pytest.raises(cr.UsageError, match=r"no mask of the same name in masks \(dataset.masks_a\): 1\.png"):
        loader()


def test_a_row_of_differences_follows_each_translation_that_has_its_input_s_shape():
    a = seeded((2, 4, 4, 3), 0) / 2
    fake = a.copy()
    fake[0, 1, 2, 1] += 0.5
    rows = sheet_of_crops({"A": a, "A to B": fake, "B": a, "B to A": a[..., :1]}, {}, []).rows
    assert list(rows) == ["A", "A to B", "A changed", "B", "B to A"]
    assert rows["A changed"][0, 1, 2, 0] == pytest.approx(0, abs=1e-6) and (rows["A changed"] == -1).sum() == 31
