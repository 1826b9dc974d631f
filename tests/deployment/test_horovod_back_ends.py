"""Which back ends `install-horovod` asks for. test_mpi.py has the real builds."""

import json
import sys

import pytest

from cyclegan_runner._internal.services.cluster import build_horovod


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs with no pip or compiler, and tells whether NCCL is built in, and was fetched."""
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(build_horovod, "_record_back_ends", lambda mpi: None)
    monkeypatch.setattr(build_horovod, "_build", lambda *_: "horovod.whl")

    def run(has_gpu, nccl):
        fetched = []
        monkeypatch.setattr(build_horovod, "_pip", lambda *words: fetched.extend(words))
        monkeypatch.setattr(build_horovod, "_has_gpu", lambda: has_gpu)
        build_horovod.install(mpi=False, nccl=nccl)
        return json.loads((tmp_path / ".horovod-build.json").read_text())["nccl"], "nvidia-nccl-cu12" in fetched

    return run


def test_nccl_comes_with_a_gpu_and_stays_until_it_is_refused(install):
    assert install(has_gpu=False, nccl=None) == (False, False)
    assert install(has_gpu=True, nccl=None) == (True, True)
    assert install(has_gpu=False, nccl=None) == (True, False)  # As on a cluster's login node.
    assert install(has_gpu=True, nccl=False) == (False, False)
