"""`extends: auto` goes by the GPUs that will train."""

import sys

import pytest
import yaml
from support.launch import ROOT, main, shared

from cyclegan_runner._internal.services.cluster import connect
from cyclegan_runner._internal.services.cluster.devices import Gpu
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config

KEYS = [f"dataset.path={ROOT}/datasets/demo", "model.structure=cyclegan", "evaluation.freq=0"]
AUTO = ["--config", "auto", *KEYS]
GIVEN_A_GPU = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "99", "CUDA_VISIBLE_DEVICES": "99"}


def test_a_job_whose_gpu_cannot_be_used_gets_no_recipe_but_the_cpu_s():
    [line] = main(*AUTO, "--print-config", env=GIVEN_A_GPU, expected=2).splitlines()
    assert "TensorFlow cannot use it" in line and "CUDA_VISIBLE_DEVICES=99" in line and "add --cpu" in line
    assert yaml.safe_load(main(*AUTO, "--print-config", "--cpu", env=GIVEN_A_GPU))["trainer"]["num_epochs"] == 20


@pytest.mark.parametrize(("gpus", "precision"), [(1, "mixed_bfloat16"), (2, "float32")])
def test_only_the_gpus_that_train_count(gpus, precision, monkeypatch):
    monkeypatch.setattr(connect, "may_have_gpu", lambda: True)
    monkeypatch.setattr(connect, "_gpus_seen_by_child", lambda: [Gpu(85, 9), Gpu(2, 6)])
    config = get_data_loader(process_config("auto", False, gpus, overrides=KEYS)).config
    assert (config.trainer.precision, config.trainer.num_epochs) == (precision, 100)


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "precision"), [(0, "mixed_bfloat16"), (2, "float32")])
def test_tensorflow_and_the_driver_are_asked_and_ranks_go_by_the_weakest(ranks, precision):
    """The stand-in driver shows an H100 to the first rank, and a V100 to the second."""
    script = 'NULL_CC=$((90 - 20 * ${HOROVOD_RANK:-0})) exec "$@"'
    program = ["bash", "-c", script, "-", shared("null-gpu") / "run", sys.executable, ROOT / "main.py"]
    said = main(*AUTO, "--print-config", program=program, ranks=ranks, env={"CUDA_VISIBLE_DEVICES": "0"})
    assert said.count(f"precision: {precision}") == said.count("num_epochs: 100") == max(ranks, 1)
