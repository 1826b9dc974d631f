"""The config: from a file and overrides to a DotMap, and from that to typed sections."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from dotmap import DotMap

from cyclegan_runner._internal.config import tree
from cyclegan_runner._internal.config.defaults import resolve
from cyclegan_runner._internal.config.files import find_config, layer, read_config, read_overrides
from cyclegan_runner._internal.config.tree import Tree
from cyclegan_runner._internal.config.validation import check_keys, validate
from cyclegan_runner._internal.project import DEMO_CONFIG
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

__all__ = ["process_config", "typed"]


@dataclass(frozen=True)
class _Request:
    """What a launch was asked to do. A resume needs the file and the overrides apart."""

    files: list[str]  # The config file, then those that it extends.
    file_is_default: bool
    from_file: Tree
    overrides: Tree
    resolved: Tree
    checkpoint: str
    cpu: bool


def process_config(
    path: str | os.PathLike[str] | None = None,
    use_horovod: bool = False,
    gpus: int = 1,
    checkpoint: int | str | os.PathLike[str] = 0,
    *,
    overrides: Iterable[str] = (),
    cpu: bool = False,
) -> DotMap:
    """Reads and checks a config. Writes nothing.

    The arguments are the flags `--config`, `--horovod`, `--gpus`, `--chkpt` and `--cpu`, and the
    `key=value` overrides. On a resume, the builder later merges the checkpoint's config into the result.
    """
    if gpus < 1:
        raise UsageError(f"--gpus is {gpus}, but must be at least 1. To use no GPU, pass --cpu.")
    if use_horovod and gpus > 1:
        raise UsageError(f"--horovod gives each rank one GPU. Drop --gpus {gpus} and use horovodrun -np {gpus}.")
    file = DEMO_CONFIG if path is None else find_config(path)
    from_file, files = read_config(file)
    overridden = read_overrides(overrides)
    filled_in = {"exp": {"source_dir": None}, "trainer": {"use_horovod": bool(use_horovod), "n_gpus": gpus}}
    if ours := sorted(tree.flatten(filled_in).keys() & tree.flatten(overridden).keys()):
        raise UsageError(f"{ours[0]} is filled in by the program. Choose devices with --gpus N or --horovod.")
    resolved = resolve(tree.merge(layer(from_file, overridden), filled_in), str(file), overridden)
    settings = resolved.model_dump(mode="json")
    config = DotMap(tree.merge(settings), _dynamic=False)
    config["_request"] = _Request(
        files=[os.path.abspath(file) for file in files],
        file_is_default=path is None,
        from_file=from_file,
        overrides=overridden,
        resolved=settings,
        checkpoint=str(checkpoint or 0),
        cpu=cpu,
    )
    return config


def typed(config: DotMap) -> Config:
    """The DotMap as frozen, typed sections. This also checks what a program has assigned to it."""
    settings = {name: value for name, value in config.toDict().items() if not name.startswith("_")}
    return validate(check_keys(settings, "config"), "config")
