"""`./scripts/test --gpu`. With `--all` the CPU stands in, under XLA, so that these tests are themselves tested."""

import re

import numpy as np
import pytest
from PIL import Image
from support.launch import FIXTURE_RUN, PLUGINS, ROOT, TINY, TOY, Run, assert_identical, main

import cyclegan_runner as cr

SHORT = ["trainer.max_steps=2", "model.generator.dropout=true", "trainer.average=ema"]
HASHES = f"trainer.callbacks.hash.use={PLUGINS}:WeightsHash"


class Devices:
    def __init__(self, kind):
        self.flags = ["--cpu", "trainer.jit=true"] if kind == "cpu" else []
        self.count = 2 if kind == "cpu" else len(set(re.findall(r"GPU \d+", main("check", "--config", TINY))))
        assert self.count, "TensorFlow sees no GPU. `python main.py check` says why."

    def train(self, name, *arguments, ranks=0):
        output = main("--config", TINY, *self.flags, f"exp.name={name}", *arguments, ranks=ranks)
        assert "compile" not in output, output  # Which would be a fallback's line.
        return Run(f"experiments/{name}")


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu), pytest.param("cpu", marks=pytest.mark.slow)])
def devices(request):
    return Devices(request.param)


def assert_close(run, reference, tolerance):
    np.testing.assert_allclose(list(run.losses.values()), list(reference.losses.values()), rtol=tolerance)


@pytest.mark.parametrize("method", ["cyclegan", "cut"])
def test_a_deterministic_run_resumes_exactly(devices, method):
    run = devices.train("exact", f"model.structure={method}", "trainer.deterministic=true", *SHORT[1:])
    unbroken = run.arrays("epoch-0002")
    devices.train("exact", "--chkpt", 1)
    assert_identical(run.arrays("epoch-0002"), unbroken)


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_each_precision_has_the_losses_of_the_cpu(devices, precision):
    output = main("check", "--step", "--config", TINY, *devices.flags, f"trainer.precision={precision}")
    assert "Losses: within" in output and ("on each GPU" in output) == (not devices.flags)


def test_two_devices_and_two_ranks_match_one_device(devices, tmp_path):
    """With one GPU, the ranks share it."""
    one = devices.train("one", *SHORT, "trainer.batch_size=2")
    assert_close(devices.train("ranks", *SHORT, HASHES, ranks=2), one, 0.01)
    assert len({(tmp_path / f"weights-{rank}.txt").read_text() for rank in range(2)}) == 1
    if devices.count < 2:
        pytest.skip("--gpus 2 needs two GPUs")
    assert_close(devices.train("mirrored", *SHORT, "--gpus", 2), one, 0.01)
    assert "All-reduce: " in main("check", "--step", "--config", TOY, "--gpus", 2, *devices.flags)


@pytest.mark.parametrize("flags", [[], ["--half"]])
def test_translate_gives_the_pictures_of_the_cpu(devices, flags):
    folder, on_cpu = ROOT / "datasets/demo/testA", cr.load(FIXTURE_RUN)
    main("translate", FIXTURE_RUN, folder, "--out", "out", "--scale", "native", *flags, *devices.flags[:1])
    for file in folder.glob("*.png"):
        colours = Image.open(f"out/{file.name}").convert("RGB")  # The file also has its input's transparency.
        np.testing.assert_allclose(colours, on_cpu(file, "native"), atol=3)
