"""Pinning, against a faked device list."""

import os
import re
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from support.launch import ROOT

from cyclegan_runner._internal.services.cluster import devices, driver
from cyclegan_runner._internal.services.cluster.launcher import Place, check_launch, find_place
from cyclegan_runner.utils.errors import UsageError


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)

    def with_gpus(count):
        config = MagicMock()
        config.list_physical_devices = lambda kind: [f"{kind}:{n}" for n in range(count if kind == "GPU" else 1)]
        monkeypatch.setattr(devices, "load_tensorflow", lambda: SimpleNamespace(config=config))
        return config

    return with_gpus


def rank(local_rank, of=4):
    return Place("gloo", "job", 4 + local_rank, 4 + of, local_rank, of)


@pytest.mark.parametrize(("gpus", "local_rank", "expected"), [(4, 0, "GPU:0"), (4, 3, "GPU:3"), (1, 2, "GPU:0")])
def test_a_rank_sees_only_its_own_gpu(machine, gpus, local_rank, expected):
    config = machine(gpus)
    devices.claim_devices(1, False, rank(local_rank))
    config.set_visible_devices.assert_called_once_with([expected], "GPU")
    config.experimental.set_memory_growth.assert_called_once_with(expected, True)


def test_ranks_without_gpus_divide_the_threads(machine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)))
    config = machine(0)
    assert devices.claim_devices(1, False, rank(1)) == []
    config.threading.set_intra_op_parallelism_threads.assert_called_once_with(4)


def test_too_few_gpus(machine):
    machine(2)
    with pytest.raises(UsageError, match="4 ranks run on this host, but TensorFlow sees 2"):
        devices.claim_devices(1, False, rank(0))
    with pytest.raises(UsageError, match=r"--gpus 3 .* sees 2"):
        devices.claim_devices(3, False)
    assert devices.claim_devices(2, False) == [0, 1]
    assert devices.claim_devices(1, True) == []


@pytest.fixture
def host(monkeypatch, tmp_path):
    """Makes a host with these files and variables, and no driver."""

    def having(files, variables):
        monkeypatch.setattr(driver, "_DEVICE_FILES", tmp_path)
        monkeypatch.setattr(driver, "_WSL_DRIVER", tmp_path / "libcuda.so.1")
        monkeypatch.setattr(driver, "_library", lambda: None)
        for name in files:
            (tmp_path / name).touch()
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return having


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        (["nvidia0"], {}),
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": "3"}),
        (["dxg", "libcuda.so.1"], {}),
        ([], {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0", "CUDA_VISIBLE_DEVICES": "0"}),
        ([], {"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "2"}),
    ],
)
def test_a_gpu_that_tensorflow_cannot_use_is_refused(machine, host, files, variables):
    machine(0)
    host(files, variables)
    with pytest.raises(UsageError, match=r"TensorFlow cannot use it.* add --cpu"):
        devices.claim_devices(1, False)
    assert devices.claim_devices(1, True) == []


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        (["nvidiactl"], {"CUDA_VISIBLE_DEVICES": "0"}),
        (["dxg"], {}),  # WSL2 with another maker's graphics.
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": ""}),
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": "-1"}),
        (["nvidia0"], {"SLURM_JOB_ID": "7"}),
        (["nvidia0"], {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "NoDevFiles"}),
    ],
)
def test_a_process_that_was_given_no_gpu_takes_the_cpu(machine, host, files, variables):
    machine(0)
    host(files, variables)
    assert devices.claim_devices(1, False) == [] and not driver.may_have_gpu()


def test_a_slurm_job_takes_no_gpu_that_it_was_not_given(machine, host, monkeypatch, capsys):
    machine(2)
    host(["nvidia0"], {"SLURM_JOB_ID": "7"})
    assert devices.claim_devices(1, False) == [] and "--gres=gpu:1" in capsys.readouterr().err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert devices.claim_devices(1, False) == [0]


def test_the_cores_nearest_a_gpu(tmp_path):
    (tmp_path / "0000:3b:00.0").mkdir()
    (tmp_path / "0000:3b:00.0/local_cpulist").write_text("0-2,8,10-11\n")
    assert devices.cores_near("0000:3b:00.0", tmp_path) == {0, 1, 2, 8, 10, 11}
    assert devices.cores_near(None, tmp_path) == set()


def test_a_forgotten_horovod_flag_under_srun(monkeypatch):
    step = {"STEP_NUM_TASKS": 11, "STEP_TASKS_PER_NODE": "4(x2),3", "PROCID": 9, "LOCALID": 1, "NODEID": 2}
    for name, value in (step | {"JOB_ID": 7, "STEP_ID": 0}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert find_place() == Place("slurm", "7.0", 9, 11, 1, 3)
    with pytest.raises(UsageError, match="Add --horovod"):
        check_launch(find_place(), use_horovod=False)


def test_missing_horovod_names_the_script(monkeypatch):
    monkeypatch.setitem(sys.modules, "horovod", None)
    with pytest.raises(UsageError, match="scripts/install-horovod"):
        check_launch(Place(), use_horovod=True)


@pytest.mark.parametrize(("capability", "is_new"), [((7, 0), False), ((9, 0), False), ((10, 0), True), ((12, 0), True)])
def test_a_card_newer_than_tensorflow_is_announced(machine, capability, is_new, capsys):
    machine(1).experimental.get_device_details.return_value = {"device_name": "X1", "compute_capability": capability}
    devices.warn_of_new_cards([0])
    assert ("GPU 0 (X1) is newer than TensorFlow's kernels" in capsys.readouterr().err) == is_new


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", '--xla_gpu_cuda_data_dir="{ours}"'),
        ("--xla_dump_to=x", '--xla_dump_to=x --xla_gpu_cuda_data_dir="{ours}"'),
        ("--xla_gpu_cuda_data_dir=/mine", "--xla_gpu_cuda_data_dir=/mine"),
        ("flags.txt", "flags.txt"),
    ],
)
def test_xla_gets_the_cuda_that_pip_installed_unless_told_otherwise(before, after, tmp_path, monkeypatch):
    (installed := tmp_path / "nvidia_cuda_nvcc_cu12-12.9.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: nvidia-cuda-nvcc-cu12\nVersion: 12.9\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XLA_FLAGS", before)
    devices._point_xla_to_our_cuda.__wrapped__()
    assert os.environ["XLA_FLAGS"] == after.format(ours=tmp_path / "nvidia/cuda_nvcc")


def test_the_lock_has_a_cudnn_that_knows_the_v100():
    """NVIDIA's release notes for cuDNN 9.11 drop Maxwell, Pascal and Volta."""
    [locked] = re.findall(r"^nvidia-cudnn-cu12==9\.(\d+)", (ROOT / "requirements/gpu.txt").read_text(), re.MULTILINE)
    assert int(locked) < 11
