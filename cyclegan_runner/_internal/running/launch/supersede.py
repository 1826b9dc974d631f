"""Clears the way for a launch. Whatever it would replace is moved aside, never deleted."""

import shutil
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log, shown
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.runs.checkpoint import checkpoints_of
from cyclegan_runner._internal.services.runs.folder import RunFolder, timestamped
from cyclegan_runner._internal.services.runs.metrics import has_half_a_line, read_metrics, replace_metrics
from cyclegan_runner._internal.services.runs.model_file import best_cards
from cyclegan_runner.base.progress import Progress


def supersede_all(run: RunFolder) -> None:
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
        *run.final_models.parent.glob(run.final_models.name),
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
