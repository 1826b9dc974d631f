"""Decides `notify.private`. With `auto`, a run is private unless all that it has learnt from is known to be public."""

import json
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.services.dataset.listing import Listing, data_folders
from cyclegan_runner._internal.services.downloads.public_record import are_published
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.schema import Config

HOW_TO_SEND = "Pictures, models and file names stay on this machine. To send them, set notify.private=false."
# The `dataset` keys whose text is one of a few fixed words. Any other may be a name.
_CHOICES = frozenset(
    f"dataset.{key}"
    for key in (
        *("labels", "pages", "skip_formats", "slice_axis", "val_fraction", "value_range"),
        *("data_loader.num_proc", "data_loader.pair_order", "data_loader.type"),
    )
)


def wants_privacy(config: Config, listing: Listing, checkpoint: Path | None = None) -> bool:
    """Whether a launch with this config is private, if it starts from that checkpoint. It never raises."""
    if config.notify.private != "auto":
        return config.notify.private
    try:
        is_public = _has_public_sources(config, listing, Path(), frozenset())
        return not is_public or (checkpoint is not None and not _is_of_open_run(checkpoint, listing, frozenset()))
    except (ValueError, LookupError, TypeError, OSError, RuntimeError):  # The last is for a loop of links.
        return True


def is_private(run: RunFolder) -> bool:
    """Whether a stored run is private. If that cannot be found out, it counts as private."""
    try:
        return not _is_open(run, Listing(), frozenset())
    except (ValueError, LookupError, TypeError, OSError, RuntimeError):
        return run.config.exists()


def may_name_a_file(key: str, value: Any) -> bool:
    """Whether a setting could hold the name of a data file or folder, in its value or in an option's own keys."""
    _, is_option, option = key.partition(".options.")
    is_free_text = bool(is_option) or (key.startswith(("dataset.", "model.pretrained")) and key not in _CHOICES)
    return "/" in str(value) or "." in option or (is_free_text and '"' in json.dumps(value))


def _is_open(run: RunFolder, listing: Listing, heirs: frozenset[RunFolder]) -> bool:
    """Whether a stored run may be sent. `heirs` are the runs that have started from it, which may include itself."""
    config = stored_config(run.config)
    if config.notify.private != "auto":
        return not config.notify.private
    working_folder = Path(json.loads(run.environment.read_bytes())["working_folder"])
    return run not in heirs and _has_public_sources(config, listing, working_folder, heirs | {run})


def _has_public_sources(config: Config, listing: Listing, working_folder: Path, heirs: frozenset[RunFolder]) -> bool:
    """Whether the config's data is all published, and its first weights are from runs that may be sent."""
    if is_plugin(config.dataset.data_loader.type):  # Its code may read any folder.
        return False
    folders = [folder.resolve() for folder in data_folders(config.dataset, working_folder)]
    pretrained = config.model.pretrained or {}
    weights = [pretrained] if isinstance(pretrained, str) else pretrained.values()
    return (
        bool(folders)
        and all(are_published(listing.files([folder]), folder) for folder in folders)
        and all(_is_of_open_run(_found(name, working_folder), listing, heirs) for name in weights)
    )


def _found(weights: str, working_folder: Path) -> Path:
    """Returns where `model.pretrained` is. It may be a run's bare name."""
    path = working_folder / weights
    return path if path.exists() else working_folder / "experiments" / weights


def _is_of_open_run(weights: Path, listing: Listing, heirs: frozenset[RunFolder]) -> bool:
    """Whether this is a run that may be sent, or its model or checkpoint. A copied model's past is unknown."""
    weights = weights.resolve()
    run = next((run for run in map(RunFolder, (weights, *weights.parents[:3])) if run.is_run()), None)
    return run is not None and _is_open(run, listing, heirs)
