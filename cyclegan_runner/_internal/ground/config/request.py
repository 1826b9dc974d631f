"""The request: the config file, overrides and flags that a launch was given."""

import dataclasses
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dotmap import DotMap

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.files import find_config, layer, read_config, read_dict
from cyclegan_runner._internal.ground.config.tree import Key, Tree
from cyclegan_runner._internal.ground.methods.method import Method
from cyclegan_runner._internal.ground.methods.recipe import Keys
from cyclegan_runner._internal.ground.system.project import DEMO_CONFIG
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

FROM_DICT = "the config dict"
FILLED_IN = ("exp.source_dir", "trainer.use_horovod", "trainer.n_gpus")
# What plugins see in a command that does not train.
ONE_DEVICE = {"trainer.use_horovod": False, "trainer.n_gpus": 1}

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None


@dataclass(frozen=True, kw_only=True)
class Request:
    """All that a launch was asked to do: its config file, overrides and flags.

    The file and the overrides are kept apart, because a resume takes only what has changed in the file.
    """

    source: str
    """The config file's absolute path, or `FROM_DICT`."""
    files: list[str]
    """All config files that were read."""
    file_is_default: bool
    from_file: Tree
    overrides: Tree
    """The `key=value` words, the keys that flags fill in, and what a program has assigned."""
    deleted: tuple[Key, ...] = ()
    """The keys that a program has removed."""
    checkpoint: str
    cpu: bool
    settings: Tree
    """All that was set, without defaults."""
    config: Config
    """`settings`, with the defaults filled in."""
    is_restart: bool = False
    """Whether a supervisor has started this launch, to continue after one that died."""
    fork: str | None = None
    """For a restart: the checkpoint that the run began from, in case it has none of its own yet."""
    fitted: Keys | None = None
    """For a restart: the keys by which the launch before it has fitted the run into `trainer.minutes`."""

    def filled_in(self, values: Keys) -> "Request":
        """Returns a copy with values that the program has worked out, by dotted key. Defaults are not recomputed."""
        settings = tree.merge(self.settings, tree.nested(values))
        return dataclasses.replace(self, settings=settings, config=self.config.with_keys(values))

    def with_choices(self, chosen: Tree, method: Method) -> "Request":
        """Returns a copy whose config has the survey's values, and this method's defaults.

        Both stay out of `settings`, so a new launch chooses anew.
        """
        return dataclasses.replace(self, config=resolve(tree.merge(self.settings, chosen), self.source, method=method))

    def moved(self, folder: Path) -> "Request":
        """Returns a copy that trains in this run folder, as if the user had named it."""
        return self.overridden({"exp.name": folder.name, "exp.experiment_dir": str(folder.parent)})

    def overridden(self, values: Keys) -> "Request":
        """Returns a copy with these values, as `filled_in` does, and counts them among the user's overrides."""
        return dataclasses.replace(self.filled_in(values), overrides=tree.merge(self.overrides, tree.nested(values)))

    def restarted(self, folder: str, from_file: Tree, fork: str | None, fitted: Keys | None = None) -> "Request":
        """Returns the request for a restart in `folder`. It uses `from_file`, the config as it was first read."""
        settings = layer(tree.without(from_file, *self.deleted), self.overrides)
        config = resolve(settings, self.source, self.overrides)
        request = dataclasses.replace(
            self,
            from_file=from_file,
            settings=settings,
            config=config,
            checkpoint="auto",
            is_restart=True,
            fork=fork,
            fitted=fitted,
        )
        if os.path.abspath(os.path.join(config.exp.experiment_dir, config.exp.name)) == folder:
            return request
        return request.moved(Path(folder))


def make_request(
    config: ConfigSource, overrides: Tree, *, horovod: bool, gpus: int, checkpoint: object, cpu: bool
) -> Request:
    """Reads and checks a config. None stands for the demo."""
    if not isinstance(gpus, numbers.Integral) or gpus < 1:
        raise UsageError(
            f"{flag('gpus')} is {gpus!r}, but must be a count of at least 1. To use no GPU, pass {flag('cpu', True)}."
        )
    if horovod and gpus > 1:
        raise UsageError(
            f"{flag('horovod', True)} gives each rank one GPU. Drop {flag('gpus', gpus)} and use horovodrun -np {gpus}."
        )
    if reserved := sorted(tree.flatten(overrides).keys() & FILLED_IN):
        raise UsageError(
            f"{reserved[0]} is filled in by the program. Choose devices with {flag('gpus')} or {flag('horovod')}."
        )
    if isinstance(config, DotMap):
        raise UsageError("a config from process_config() is for the builders. Pass typed(config), or the file.")
    if isinstance(config, Config):  # Such as another run's.
        config = config.model_dump(mode="json")
    if isinstance(config, Mapping):
        from_file, files = read_dict(config, FROM_DICT)
        shown = source = FROM_DICT
    elif isinstance(config, str | os.PathLike | None):
        from_file, files = read_config(DEMO_CONFIG if config is None else find_config(config))
        shown, source = str(files[0]), os.path.abspath(files[0])
    else:
        raise UsageError(f"config is a {type(config).__name__}, but should be a path, a name, a dict or None.")
    overrides = tree.merge(overrides, *map(tree.nest, FILLED_IN, (None, bool(horovod), int(gpus))))
    settings = layer(from_file, overrides)
    return Request(
        source=source,
        files=[os.path.abspath(file) for file in files],
        file_is_default=config is None,
        from_file=from_file,
        overrides=overrides,
        checkpoint=str(checkpoint or 0),
        cpu=cpu,
        settings=settings,
        config=resolve(settings, shown, overrides),
    )
