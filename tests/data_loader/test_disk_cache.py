"""Decoded and aligned volumes that outgrow the cache's memory are kept on the disk."""

import errno
import os
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.files import loader, noise, write_nifti

from cyclegan_runner._internal.ground.config.limits import machine_memory
from cyclegan_runner._internal.services.pictures import shelf
from cyclegan_runner._internal.services.pictures.shelf import Shelf

KEYS = "model.structure=regression", "dataset.neighbours=1", "model.align=true", "dataset.data_loader.fit_resize=false"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [])
    for number in range(3):
        voxels = np.roll(noise((96, 96, 16), "float32", 0, 1), number, 0)
        write_nifti(f"data/trainA/p{number}.nii.gz", voxels)
        write_nifti(f"data/trainB/p{number}.nii.gz", 1 - voxels)
    return folder


def assert_same(one, other):
    for index, expected in enumerate(other):
        for name, crop in expected.items():
            np.testing.assert_array_equal(one.sample(index)[name], crop)


def test_what_outgrows_the_memory_is_not_decoded_again_and_no_one_else_can_open_it(scratch):
    in_memory, spilled = loader(*KEYS), loader(*KEYS, "dataset.cache_megabytes=1")
    expected = [in_memory.sample(index) for index in range(48)]
    for file in Path("data").rglob("*.gz"):
        file.write_bytes(bytes(file.stat().st_size))
    assert_same(spilled, expected)
    held = [link for link in Path("/proc/self/fd").iterdir() if link.exists() and str(scratch) in os.readlink(link)]
    assert held and not list(scratch.iterdir())
    assert {(link.stat().st_nlink, link.stat().st_mode & 0o77) for link in held} == {(0, 0)}


def test_a_full_disk_costs_only_time(scratch, monkeypatch, capsys):
    def refuse(dir):
        raise OSError(errno.ENOSPC, "No space left on device")

    in_memory = loader(*KEYS)
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert_same(loader(*KEYS, "dataset.cache_megabytes=1"), [in_memory.sample(index) for index in range(4)])
    assert "".join(capsys.readouterr()).count("No space left on device") == 1


@given(st.lists(arrays.arrays(st.sampled_from(["u1", ">i2", "f4", "?"]), arrays.array_shapes(max_side=9)), max_size=8))
def test_arrays_come_back_equal_across_files(originals):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shelf, "_FILE_BYTES", 300)
        disk = Shelf()
        stored = [disk.stored(each.T) for each in originals]
    del disk
    for found, original in zip(stored, originals, strict=True):
        np.testing.assert_array_equal(found, original.T, strict=True)


@pytest.mark.parametrize("job", [{"MEM_PER_NODE": "600"}, {"MEM_PER_CPU": "200", "CPUS_ON_NODE": "3"}])
def test_a_slurm_job_has_the_memory_that_it_asked_for(job, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")  # As --mem=0 does, for all of the node's.
    assert machine_memory() > 10**9
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert machine_memory() == 600 * 2**20
