"""Keeps each step's losses on the device, and fetches those of many steps at once, so that no step has to wait."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.ground.run_errors import FinalError
from cyclegan_runner.base._step import Step
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.utils.errors import some_of

_FETCH_EVERY = 8  # Steps.


class LossRecord:
    """Keeps each step's losses on the device, and fetches those of many steps at once, so that no step waits."""

    def __init__(self, step: Step, loader: BaseDataLoader, global_batch: int, log_every: int) -> None:
        self._step, self._loader, self._global_batch, self._log_every = step, loader, global_batch, log_every
        self._on_device: list[tuple[Progress, tf.Tensor]] = []
        # A copy from a GPU waits for all work that was queued before it, so a thread does the waiting.
        self._fetcher = ThreadPoolExecutor(1, thread_name_prefix="losses")
        self._fetch: Future[None] | None = None
        self.stats: dict[str, float] = {}
        """The stats of the last step that was fetched."""
        self._epoch, self._epoch_sums, self._epoch_steps = 0, np.zeros(0), 0
        self._latest: dict[str, float] = {}
        self._fault: str | None = None

    def add(self, progress: Progress, packed: tf.Tensor) -> None:
        """Takes a step's result, which is still on the device. It waits only if the last fetch has not finished."""
        self._on_device.append((progress, packed))
        is_logged_soon = -progress.step % self._log_every < _FETCH_EVERY  # Logging fetches them anyway.
        if len(self._on_device) >= _FETCH_EVERY * (2 if is_logged_soon else 1):
            self._await_fetch()
            self._fetch = self._fetcher.submit(self._take_in, *self._stacked())

    def latest(self) -> dict[str, float]:
        """Returns the last step's losses. Raises if any step so far had a NaN or an infinity."""
        losses = self.peek(wait=True)
        if self._fault:
            raise FinalError(self._fault)
        return losses

    def peek(self, wait: bool) -> dict[str, float]:
        """Returns the losses as `latest` does, but never raises. Without `wait`, they are the last ones fetched."""
        if wait:
            self._await_fetch()
            if self._on_device:
                self._take_in(*self._stacked())
        return self._latest

    def epoch_stats(self) -> dict[str, float]:
        """Returns the stats' means over this launch's steps of the current epoch."""
        self.peek(wait=True)
        return dict(zip(self._step.stat_names, (self._epoch_sums / self._epoch_steps).tolist(), strict=True))

    def _await_fetch(self) -> None:
        if self._fetch:
            self._fetch.result()

    def _stacked(self) -> tuple[tuple[Progress, ...], tf.Tensor]:
        steps, rows = zip(*self._on_device, strict=True)
        self._on_device = []
        return steps, tf.stack(rows)

    def _take_in(self, steps: tuple[Progress, ...], rows: tf.Tensor) -> None:
        for progress, row in zip(steps, rows.numpy(), strict=True):
            values, flags, stats = np.split(row, np.cumsum([len(self._step.loss_names), len(self._step.group_names)]))
            self._take_in_stats(progress.epoch, stats)
            self._latest = losses = dict(zip(self._step.loss_names, values.tolist(), strict=True))
            faults = [f"loss/{name} is {value}" for name, value in losses.items() if not np.isfinite(value)]
            faults = faults or [
                f"the {group} gradient is not finite (the losses are {losses})"
                for group, finite in zip(self._step.group_names, flags, strict=True)
                if not finite
            ]
            if faults and not self._fault:
                self._fault = self._explain(progress, faults)

    def _take_in_stats(self, epoch: int, stats: np.ndarray) -> None:
        self.stats = dict(zip(self._step.stat_names, stats.tolist(), strict=True))
        if epoch != self._epoch:
            self._epoch, self._epoch_sums, self._epoch_steps = epoch, np.zeros(len(stats)), 0
        self._epoch_sums += stats
        self._epoch_steps += 1

    def _explain(self, progress: Progress, faults: list[str]) -> str:
        indices = range(progress.images_seen - self._global_batch, progress.images_seen)
        files = [file for index in indices for file in self._loader.describe(index)]
        return (
            f"At step {progress.step}, {' and '.join(faults)}. "
            "An update with a NaN or an infinity is skipped, so no checkpoint holds it.\n"
            f"That batch: {some_of(files, limit=32)}\n"
            "Check those files, or resume with a lower lr. trainer.detect_anomaly=true finds the op."
        )
