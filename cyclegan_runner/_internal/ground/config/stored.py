"""Opens the settings of a stored run."""

from pathlib import Path

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.files import read_config
from cyclegan_runner._internal.ground.config.migrations import BEFORE_THE_KEY_EXISTED, migrated
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config


def stored_config(file: Path) -> Config:
    """Reads a run's config.yml, and returns its checked config."""
    return resolve(stored_settings_in(file), str(file))


def stored_settings_in(file: Path) -> Tree:
    """Reads a run's config.yml as settings. A key that it lacks gets its value from `BEFORE_THE_KEY_EXISTED`."""
    if not (settings := read_config(file)[0]):
        raise UsageError(f"{file} is empty.")
    return tree.merge(BEFORE_THE_KEY_EXISTED, settings)


def as_stored(settings: Tree, checkpoint: Path) -> Tree:
    """Brings a checkpoint's settings up to date, as `stored_settings_in` does for a config.yml."""
    return tree.merge(BEFORE_THE_KEY_EXISTED, migrated(settings, str(checkpoint / "config.json")))
