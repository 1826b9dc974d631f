"""Which method `auto` gives unpaired data, and paired photos."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support.files import at
from support.launch import shared
from support.scans import write_pairs

from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config


def model_for(data="data"):
    return get_data_loader(process_config("auto", overrides=[f"dataset.path={data}", "trainer.minutes=1"])).config.model


def save(values, path):
    Image.fromarray(np.uint8(np.clip(values, 0, 255))).save(at(path))


def tissue(seed):
    """Dark nuclei in pink tissue, with no top or bottom."""
    rng = np.random.default_rng(seed)
    nuclei, plasma = (ndimage.gaussian_filter(rng.normal(size=(96, 96)), blur) for blur in (2, 8))
    dyes = np.dstack([nuclei > 1.2 * nuclei.std(), 0.5 + 0.2 * plasma / plasma.std()])
    return 255 * np.exp(-dyes @ [[0.65, 0.7, 0.29], [0.07, 0.99, 0.11]])


def street(seed):
    """A smooth blue sky over rough ground of any colour."""
    rng = np.random.default_rng(seed)
    ground = rng.uniform(40, 130, 3) + ndimage.gaussian_filter(rng.normal(0, 110, (96, 96, 1)), (1, 1, 0))
    return np.where(np.indices((96, 96, 1))[0] < rng.integers(24, 56), [190, 210, 250], ground)


def heat(picture):
    return 255 - picture.mean(axis=2)


def write_unpaired(picture, to_a, to_b=lambda values: values):
    for seed in range(12):
        save(to_a(picture(seed)), f"data/trainA/a{seed}.png")
        save(to_b(picture(seed + 100)), f"data/trainB/b{seed + 100}.png")


@pytest.mark.parametrize(
    ("picture", "to_a", "method", "inverts"),
    [
        (tissue, lambda x: x * [1, 0.9, 0.8], "faithful", False),
        (tissue, lambda x: 255 - x, "faithful", True),
        (street, lambda x: 0.3 * x, "faithful", False),
        (street, lambda x: 0.4 * x + 130, "faithful", False),
        (street, lambda x: x.mean(axis=2), "faithful", False),
        (street, lambda x: x[..., ::-1], "cyclegan", False),
    ],
    ids=["stain", "negative", "dark", "haze", "grey", "look"],
)
def test_only_a_look_is_painted(resnet18, picture, to_a, method, inverts):
    write_unpaired(picture, to_a)
    model = model_for()
    assert (model.structure, model.generator.inverts, model.generator.keeps_levels) == (method, inverts, False)


@pytest.mark.parametrize(("offset", "keeps_levels"), [(0, True), (300, False)])
def test_fields_of_many_gains_keep_their_levels_unless_the_domains_differ_by_more(offset, keeps_levels):
    rng = np.random.default_rng(0)
    for seed in range(12):
        field = 100 + 2 ** rng.uniform(-1.5, 1.5) * (255 - tissue(seed)[..., 1])
        values = field if seed % 2 else offset + 4 * rng.poisson(field / 4)
        Image.fromarray(np.uint16(values)).save(at(f"data/train{'AB'[seed % 2]}/{'xy'[seed % 2]}{seed}.tif"))
    assert model_for().generator.keeps_levels == keeps_levels


def test_photos_with_a_true_answer_are_not_painted():
    write_unpaired(street, lambda x: x[..., ::-1])
    for seed in range(200, 208):
        save(street(seed)[..., ::-1], f"data/testA/{seed}.png")
        save(street(seed), f"data/testB/{seed}.png")
    assert model_for().structure == "faithful"


def test_heat_gets_neighbours_without_pairs_and_a_pretrained_encoder_with_them(resnet18):
    write_unpaired(street, lambda x: x, heat)
    assert model_for().structure == "neighbours"
    shutil.rmtree("data")
    for seed in range(12):
        save(street(seed), f"data/trainA/{seed}.png")
        save(heat(street(seed)) + np.indices((96, 96))[0] / 3, f"data/trainB/{seed}.png")
    model = model_for()
    assert (model.structure, model.generator.model) == ("regression", "pretrained_unet")


@pytest.mark.parametrize("name", ["zebras", "flowers", "horse2zebra", "emoji"])
def test_real_looks_are_told_from_measurements(resnet18, name):
    assert model_for(shared(f"datasets/{name}")).generator.model == "pretrained"


def test_bone_counts_more_in_a_ct_that_is_made_from_mr():
    write_pairs(shape=(32, 32, 6), cases=[("train", 4)])
    assert model_for().generator.bone_weight == 3
