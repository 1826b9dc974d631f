"""Builds Horovod's last release against the installed TensorFlow, and installs it.

Runs as a script too (scripts/install-horovod), so it uses the standard library alone.
"""

import argparse
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

RELEASE = "0.28.1"
SDIST_SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
BUILD_TOOLS = ["cmake<4", "setuptools", "wheel", "packaging", "cloudpickle"]
# What the NCCL build needs. The `gpu` extra has them all.
CUDA_PACKAGES = ["nvidia-nccl-cu12", "nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-cccl-cu12"]

_GLOO_DEVICE = """gloo_iface_;
  device_attr.ai_family = AF_UNSPEC;
  auto dev = CreateDevice(device_attr);

  global_ctx"""
_BUILD_FLAGS = 'string(REPLACE "-O2" "-O3" CMAKE_CXX_FLAGS_RELWITHDEBINFO'
_USE_PIP_CUDA = """file(GLOB CUDA_HEADERS "$ENV{PIP_NVIDIA}/cuda_*/include")
    include_directories(SYSTEM ${CUDA_HEADERS})
    list(APPEND LINKER_LIBS "$ENV{PIP_NVIDIA}/cuda_runtime/lib/libcudart.so.12")
    set(CMAKE_BUILD_RPATH "$ORIGIN/../../nvidia/nccl/lib" "$ORIGIN/../../nvidia/cuda_runtime/lib")"""
_GPU_BUFFERS = Path(__file__).with_name("horovod_gpu_buffers.cc")
# Each is a file, a text in it, and what replaces that. None stands for the whole file.
PATCHES = [
    # The XLA ops don't compile against current TensorFlow. Our all-reduce stays outside XLA.
    ("horovod/tensorflow/xla_mpi_ops.cc", None, ""),
    # TensorFlow no longer exports this function, which Horovod's GPU code calls.
    (
        "horovod/tensorflow/mpi_ops.cc",
        "GpuStreamHandle AsGpuStreamValue(Stream* stream);",
        "template <typename S> inline GpuStreamHandle AsGpuStreamValue(S* stream) "
        "{ return static_cast<GpuStreamHandle>(stream->platform_specific_handle().stream); }",
    ),
    # Gloo ignores the chosen network interface, and listens on the host name's address, which is often loopback.
    ("horovod/common/gloo/gloo_context.cc", _GLOO_DEVICE, f"global_context.{_GLOO_DEVICE}"),
    # Builds on pip's CUDA packages, and with no nvcc: they have none, and nvcc refuses new versions of GCC.
    ("CMakeLists.txt", "check_language(CUDA)\nif(NOT CMAKE_CUDA_COMPILER)", "unset(CMAKE_CUDA_COMPILER)\nif(FALSE)"),
    ("CMakeLists.txt", "find_package(CUDAToolkit REQUIRED)", _USE_PIP_CUDA),
    ("cmake/Modules/FindNCCL.cmake", 'NCCL_LIBNAME "nccl"', 'NCCL_LIBNAME "libnccl.so.2"'),
    ("horovod/common/ops/cuda/CMakeLists.txt", None, f"add_library(horovod_cuda_kernels {_GPU_BUFFERS.name})"),
    (f"horovod/common/ops/cuda/{_GPU_BUFFERS.name}", None, _GPU_BUFFERS.read_text("utf-8")),
    # Debugging symbols only slow the build.
    ("CMakeLists.txt", _BUILD_FLAGS, _BUILD_FLAGS.replace("-O2", "-O2 -g")),
]


