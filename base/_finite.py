"""Keeps each step's losses on the device, and looks for a NaN only when asked, so that no step has to wait."""

import numpy as np
import tensorflow as tf

from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.utils.errors import RunError, some_of


class LossRecord:
    def __init__(self, loader: BaseDataLoader, global_batch: int) -> None:
        self.loss_names: list[str] = []
        self.group_names: list[str] = []
        self._loader = loader
        self._global_batch = global_batch
        self._unread: list[tuple[Progress, tf.Tensor]] = []
        self._latest: dict[str, float] = {}

    def pack(self, losses: dict[str, tf.Tensor], gradients_finite: dict[str, tf.Tensor]) -> tf.Tensor:
        """Joins a step's losses and flags in one vector, so that reading them takes one copy from the device."""
        self.loss_names, self.group_names = list(losses), list(gradients_finite)
        return tf.stack([*losses.values(), *(tf.cast(flag, tf.float32) for flag in gradients_finite.values())])

    def add(self, progress: Progress, packed: tf.Tensor) -> None:
        self._unread.append((progress, packed))

    def latest(self) -> dict[str, float]:
        """The last step's losses. Raises if any step since the last call skipped its update."""
        for progress, packed in self._unread:
            values, flags = np.split(packed.numpy(), [len(self.loss_names)])
            self._latest = dict(zip(self.loss_names, values.tolist(), strict=True))
            faults = [f"loss/{name} is {value}" for name, value in self._latest.items() if not np.isfinite(value)]
            faults = faults or [
                f"the {group} gradient is not finite (the losses are {self._latest})"
                for group, finite in zip(self.group_names, flags, strict=True)
                if not finite
            ]
            if faults:
                raise RunError(self._explain(progress, faults))
        self._unread.clear()
        return self._latest

    def peek(self, wait: bool) -> dict[str, float]:
        """Like `latest`, but never raises. Unless it may `wait` for the device, it gives the losses last read."""
        if wait and self._unread:
            return dict(zip(self.loss_names, self._unread[-1][1].numpy().tolist(), strict=False))
        return self._latest

    def _explain(self, progress: Progress, faults: list[str]) -> str:
        indices = range(progress.images_seen - self._global_batch, progress.images_seen)
        files = [file for index in indices for file in self._loader.describe(index)]
        return (
            f"At step {progress.step}, {' and '.join(faults)}. The update was skipped, and no checkpoint holds it.\n"
            f"That batch: {some_of(files, limit=32)}\n"
            "Check those files, or resume with a lower lr. trainer.detect_anomaly=true finds the op."
        )
