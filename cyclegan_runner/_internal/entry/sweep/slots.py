"""Divides a machine among the runs that train at the same time."""

import os
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Slot:
    """With neither a GPU nor cores, a run has all that the sweep has."""

    gpu: str | None = None  # As CUDA_VISIBLE_DEVICES names it.
    cores: frozenset[int] = frozenset()

    def __str__(self) -> str:
        return f"GPU {self.gpu}" if self.gpu else f"{len(self.cores)} core(s)" if self.cores else "this machine"


def slots_for(gpus: int, jobs: int | None, runs: int) -> list[Slot]:
    """One for each GPU, or one for the whole CPU. More `jobs` than GPUs or cores share those."""
    count = min(jobs or gpus or 1, runs)
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")  # A scheduler may have chosen some for us.
        names = visible.replace(" ", "").split(",") if visible else list(map(str, range(gpus)))
        return [Slot(gpu=names[number % gpus]) for number in range(count)]
    cores = sorted(os.sched_getaffinity(0))
    shares = np.array_split(cores, min(count, len(cores)))
    return [Slot(cores=frozenset(shares[number % len(shares)].tolist())) for number in range(count)]
