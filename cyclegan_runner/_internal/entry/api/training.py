"""Training from Python."""

import contextlib
import functools
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from dotmap import DotMap

from cyclegan_runner._internal.entry.api.run import Run
from cyclegan_runner._internal.entry.sweep.grid import FOLD
from cyclegan_runner._internal.entry.sweep.trials import earlier_keys, record_keys, refuse_if_taken
from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.combinations import check_folds
from cyclegan_runner._internal.ground.config.editable import editable
from cyclegan_runner._internal.ground.config.files import read_override_dict
from cyclegan_runner._internal.ground.config.request import ConfigSource, Request, make_request
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.project import AUTO_CONFIG
from cyclegan_runner._internal.ground.wording import worded_for_python
from cyclegan_runner._internal.running.launch.process import only_training_thread
from cyclegan_runner._internal.running.watchdog.causes import describe_error
from cyclegan_runner._internal.running.watchdog.link import Link
from cyclegan_runner._internal.running.watchdog.signals import exit_status
from cyclegan_runner._internal.services.cluster.launcher import check_launch, find_place
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.runs.folder import fold_name, folds_in, records_of_sweep
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.model_trainer_builder import build_model_and_trainer, get_data_loader, start_launch
from cyclegan_runner.utils.errors import RunError, UsageError


def train(
    config: ConfigSource = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    chkpt: int | str | os.PathLike[str] = 0,
    gpus: int = 1,
    horovod: bool = False,
    cpu: bool = False,
    callbacks: Sequence[Callback] = (),
    folds: int | None = None,
) -> Run:
    """Trains a model as `python main.py` does, and returns the run when it has finished or stopped.

    It can be called many times in one process, one call at a time, with the same `gpus`, `horovod` and `cpu`.

    Args:
        config: A YAML or JSON file, a shipped config's name, a nested dict, a run's `config`, or None for the demo.
        overrides: Values by dotted key, such as `{"trainer.batch_size": 4}`.
        data: The data set's folder. Without a `config`, all settings follow from its files.
        minutes: Fit the whole run into about this time. With `chkpt="latest"`, train a finished run this much more.
        chkpt: Where to start: 0 for afresh, "latest", "auto", an epoch's number, or a checkpoint's path.
        gpus: How many of this machine's GPUs to use.
        horovod: Whether this process is one rank of a job that `horovodrun` started.
        cpu: Whether to use no GPU.
        callbacks: `Callback` objects, to run besides those in the config.
        folds: Cross-validate: train `fold-1` and so on, one after another, each for `minutes`. The same call continues
            them. The `Run` then stands for them all, and `Run.folds` has each one.

    Raises:
        UsageError: The arguments, the config or the data have a mistake, and nothing was written.
        RunError: The run failed. Its `__cause__` is the original error.
        KeyboardInterrupt: Ctrl-C, or a notebook's stop button, has made the run save and stop.
        SystemExit: SIGTERM or SIGHUP has made the run save and stop.

    Example:
        run = cr.train("horse2zebra", {"trainer.batch_size": 4}, chkpt="auto")
    """
    if not isinstance(callbacks, Sequence) or not all(isinstance(callback, Callback) for callback in callbacks):
        raise UsageError(f"callbacks is {callbacks!r}, but should be a list of Callback objects, such as [Mine()].")
    given = {
        key: value for key, value in {"dataset.path": data, "trainer.minutes": minutes}.items() if value is not None
    }
    with worded_for_python():
        settings = tree.merge(read_override_dict(given), read_override_dict(overrides))
        source = AUTO_CONFIG if config is None and data is not None else config
        request = functools.partial(make_request, source, horovod=horovod, gpus=gpus, cpu=cpu)
        if folds is None:
            return _train_one(request(settings, checkpoint=chkpt), callbacks)
        if chkpt not in (0, "auto", "latest"):
            raise UsageError("each fold continues from its own newest checkpoint. Leave chkpt out.")
        settings = tree.merge(settings, {"dataset": {"folds": folds, "fold": 1}})
        folder = _folder_for_folds(request(settings, checkpoint="auto"))
        for number in range(1, folds + 1):
            place = {"exp": {"experiment_dir": str(folder), "name": fold_name(number)}, "dataset": {"fold": number}}
            if _train_one(request(tree.merge(settings, place), checkpoint="auto"), callbacks).state != "finished":
                break
        return Run(folder.absolute())


def _folder_for_folds(first: Request) -> Path:
    """Checks the first fold's settings, and makes the folder that all folds go into."""
    config = first.config
    check_folds(config)
    refuse_if_taken(folder := Path(config.exp.experiment_dir, config.exp.name))
    if earlier_keys(folder) not in ([], [FOLD]) or len(folds_in(folder)) not in (0, config.dataset.folds):
        raise UsageError(f"{folder} holds another sweep, or another number of folds. Choose another exp.name.")
    if find_place().is_master:
        records_of_sweep(folder).path.mkdir(parents=True, exist_ok=True)
        Dataset(config.dataset).audience(folder).restrict(folder)
        record_keys(folder, [FOLD], config.dataset.folds)
    return folder


def _train_one(request: Request, callbacks: Sequence[Callback]) -> Run:
    with only_training_thread(), _random_state_kept():
        check_launch(find_place(), request.config.trainer.use_horovod)
        link = Link(request.config.exp.name, from_python=True)
        run = _train(editable(request), link, callbacks)
    signal = link.stop_request or link.stop_reason
    if signal == "SIGINT":
        raise KeyboardInterrupt
    if signal != "SIGUSR1" and (status := exit_status(signal)):  # Or a loop of runs would go on to its next.
        raise SystemExit(status)
    return run


def _train(config: DotMap, link: Link, callbacks: Sequence[Callback]) -> Run:
    try:
        with start_launch(config, link, callbacks) as launch:
            if not launch.plan.finished:
                _, trainer = build_model_and_trainer(config, get_data_loader(config))
                trainer.train()
    except Exception as error:
        if isinstance(error, UsageError) and not link.was_opened:
            raise
        resume = f"\nContinue with:\n  {link.resume_hint()}" if link.was_opened else ""
        raise RunError(describe_error(error, link.place.size).cause + resume) from error
    except KeyboardInterrupt:
        if link.was_opened:
            log.info(
                "Interrupted, with no time to save. Continue from the last checkpoint with:\n  %s", link.resume_hint()
            )
        raise
    return Run(launch.run.path.absolute())


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    """Restores Python's and NumPy's global random generators after the block.

    Building a model seeds them, so a random search around `train` would otherwise repeat its draws.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
