"""What the speed benchmark needs: timed processes, and made-up data."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image


@dataclass
class Process:
    output: str
    began: float
    gigabytes: float


@dataclass
class Timing:
    seconds: float  # For each step or image, once warm.
    first: float  # From the launch to the end of the first.
    gigabytes: float

    @classmethod
    def of(cls, process: Process, lines: str) -> "Timing":
        """`lines` are JSON, each with the `time` at which a `step` was done."""
        steps, times = np.transpose([(row["step"], row["time"]) for row in map(json.loads, lines.splitlines())])
        seconds = statistics.median(np.diff(times) / np.diff(steps))
        return cls(seconds, times[0] - (steps[0] - 1) * seconds - process.began, process.gigabytes)


def launch(*command: object, env: dict[str, str] | None = None) -> Process:
    began = time.time()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | (env or {}))
    output = child.stdout.read() if child.stdout else ""
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return Process(output, began, usage.ru_maxrss * 1024 / 1e9)


def make_images(folder: Path, count: int, size: int, aspect: float = 1) -> Path:
    """JPEGs with detail at every scale, which decode as slowly as photos."""
    folder.mkdir(parents=True)
    draw, shape = np.random.default_rng(0), (round(aspect * size), size)
    for number in range(count):
        octaves = (Image.fromarray(draw.integers(0, 256, (n, n, 3), np.uint8)).resize(shape) for n in (4, 32, 200))
        Image.fromarray(np.mean(list(map(np.asarray, octaves)), 0).astype(np.uint8)).save(
            folder / f"{number:03}.jpg", quality=90
        )
    return folder


def make_volumes(folder: Path, side: int = 64, voxels_differ: bool = False) -> Path:
    """Pairs of scans. If their voxels differ in size, as a hospital's do, each crop has to be resampled."""
    import nibabel

    for number in range(4):
        voxels = np.random.default_rng(number).integers(0, 1000, (side, side, 48), np.int16)
        affine = np.diag([*[2 + 0.2 * number * voxels_differ] * 3, 1])
        for name, values in (("trainA", voxels), ("trainB", 2 * voxels - 1000)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            nibabel.Nifti1Image(values, affine).to_filename(folder / name / f"{number}.nii.gz")
    return folder


def write_video(file: Path, frames: Iterable[np.ndarray]) -> Path:
    """Full HD, encoded as `translate` does."""
    import av

    with av.open(file, "w") as video:
        stream = video.add_stream("libx264", 30, options={"crf": "18"}, width=1920, height=1080)
        for pixels in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode(None))
    return file


def frames_of(file: Path) -> Iterator[np.ndarray]:
    import av

    with av.open(file) as video:
        yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))


def show(name: str, timing: Timing) -> None:
    print(f"{name:38}{timing.seconds:9.4f}{timing.first:8.1f}{timing.gigabytes:9.2f}", flush=True)
