"""Estimates how much disk a run's checkpoints will take."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal as size

from cyclegan_runner._internal.services.runs.folder import RunFolder

if TYPE_CHECKING:
    from cyclegan_runner.base.base_trainer import BaseTrainer

ADVICE = "Raise trainer.keep_checkpoint_freq, free some space, or choose another exp.experiment_dir."


@dataclass(frozen=True)
class CheckpointUse:
    """The size and number of a run's checkpoints on disk."""

    each: int  # Bytes, with a full image pool.
    count: int  # The most that exist at once.

    @classmethod
    def of(cls, trainer: "BaseTrainer[Any]") -> "CheckpointUse":
        from cyclegan_runner.trainers.cyclegan_trainer import CycleGanTrainer

        settings, dataset, scored_every = trainer.config.trainer, trainer.config.dataset, trainer.config.evaluation.freq
        # `trainer.state()` would copy every array, and a subclass may not expect that call before a step.
        variables = trainer._variables().values()  # noqa: SLF001
        each = sum(math.prod(variable.shape) * 4 for variable in variables)
        if isinstance(trainer, CycleGanTrainer):
            pooled = math.ceil(settings.fake_pool_size / trainer.global_batch) * trainer.global_batch
            each += 4 * pooled * math.prod(dataset.patch) * sum(map(dataset.channels_of, "ab"))

        def kept(*every: int) -> int:
            return settings.num_epochs // math.lcm(settings.keep_checkpoint_freq, *every) if all(every) else 0

        saved_every = settings.save_checkpoint_freq
        milestones = kept(saved_every) + kept(scored_every) - kept(saved_every, scored_every)
        best = len(trainer.model.exports) if scored_every else 0
        return cls(each, min(milestones + best, settings.num_epochs) + 3)  # The newest two, and one being written.

    def shortage(self, run: RunFolder) -> str | None:
        """Returns a warning if the checkpoints that are still to come will not fit on the disk."""
        free, there = free_bytes(run.path)[1], len(list(run.checkpoints.glob("[!.]*")))
        if self.each * max(1, self.count - there) <= free:
            return None
        return (
            f"the checkpoints will not fit on the disk: {self.count} of {size(self.each)} are planned, "
            f"and {size(free)} is free. {ADVICE}"
        )


def free_bytes(path: Path) -> tuple[Path, int]:
    """Returns the nearest folder at or above `path` that exists, and the free bytes there."""
    folder = next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    return folder, shutil.disk_usage(folder).free
