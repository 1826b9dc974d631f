"""Prepares the next steps' inputs in threads: reads the samples and, on a GPU, copies them to the device."""

import math
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from cyclegan_runner._internal.ground.run_errors import is_outage
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.step.inputs import keyed_sample, packed
from cyclegan_runner._internal.services.step.schedule import lr_factor
from cyclegan_runner.base.base_data_loader import BaseDataLoader, Sample
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.utils.schema import Config

Inputs = Any  # A step's arrays, already split among the devices by `Cluster.distribute`.

# A copy to a GPU waits for all earlier work there, so this also limits how many steps the host can queue.
_STEPS_AHEAD_ON_GPU = 4
# Threads that read small samples side by side mostly wait for each other. With several samples in each task, a second
# thread starts only when the first one falls behind.
_SAMPLES_PER_TASK = 8


class _Upcoming(NamedTuple):
    progress: Progress  # Before the step.
    tasks: list[Future[list[Sample]]]
    inputs: Future[Inputs]


class Feed:
    """A queue of the next few steps' inputs for this rank, which threads keep full."""

    def __init__(self, config: Config, loader: BaseDataLoader, cluster: Cluster) -> None:
        self._settings, self._loader, self._cluster = config.trainer, loader, cluster
        self._share = config.trainer.batch_size * cluster.local_replicas
        threads = loader.config.dataset.data_loader.num_proc
        if threads == "auto":
            threads = min(8, len(os.sched_getaffinity(0)), 2 * self._share)
        tasks_per_step = math.ceil(self._share / _SAMPLES_PER_TASK)
        self._depth = max(_STEPS_AHEAD_ON_GPU if cluster.on_gpu else 2, math.ceil(threads / tasks_per_step))
        self._readers = ThreadPoolExecutor(threads, thread_name_prefix="loader")  # Decoders release the GIL.
        self._copiers = ThreadPoolExecutor(_STEPS_AHEAD_ON_GPU, thread_name_prefix="copier")
        self._upcoming: deque[_Upcoming] = deque()

    def read(self, progress: Progress) -> Future[Inputs]:
        """Returns the inputs of the step that follows `progress`. Waits for its samples, but not for the device."""
        self._read_ahead(progress)
        step = self._upcoming.popleft()
        for task in step.tasks:
            task.result()
        return step.inputs

    def problem_with(self, progress: Progress) -> BaseException | None:
        """Waits for the samples of the step that follows `progress`, and returns their error if they have one."""
        for _ in range(2):  # An error from reading ahead may be old: the disk may be back, so read once more.
            self._read_ahead(progress)
            error = next(filter(None, (task.exception() for task in self._upcoming[0].tasks)), None)
            if error is None or not is_outage(error):
                break
            self._upcoming.clear()
        return error

    def close(self) -> None:
        for threads in (self._readers, self._copiers):
            threads.shutdown(wait=False, cancel_futures=True)

    def _read_ahead(self, progress: Progress) -> None:
        if self._upcoming and self._upcoming[0].progress != progress:  # A callback has loaded another state.
            self._upcoming.clear()
        while len(self._upcoming) <= self._depth:
            last = self._upcoming[-1].progress if self._upcoming else None
            self._start(last.advanced(self._share * self._cluster.size) if last else progress)

    def _start(self, progress: Progress) -> None:
        first = progress.images_seen + self._cluster.rank * self._share
        indices, starts = range(first, first + self._share), range(0, self._share, _SAMPLES_PER_TASK)
        tasks = [self._readers.submit(self._samples, indices[start : start + _SAMPLES_PER_TASK]) for start in starts]
        factor = lr_factor(self._settings, progress, self._share * self._cluster.size)
        averaging = progress.epochs_done >= self._settings.average_start_epoch

        def copy() -> Inputs:
            samples = [sample for task in tasks for sample in task.result()]
            return self._cluster.distribute(packed(samples, factor, averaging))

        self._upcoming.append(_Upcoming(progress, tasks, self._copiers.submit(copy)))

    def _samples(self, indices: range) -> list[Sample]:
        return [keyed_sample(self._loader, index) for index in indices]
