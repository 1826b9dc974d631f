"""A run that release 0.1 stopped midway goes on to the very bits that release 0.1 reaches."""

import shutil
import subprocess
import sys

import pytest
from support.files import add_later_kinds
from support.launch import ROOT, TINY, Run, assert_identical, call, main

pytestmark = pytest.mark.slow
RELEASE = "8d1d28d"


@pytest.fixture(scope="module")
def old_main(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    if subprocess.run(["git", "-C", ROOT, "archive", "--output", folder / "code.tar", RELEASE]).returncode:
        pytest.skip("needs the project's git history")
    call("tar", "-xf", folder / "code.tar", "-C", folder)
    return [sys.executable, folder / "main.py"]


@pytest.mark.parametrize(
    ("settings", "ranks"),
    [
        (["model.generator.dropout=true", "trainer.average=ema", "dataset.image_size=96"], 0),
        (["model.structure=cut", "model.discriminator.spectral_norm=true", "model.diffaugment=[cutout]"], 2),
        (["--gpus", 2, "--cpu", "trainer.precision=mixed_bfloat16", "model.discriminator.spectral_norm=true"], 0),
        (["dataset.path=data", "trainer.steps_per_epoch=auto", "trainer.keep_checkpoint_freq=2"], 0),
    ],
)
def test_the_same_bits(old_main, settings, ranks):
    add_later_kinds("data")
    shutil.copytree(old_main[1].parent / "datasets/demo", "datasets/demo")  # Today's demo has other pictures.
    main("--config", TINY, *settings, "trainer.max_steps=2", program=old_main, ranks=ranks)
    shutil.copytree("experiments/tiny", "experiments/new")
    main("--config", TINY, *settings, "--chkpt", "latest", program=old_main, ranks=ranks)
    main("--config", TINY, *settings, "--chkpt", "latest", "exp.name=new", ranks=ranks)
    assert_identical(Run("experiments/new").arrays("epoch-0002"), Run("experiments/tiny").arrays("epoch-0002"))
    assert Run("experiments/new").losses == Run("experiments/tiny").losses
