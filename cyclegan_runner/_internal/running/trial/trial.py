"""Takes a few training steps, and reports their speed and memory and the run's size on disk."""

import time
from pathlib import Path
from typing import Any

from rich.filesize import decimal as size

from cyclegan_runner._internal.ground.log.console import duration, log
from cyclegan_runner._internal.running.launch.disk import ADVICE, CheckpointUse, free_bytes
from cyclegan_runner._internal.running.launch.first_weights import first_weights
from cyclegan_runner._internal.running.trial.measures import (
    Comparison,
    disk_use,
    peak_memory,
    seconds_per_step,
    time_all_reduces,
)
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.training.plugins.registry import make_loader, make_model
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.utils.schema import Config


def try_steps(config: Config, cluster: Cluster, dataset: Dataset) -> None:
    """Takes a few training steps, and logs what they predict for the whole run. All ranks call it together."""
    log.info("Taking training steps on %s. This takes a minute or two, and writes no run.", cluster.description)
    loader = make_loader(config, dataset=dataset)
    with cluster.scope():
        model, trainer_class = make_model(config, loader)
    trainer = trainer_class(model, loader, cluster)
    first_weights(trainer)
    steps = trainer.progress.steps_left(config.trainer.num_epochs, trainer.global_batch)

    began = time.monotonic()
    comparison = Comparison(trainer)
    log.info("  First step: %s, with compiling", duration(time.monotonic() - began))
    seconds = seconds_per_step(trainer)
    log.info("  Speed: %.3g s per step, %.3g images/s", seconds, trainer.global_batch / seconds)
    steps = round(60 * config.trainer.minutes / seconds) if config.trainer.minutes else steps
    log.info("  Duration: %s for %s steps, without saving and scoring", duration(steps * seconds), f"{steps:,}")
    gpu, host = (max(peaks) for peaks in zip(*cluster.gather(peak_memory()), strict=True))
    on_gpu = f"{size(gpu)} on each GPU, and " if gpu else ""
    log.info("  Peak memory: %s%s of host memory%s", on_gpu, size(host), " for each rank" if cluster.size > 1 else "")
    if cluster.replicas > 1:
        volume, spent = time_all_reduces(trainer)
        log.info(
            "  All-reduce: %.3g ms for %s, or %.0f %% of a step", 1000 * spent, size(volume), 100 * spent / seconds
        )
    _report_disk(trainer)
    if cluster.is_master:
        log.info("  Losses: %s", comparison.verdict())


def _report_disk(trainer: BaseTrainer[Any]) -> None:
    checkpoints = CheckpointUse.of(trainer)
    total, (folder, free) = disk_use(trainer, checkpoints), free_bytes(Path(trainer.config.exp.experiment_dir))
    log.info(
        "  Disk: up to %s, with %d checkpoints of %s. %s has %s free",
        *(size(total), checkpoints.count, size(checkpoints.each), folder, size(free)),
    )
    if total > free and trainer.cluster.is_master:
        log.warning("the run may not fit. %s", ADVICE)
