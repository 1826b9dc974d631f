"""Opens a run's stored settings, whichever release wrote them."""

import re
from pathlib import Path

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.files import read_config
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import NOT_IN_WANDB_PROJECTS, Config

# A stored config lists every key of its time. For each later key: the value that says what such a run did.
_BEFORE_THE_KEY_EXISTED: Tree = {"dataset": {"reading_rules": 1, "val_fraction": 0, "splits_may_overlap": True}}


def stored_config(file: Path) -> Config:
    """`file` is a run's config.yml."""
    return resolve(read_stored(file), str(file))


def read_stored(file: Path) -> Tree:
    if not (settings := read_config(file)[0]):
        raise UsageError(f"{file} is empty.")
    return as_stored(settings)


def as_stored(settings: Tree) -> Tree:
    return tree.merge(_BEFORE_THE_KEY_EXISTED, _with_valid_wandb_names(without_old_privacy_default(settings)))


def without_old_privacy_default(settings: Tree) -> Tree:
    """Before `auto`, every run's config.yml said `notify.private: false`. That is no opt-out, even as a `--config`."""
    is_a_run_s = "source_dir" in settings.get("exp", {})
    is_from_before_auto = "splits_may_overlap" not in settings.get("dataset", {})
    is_default = is_a_run_s and is_from_before_auto and not tree.get(settings, "notify.private")
    return tree.without(settings, "notify.private") if is_default else settings


def _with_valid_wandb_names(settings: Tree) -> Tree:
    """The config once took tags and projects that W&B refuses."""
    if not isinstance(wandb := tree.get(settings, "tracking.wandb"), dict):
        return settings
    tags = [tag[:64] for tag in wandb["tags"] if tag]
    project = re.sub(NOT_IN_WANDB_PROJECTS, "-", wandb["project"] or "")[:128] or None
    return tree.merge(settings, tree.nest("tracking.wandb", {"tags": tags, "project": project}))