class BuildError(Exception):
    """The build cannot go on; the message says what to do."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mpi", action="store_true", help="add the MPI back end (needs mpicxx)")
    parser.add_argument(
        "--nccl", action=argparse.BooleanOptionalAction, help="add NCCL, for GPUs (default: if this machine has one)"
    )


def install(mpi: bool, nccl: bool | None) -> None:
    """Installs Horovod with at least the back ends asked for. Installed ones are kept, unless `nccl` is False."""
    stamp = Path(sys.prefix, ".horovod-build.json")
    present = importlib.util.find_spec("horovod") is not None and stamp.exists()
    installed = json.loads(stamp.read_text(encoding="utf-8")) if present else {}
    wanted: dict[str, Any] = {
        "release": RELEASE,
        "patches": hashlib.sha256(repr(PATCHES).encode()).hexdigest(),
        "tensorflow": importlib.metadata.version("tensorflow"),
        "python": f"{sys.implementation.cache_tag}-{platform.machine()}",
        "mpi": mpi or installed.get("mpi", False),
        "nccl": (installed.get("nccl") or _has_gpu()) if nccl is None else nccl,
    }
    if wanted != installed:
        if wanted["nccl"]:
            _pip("install", *CUDA_PACKAGES)
            importlib.invalidate_caches()
        key = hashlib.sha256(json.dumps(wanted).encode()).hexdigest()[:16]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cyclegan-runner", "horovod", key)
        wheel = next(cache.glob("*.whl"), None) or _build(cache, wanted["mpi"], wanted["nccl"])
        _pip("install", "--force-reinstall", "--no-deps", str(wheel))
        _pip("install", "cloudpickle")
        _record_back_ends(wanted["mpi"])
        stamp.write_text(json.dumps(wanted), encoding="utf-8")
    back_ends = ["Gloo", *(name.upper() for name in ("mpi", "nccl") if wanted[name])]
    print(f"Horovod {RELEASE} is installed, with {', '.join(back_ends)}.")


def _has_gpu() -> bool:
    smi = shutil.which("nvidia-smi")
    return Path("/proc/driver/nvidia/version").exists() or bool(
        smi and subprocess.run([smi, "-L"], capture_output=True).returncode == 0
    )


def _build(cache: Path, mpi: bool, nccl: bool) -> Path:
    _require(os.environ.get("CXX", "c++"), "a C++ compiler", "apt install build-essential")
    _require("make", "make", "apt install build-essential")
    if mpi:
        _require("mpicxx", "MPI", "apt install openmpi-bin libopenmpi-dev, or load your cluster's MPI module")
    print(f"Building Horovod {RELEASE}. This takes a few minutes, once.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        _pip("install", "--target", str(work / "tools"), *BUILD_TOOLS)
        env = _build_environment(work, mpi, nccl)
        source = _fetch_source(work, env)
        _patch(source)
        _pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", str(work / "dist"), str(source), env=env)
        [wheel] = (work / "dist").glob("*.whl")
        cache.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, cache / f"{os.getpid()}.part")).rename(cache / wheel.name)


def _build_environment(work: Path, mpi: bool, nccl: bool) -> dict[str, str]:
    env = {
        "MAKEFLAGS": f"-j{min(len(os.sched_getaffinity(0)), 8)}",
        **os.environ,
        "PYTHONPATH": str(work / "tools"),
        # GCC 15 needs these two headers named, and would reject a mistake in a template that is never used.
        "CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} -include cstdint -include stdexcept -Wno-template-body",
        # Without it the wheel links to a path in this environment, and the cached copy fails in any other.
        "LDFLAGS": f"{os.environ.get('LDFLAGS', '')} -Wl,--as-needed",
        "HOROVOD_CMAKE": str(work / "tools/cmake/data/bin/cmake"),
        "HOROVOD_WITH_TENSORFLOW": "1",
        "HOROVOD_WITH_GLOO": "1",
        "HOROVOD_WITHOUT_PYTORCH": "1",
        "HOROVOD_WITHOUT_MXNET": "1",
        "HOROVOD_WITH_MPI" if mpi else "HOROVOD_WITHOUT_MPI": "1",
    }
    if nccl:
        nvidia = Path(str(importlib.metadata.distribution("nvidia-nccl-cu12").locate_file("nvidia")))
        env |= {"HOROVOD_GPU_OPERATIONS": "NCCL", "HOROVOD_NCCL_LINK": "SHARED", "PIP_NVIDIA": str(nvidia)}
        env |= {"HOROVOD_WITHOUT_NVTX": "1"}  # It would come from another CUDA, if the machine has one.
        env.setdefault("HOROVOD_NCCL_HOME", str(nvidia / "nccl"))
    return env


def _fetch_source(work: Path, env: dict[str, str]) -> Path:
    pinned = work / "horovod.txt"
    pinned.write_text(f"horovod=={RELEASE} --hash=sha256:{SDIST_SHA256}\n")
    flags = ["--no-deps", "--no-build-isolation", "--no-binary=horovod", "--require-hashes"]
    _pip("download", *flags, "--dest", str(work), "-r", str(pinned), env=env)
    with tarfile.open(work / f"horovod-{RELEASE}.tar.gz") as archive:
        archive.extractall(work)  # Safe, since pip has checked the archive's hash.
    return work / f"horovod-{RELEASE}"


def _patch(source: Path) -> None:
    for name, old, new in PATCHES:
        file = source / name
        assert old is None or old in file.read_text("utf-8"), name
        file.write_text(new if old is None else file.read_text("utf-8").replace(old, new), "utf-8")


def _record_back_ends(mpi: bool) -> None:
    """Writes the back ends into Horovod, which otherwise loads TensorFlow twice per launch to find them out."""
    importlib.invalidate_caches()
    util = Path(str(importlib.metadata.distribution("horovod").locate_file("horovod/common/util.py")))
    with util.open("a", encoding="utf-8") as file:
        file.write(f"\n\ngloo_built = lambda verbose=False: True\nmpi_built = lambda verbose=False: {mpi}\n")


def _require(program: str, what: str, fix: str) -> None:
    if shutil.which(program) is None:
        raise BuildError(f"building Horovod needs {what}, and {program} was not found. Fix: {fix}.")


def _pip(*arguments: str, env: dict[str, str] | None = None) -> None:
    if importlib.util.find_spec("pip") is None:
        raise BuildError("this environment has no pip. Add it with: python -m ensurepip")
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments]
    result = subprocess.run(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
    )
    if result.returncode:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="horovod-build-", suffix=".log", delete=False
        ) as log:
            log.write(result.stdout)
        raise BuildError(f"pip {arguments[0]} failed. From its log, {log.name}:\n{_cause(result.stdout)}")


def _cause(output: str) -> str:
    """The compiler's or CMake's first error in a build log, whose end holds only Python's traceback."""
    complaint = re.search(r"^.*(CMake Error|nvcc fatal|\d: (fatal )?error:).*(\n.*){0,3}", output, re.MULTILINE)
    return complaint[0] if complaint else "\n".join(output.splitlines()[-25:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="install-horovod", description="Build and install Horovod.")
    add_arguments(parser)
    try:
        install(**vars(parser.parse_args()))
    except BuildError as error:
        parser.exit(2, f"error: {error}\n")
