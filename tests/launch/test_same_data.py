"""`--chkpt auto` tells a run's own data from other data of the same name."""

import shutil
from pathlib import Path

import pytest
import tifffile
from support.files import at, noise
from support.launch import train

from cyclegan_runner._internal.ground.config.editable import request_of
from cyclegan_runner._internal.running.launch.plan import plan
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.errors import UsageError

SMALL = ["model.generator={filters: 2, blocks: 1, model: unet}", "model.discriminator={filters: 2, layers: 1}"]
SMALL += ["model.structure=pix2pix", "dataset.image_size=16", "evaluation.freq=0"]
SMALL += ["trainer={num_epochs: 1, steps_per_epoch: 1}"]


def write(folder, seed):
    """The names and the sizes are the same for every seed."""
    for number in range(6):
        tifffile.imwrite(at(f"{folder}/{number}.tif"), noise((20, 20), seed=10 * seed + number))


def planned(data, *overrides, checkpoint="auto"):
    config = process_config("auto", checkpoint=checkpoint, overrides=[f"dataset.path={data}", *SMALL, *overrides])
    return plan(request := request_of(config), Dataset(request.config.dataset))


def test_a_copy_resumes_and_other_files_are_refused(no_report):
    for folder, seed in {"a/set/input": 0, "a/set/target": 1, "b/set/input": 0, "b/set/target": 2}.items():
        write(folder, seed)
    run = train("dataset.path=a/set", *SMALL, config="auto")

    def assert_refused(data, *overrides):
        with pytest.raises(UsageError, match=f"has not trained on the files in {data}.*another exp.name"):
            planned(data, *overrides)

    assert_refused("b/set")
    assert_refused("b/set", "trainer.num_epochs=2")
    assert_refused("typo/set")
    assert planned("b/set", "trainer.minutes=1", checkpoint="latest").is_timed
    shutil.move("a", "moved")
    assert planned("a/set").finished and planned("moved/set").finished
    assert planned("moved/set").config.dataset.train_a == "moved/set/input"

    shutil.copytree("moved", "a")
    Path("a/set/input/0.tif").unlink()
    assert planned("a/set").finished
    write("a/set/target", 3)
    assert_refused("a/set")

    shutil.rmtree(run.path / "checkpoints")
    assert_refused("b/set")
