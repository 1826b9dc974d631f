"""Finds the mistakes in every combination before the first run starts."""

import contextlib
import json
import logging
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import TypeVar

from cyclegan_runner._internal.entry.sweep.trials import Sweep, Trial, request_for
from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.log.console import NewWarnings, log, with_progress
from cyclegan_runner._internal.running.launch.claim import refuse_if_used
from cyclegan_runner._internal.running.launch.plan import Plan, plan
from cyclegan_runner._internal.running.watchdog.causes import describe_error
from cyclegan_runner._internal.services.cluster.devices import visible_gpus
from cyclegan_runner._internal.services.runs.lock import refuse_if_live
from cyclegan_runner.model_trainer_builder import build_model_and_trainer, get_data_loader
from cyclegan_runner.utils.config import process_config, typed
from cyclegan_runner.utils.errors import RunError, UsageError, some_of
from cyclegan_runner.utils.schema import Config

T = TypeVar("T")
_SHAPE_NOTHING = ("exp.", "notify.", "trainer.", "evaluation.begin_epoch")
_SHAPE_SOMETHING = ("dataset.", "trainer.callbacks.", "trainer.precision")


def check(sweep: Sweep) -> tuple[list[Trial], int]:
    """Checks every trial's config, data and networks. Returns the trials with work left, and the number of GPUs."""
    plans = _in_a_process(_plan_each, sweep)
    if stale := {key for planned in plans if planned.finished for key in planned.changes}:
        log.warning("runs that have finished stay as they are, without the change to %s.", some_of(sorted(stale)))
    waiting = [(trial, planned) for trial, planned in zip(sweep.trials, plans, strict=True) if not planned.finished]
    if not waiting:
        return [], 0
    if sweep.picks_a_run and not all(planned.config.evaluation.freq for _, planned in waiting):
        log.warning("evaluation.freq is 0, so runs get no scores to be compared by.")
    distinct = {_shape(planned.config): trial for trial, planned in reversed(waiting)}
    log.info("Checking the data and networks of %d combination(s).", len(waiting))
    gpus = _in_a_process(_build_each, sweep, list(reversed(distinct.values())))
    return [trial for trial, _ in waiting], gpus


def _in_a_process(work: Callable[..., T], *arguments: object) -> T:
    """Runs work that may load TensorFlow in a child, which gives back its GPU and memory before the runs start."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(work, *arguments).result()
        except BrokenExecutor:
            raise RunError("a combination crashed while it was built. `check` tries one at a time.") from None


def _plan_each(sweep: Sweep) -> list[Plan]:
    log.addFilter(lambda _: False)  # Building the runs gives the same warnings.
    return [_plan(sweep, trial) for trial in sweep.trials]


def _plan(sweep: Sweep, trial: Trial) -> Plan:
    with _naming(trial):
        refuse_if_live(trial.run)
        planned = plan(request_for(sweep.config, trial.overrides, sweep.cpu), sweep.datasets[0])
        planned.refuse_if_absurd()
        refuse_if_used(planned)
    return planned


def _shape(config: Config) -> str:
    """Returns a text that is equal for configs with the same data and networks.

    It ignores seeds, learning rates, loss weights and epochs.
    """
    settings = tree.flatten(config.model_dump(mode="json"))
    return json.dumps(
        {
            key: bool(value) if isinstance(value, float) and not is_exact else value
            for key, value in settings.items()
            if (is_exact := key.startswith(_SHAPE_SOMETHING) or ".options." in key)
            or not key.startswith(_SHAPE_NOTHING)
        }
    )


def _build_each(sweep: Sweep, trials: list[Trial]) -> int:
    """Sets each up as a launch would, which writes nothing. Returns the number of GPUs."""
    log.addFilter(lambda record: record.levelno >= logging.WARNING)
    log.addFilter(NewWarnings())
    for trial in with_progress(trials, len(trials), "Checking"):
        with _naming(trial):
            config = process_config(sweep.config, checkpoint="auto", overrides=trial.overrides, cpu=sweep.cpu)
            build_model_and_trainer(config, loader := get_data_loader(config))
            settings = typed(config)
            if (
                sweep.picks_a_run
                and settings.evaluation.freq
                and not (loader.held_out("val") or settings.dataset.splits_may_overlap)
            ):
                raise UsageError(
                    "there are no validation images, and the test images must not pick the best run. Add valA and "
                    "valB or more training files, or set evaluation.freq=0 to sweep without scores."
                )
    return 0 if sweep.cpu else len(visible_gpus())


@contextlib.contextmanager
def _naming(trial: Trial) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = describe_error(error)
        raise UsageError(f"{trial.run.name}: {failure.cause}\n{failure.stack}No run has started.") from None
