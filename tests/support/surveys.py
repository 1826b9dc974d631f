"""Made-up pictures that can be told apart, and what `--data` makes of a folder of them."""

import shlex

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.errors import UsageError
from support.files import at


def hills(seed, shape=(48, 48), smoothness=3):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), smoothness, mode="wrap")
    return field / field.std()


def to_bytes(values):
    return np.clip(np.rint(values), 0, 255).astype("uint8")


def scene(seed, side=48):
    """A grey picture of soft shapes with some sharp edges."""
    shapes = hills((seed, 1), (side, side), side / 16), hills((seed, 2), (side, side), side / 12)
    return to_bytes(110 + 25 * shapes[0] + 50 * (shapes[1] > 0.4))


def hazy(picture):
    return to_bytes(picture * 0.5 + 100)


def scans(seed, side=40):
    """An MR and its CT."""
    rng, (y, x, _) = np.random.default_rng(seed), np.mgrid[:side, :side, :8] / side - 0.5
    body, tissue = np.hypot(y / rng.uniform(0.25, 0.4), x / rng.uniform(0.25, 0.4)) < 1, hills(seed, x.shape, 2)
    ct = np.where(body, -20 - 80 * tissue + 900 * (tissue > 1.6), -1000)
    return np.int16(body * np.clip(500 + 150 * tissue, 10, None)), np.int16(ct)


def save(path, pixels):
    Image.fromarray(pixels).save(at(f"data/{path}"))


def auto(*overrides):
    """The loader of `--data data`, in too short a run for scores that need a download."""
    return get_data_loader(process_config("auto", overrides=["dataset.path=data", "trainer.minutes=1", *overrides]))


def answers(question, *overrides):
    """The lines that a question offers, as a shell would split them."""
    with pytest.raises(UsageError, match=question) as refusal:
        auto(*overrides)
    return [shlex.split(line) for line in str(refusal.value).splitlines()[1:]]


def files_of(made, split):
    """The paths of each case of a split, below `data`."""
    found = getattr(made._splits, split).values()
    return [tuple(path.removeprefix("data/") for path in case.paths) for cases in found for case in cases]


def trained_on(made):
    """The paths that a whole epoch reads, below `data`."""
    return {path.removeprefix("data/") for index in range(made.epoch_size) for path in made.describe(index)}
