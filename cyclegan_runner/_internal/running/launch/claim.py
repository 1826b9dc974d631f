"""Takes the run folder for a launch, or refuses to."""

import re
import shutil
from pathlib import Path

from filelock import BaseFileLock

from cyclegan_runner._internal.ground.log.console import log, shown
from cyclegan_runner._internal.ground.system.atomic import PARTIAL_PREFIX, atomically, remove_partials
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.running.launch.plan import Plan
from cyclegan_runner._internal.services.runs.checkpoint import checkpoints_of
from cyclegan_runner._internal.services.runs.folder import RunFolder, timestamped
from cyclegan_runner._internal.services.runs.lock import RunInUseError, lock_run
from cyclegan_runner._internal.services.runs.metrics import has_half_a_line, read_metrics, replace_metrics
from cyclegan_runner._internal.services.runs.model_file import best_cards
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.utils.errors import UsageError, some_of


def supersede_all(run: RunFolder) -> None:
    """Moves the folder's contents to `superseded/<time>/`, to clear the way for a launch. Nothing is deleted."""
    target = timestamped(run.superseded)
    _copy(run, list(run.path.glob(run.status.name)), target)  # Copied, so the folder stays marked as ours.
    _move(run, [path for path in run.contents() if path != run.status], target)


def supersede_after(run: RunFolder, progress: Progress) -> None:
    """Moves aside all that the run made after the checkpoint at `progress`."""
    target = timestamped(run.superseded)
    rows = read_metrics(run)
    kept = [row for row in rows if row["step"] <= progress.step]
    if len(kept) < len(rows):
        _copy(run, [run.metrics], target)
    if len(kept) < len(rows) or has_half_a_line(run):
        replace_metrics(run, kept)
    later = [
        *(path for path in (run.final_models, run.test_scores) if path.exists()),
        *(
            run.best_models / f"{name}.keras"
            for name, card in best_cards(run).items()
            if (card.step or 0) > progress.step
        ),
        *(path for epoch, path in run.sample_sheets().items() if epoch > progress.epochs_done),
        *(saved.path for saved in checkpoints_of(run) if saved.step is None or saved.step > progress.step),
    ]
    _move(run, later, target)


def _copy(run: RunFolder, paths: list[Path], target: Path) -> None:
    for path in paths:
        with atomically(target / path.relative_to(run.path)) as partial:
            shutil.copy(path, partial)


def _move(run: RunFolder, paths: list[Path], target: Path) -> None:
    for path in paths:
        moved = target / path.relative_to(run.path)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)
    if target.exists():
        log.info("What this launch replaces has moved to %s", shown(target))


def refuse_if_used(plan: Plan) -> None:
    """Refuses a fresh start or a fork in a folder that holds something."""
    run = plan.run
    if run.path.exists() and not run.path.is_dir():
        raise UsageError(f"{run.path} is a file. Choose another exp.name or exp.experiment_dir.")
    if plan.continues or not run.contents():
        return
    if not run.is_run():  # Files that no run has made are never moved, whatever the flags say.
        status = Status.read(run)  # A launch that was killed at its start may have left only this file.
        if not (status and status.launch) and (foreign := sorted(filter(_is_foreign, run.contents()))):
            names = some_of(path.name for path in foreign)
            raise UsageError(f"{run.path} holds {names}, and is not a run folder. Choose another exp.name.")
        return
    holds_source = plan.checkpoint and plan.checkpoint.path.resolve().is_relative_to(run.path.resolve())
    if holds_source or (plan.config.exp.if_exists == "refuse" and plan.request.checkpoint != "auto"):
        raise UsageError(
            f"{run.path} already holds a run. Continue it with {flag('chkpt', 'latest')}, choose another exp.name, "
            "or set it aside with exp.if_exists=archive."
        )


def _is_foreign(path: Path) -> bool:
    if path.name == "source" and path.is_dir():  # A program may have made its `exp.source_dir` already.
        return not all(re.fullmatch(r"\d{8}-\d{6}(-\d+)?", inner.name) for inner in path.iterdir())
    return not path.name.startswith(PARTIAL_PREFIX)


def _lock_folder(plan: Plan) -> BaseFileLock:
    try:
        plan.run.path.mkdir(parents=True, exist_ok=True)
        return lock_run(plan.run)
    except OSError as error:
        raise UsageError(f"cannot write to {plan.run.path}: {error.strerror}. Set exp.experiment_dir.") from None


def claim_folder(plan: Plan, progress: Progress, audience: Audience) -> BaseFileLock:
    """Locks the folder, limits its readers to `audience`, and moves aside what the launch would replace.

    Returns the lock.
    """
    run, lock = plan.run, _lock_folder(plan)
    try:
        _refuse_if_overtaken(plan)
        refuse_if_used(plan)  # Again, now that no other launch can change the answer.
        audience.restrict(run.path)
        remove_partials(run.path)
        if not plan.request.is_restart:  # After a restart, the request to stop is still meant for this run.
            run.stop_request.unlink(missing_ok=True)
        if plan.continues:
            supersede_after(run, progress)
        elif run.is_run() and plan.request.checkpoint != "auto":
            archive = run.path.rename(timestamped(run.path.parent, f"{run.path.name}."))
            log.info("The earlier run of this name is now %s", shown(archive))
            lock.release()
            return claim_folder(plan, progress, audience)
        else:
            supersede_all(run)
    except BaseException:
        lock.release()
        raise
    return lock


def _refuse_if_overtaken(plan: Plan) -> None:
    """Refuses a plan that is out of date, because another launch came and went while this one was setting up."""
    status = Status.read(plan.run)
    if status is None or status.launch == plan.earlier_launch:
        return
    depends_on_folder = plan.request.checkpoint in ("auto", "latest")
    if depends_on_folder or (not plan.continues and plan.config.exp.if_exists == "refuse"):
        raise RunInUseError(
            f"another launch has used {plan.run.path} while this one was setting up. "
            f"Choose another exp.name, or launch again with {flag('chkpt', 'latest')} to continue its run."
        )
