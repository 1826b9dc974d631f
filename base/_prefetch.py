"""Reads this rank's batches ahead, in threads. Decoders release the GIL."""

import itertools
import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from cyclegan_runner.base.base_data_loader import BaseDataLoader, Sample

KEYS = "_keys"  # Each sample's seed for the random draws inside the step.


def batches(loader: BaseDataLoader, start: int, size: int, stride: int) -> Generator[Sample, None, None]:
    """Batches of `size` samples: one from index `start`, and one every `stride` indices after it."""
    threads = loader.config.dataset.data_loader.num_proc
    if threads == "auto":
        threads = min(8, len(os.sched_getaffinity(0)), 2 * size)

    def read(index: int) -> Sample:
        return loader.sample(index) | {KEYS: loader.rng(index, "step").integers(2**31, size=2, dtype=np.int32)}

    pool = ThreadPoolExecutor(threads, thread_name_prefix="loader")
    ahead: deque[list[Future[Sample]]] = deque()
    try:
        for first in itertools.count(start, stride):
            ahead.append([pool.submit(read, index) for index in range(first, first + size)])
            if len(ahead) > max(2, 2 * threads // size):
                samples = [future.result() for future in ahead.popleft()]
                yield {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
