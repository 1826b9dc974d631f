"""Layouts, order, augmentation, and bad files."""

import itertools
import os
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.launch import ROOT, TINY, command, shared

from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.single import picture_of
from cyclegan_runner.base._prefetch import Feed
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.data_loader._augment import random_crops
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DatasetConfig

START = Progress(epoch_size=100)


def random_crop(picture, intensity, settings, rng):
    return random_crops({"a": picture}, {"a": intensity}, settings, rng)["a"]


def fill(folder, count=3, size=(20, 20)):
    """Image n is the flat shade n."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.new("L", size, number).save(f"{folder}/{number:02d}.png")


def loader(*overrides):
    return get_data_loader(process_config(TINY, overrides=["dataset.path=data", *overrides]))


def shades(source, domain, indices):
    return [round((source.sample(index)[domain].mean() + 1) * 127.5) for index in indices]


@pytest.mark.parametrize("pattern", ["train{}", "train/{}", "train_{}", "TRAIN{}", "Train_{}", "{}/train"])
def test_layouts(pattern):
    fill("data/" + pattern.format("A"), 2)
    fill("data/" + pattern.format("b"), 5)
    assert loader().epoch_size == 5 and not loader().held_out("test")


def test_explicit_folders():
    fill("x", 4)
    fill("y", 2)
    keys = ("path=null", "train_a=x", "train_b=y", "test_a=y", "test_b=x", "splits_may_overlap=true")
    found = loader(*(f"dataset.{key}" for key in keys))
    assert [len(column) for column in found.held_out("test").values()] == [2, 4]


def test_missing_folders_show_what_is_there():
    fill("data/horses")
    with pytest.raises(UsageError, match=r"no trainA, train/A or train_A. data holds: horses/"):
        loader()
    fill("data/trainA")
    fill("data/trainB", 0)
    Path("data/trainB/list.txt").touch()
    with pytest.raises(UsageError, match=r"trainB has no images.*list.txt"):
        loader()
    with pytest.raises(UsageError, match="download horse2zebra"):
        get_data_loader(process_config("horse2zebra"))


def test_each_pass_sees_each_image_once_in_an_order_of_its_own():
    fill("data/trainA", 12)
    fill("data/trainB", 12)
    source = loader()
    orders = [shades(source, domain, range(start, start + 12)) for domain in "ab" for start in (0, 12)]
    orders.append(shades(loader("exp.seed=1"), "a", range(12)))
    assert all(sorted(order) == list(range(12)) for order in orders) and len(set(map(tuple, orders))) == 5


def test_threads_and_ranks_never_change_a_sample():
    def stream(threads, rank, ranks):
        settings = f"dataset.data_loader.num_proc={threads}", f"trainer.batch_size={4 // ranks}"
        source, cluster = loader("dataset.path=datasets/demo", *settings), Cluster()
        cluster.rank, cluster.size = rank, ranks
        feed, places = (
            Feed(source.config, source, cluster),
            itertools.accumulate([4, 4], Progress.advanced, initial=START),
        )
        return [feed.read(progress).result() for progress in places]

    for whole, half in zip(stream(1, 0, 1), stream(5, 1, 2), strict=True):
        for name in whole:
            np.testing.assert_array_equal(whole[name][2:], half[name])


@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3, 5])),
    st.lists(st.booleans(), min_size=4, max_size=4),
)
def test_any_size_becomes_the_crop(shape, switches):
    options = dict(zip(["fit_resize", "random_fit", "random_brightness", "random_contrast"], switches, strict=True))
    dataset = DatasetConfig(image_size=(16, 24), data_loader=options)
    draw = np.random.default_rng(sum(shape))
    crop = random_crop(picture_of(draw.integers(0, 256, shape, np.uint8), shape[2]), Intensity(), dataset, draw)
    assert crop.shape == (16, 24, shape[2]) and crop.dtype == np.float32 and np.abs(crop).max() <= 1


def test_a_crop_is_a_window_of_the_image_at_286():
    pixels = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    scaled = np.asarray(Image.fromarray(pixels).resize((286, 286), Image.Resampling.BICUBIC)) / 127.5 - 1
    found = set()
    for seed in range(6):
        crop = random_crop(picture_of(pixels, 3), Intensity(), DatasetConfig(), np.random.default_rng(seed))
        [place] = [
            (y, x, flip)
            for y, x, flip in itertools.product(range(31), range(31), (1, -1))
            if np.abs(scaled[y : y + 8, x : x + 256] - crop[:8, ::flip]).max() < 0.02
        ]
        found.add(place)
    assert len(found) == 6 and {flip for _, _, flip in found} == {1, -1}


def test_bad_files_are_replaced_alike_on_every_run_until_they_are_too_many(capsys):
    fill("data/trainA", 20)
    fill("data/trainB", 20)
    Path("data/trainA/07.png").write_bytes(b"\x89PNG broken")
    first = shades(loader(), "a", range(20))
    assert capsys.readouterr().err.count("07.png") == 1
    assert 7 not in first and first == shades(loader(), "a", range(19, -1, -1))[::-1]

    Path("data/trainA/08.png").write_bytes(b"")
    with pytest.raises(UsageError, match=r"over 5% of the 20 images"):
        shades(loader(), "a", range(20))
    capsys.readouterr()
    assert command("check", "--config", TINY, "dataset.path=data") == 2
    errors = capsys.readouterr().err
    assert "07.png" in errors and "08.png" in errors


def test_warnings_name_the_key_to_set(capsys):
    fill("data/trainA", size=(200, 200))
    fill("data/trainB", 0)
    tifffile.imwrite("data/trainB/a.tif", np.arange(4096, dtype=np.uint16).reshape(64, 64))
    Path("data/trainB/b.jxl").write_bytes(bytes(9))
    loader("dataset.value_range=null")
    warnings = capsys.readouterr().err
    assert "Domain A's images are shrunk 12.5×" in warnings and "fit_resize" in warnings
    assert "Domain B's uint16 values run from 0 to 4095" in warnings and "dataset.value_range" in warnings
    assert "1 file(s) are in a format that is not read: b.jxl" in warnings


@pytest.mark.parametrize(("order", "sign"), [("ab", 1), ("ba", -1)])
def test_pairs_get_the_same_crop_and_flip(order, sign):
    left = np.random.default_rng(0).integers(0, 200, (30, 30, 3), np.uint8)
    Path("data/train").mkdir(parents=True)
    Image.fromarray(np.hstack([left, left + 51])).save("data/train/pair.png")
    source = loader("dataset.data_loader={type: paired, fit_resize: false}", f"dataset.data_loader.pair_order={order}")
    for sample in map(source.sample, range(8)):
        np.testing.assert_allclose(sample["b"] - sample["a"], sign * 0.4, atol=1e-5)


@pytest.mark.parametrize(("name", "kind", "size"), [("horse2zebra", "cyclegan", 72), ("facades", "paired", 200)])
def test_public_data_sets(name, kind, size):
    source = loader(
        f"dataset.path={shared('datasets') / name}", "dataset.image_size=256", f"dataset.data_loader.type={kind}"
    )
    assert source.epoch_size == size
    assert {source.sample(index)["b"].shape for index in range(size)} == {(256, 256, 3)}


@pytest.mark.slow
def test_a_hundred_thousand_files_cost_only_their_names():
    fill("data/trainA", 2)
    for number in range(100_000):
        os.link(f"data/trainA/0{number % 2}.png", f"data/trainA/{number:06d}.png")
    Path("data/trainB").symlink_to("trainA")
    for domain in "AB":
        fill(f"data/test{domain}", 2, size=(30, 30))
    began = time.process_time()
    source = loader()
    source.fingerprint(), source.sample(0)
    assert time.process_time() - began < 10 and source.epoch_size == 100_002
    tracemalloc.start()
    kept = loader()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 100 * 2 * kept.epoch_size


@pytest.mark.parametrize("folder", ["tests/fixtures/demo-of-format-1", "datasets/demo"])
def test_check_points_out_a_margin_that_only_one_domain_has(folder, capsys):
    assert command("check", "--config", TINY, f"dataset.path={ROOT / folder}") == 0
    assert ("Domain B's images have a plain margin" in capsys.readouterr().err) == ("fixtures" in folder)


@pytest.mark.parametrize("bars", [0, 20])
def test_black_bars_in_a_jpeg_are_a_margin(bars, capsys):
    for domain, rows in (("A", bars), ("B", 0)):
        Path(f"data/train{domain}").mkdir(parents=True)
        picture = np.random.default_rng(0).integers(90, 255, (100 - 2 * rows, 300, 3), np.uint8)
        Image.fromarray(np.pad(picture, [(rows, rows), (0, 0), (0, 0)])).save(f"data/train{domain}/1.jpg", quality=90)
    loader()
    assert ("Domain A's images have a plain margin" in capsys.readouterr().err) == bool(bars)
