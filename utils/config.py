"""The config: from a file and overrides to a DotMap, and from that to typed sections."""

import os
from collections.abc import Iterable

from dotmap import DotMap

from cyclegan_runner._internal.ground.config.editable import LAUNCH, editable, request_of, values_of
from cyclegan_runner._internal.ground.config.files import read_overrides
from cyclegan_runner._internal.ground.config.request import make_request
from cyclegan_runner._internal.ground.config.validation import validate
from cyclegan_runner.utils.schema import Config

__all__ = ["process_config", "typed"]


def process_config(
    path: str | os.PathLike[str] | None = None,
    use_horovod: bool = False,
    gpus: int = 1,
    checkpoint: int | str | os.PathLike[str] = 0,
    *,
    overrides: Iterable[str] = (),
    cpu: bool = False,
) -> DotMap:
    """Reads and checks a config. It writes nothing.

    Args:
        path: A YAML or JSON file, a shipped config's name, or None for the demo, as for `--config`.
        use_horovod: Whether this process is one rank of a Horovod job, as for `--horovod`.
        gpus: How many of this machine's GPUs to use, as for `--gpus`.
        checkpoint: Where to start, as for `--chkpt`: 0 for afresh, "latest", "auto", an epoch's number, or a path.
        overrides: Texts of the form `key=value`, such as "trainer.batch_size=4".
        cpu: Whether to use no GPU, as for `--cpu`.

    Returns:
        A DotMap for the builders. Assigning to it works like an override. The builders write the final values back to
        it: the defaults that follow from your assignments and, on a resume, the checkpoint's config.

    Raises:
        UsageError: The arguments or the config have a mistake.

    Example:
        config = process_config("mine.yml", overrides=["exp.name=scripted"])
        config.trainer.batch_size = 2
    """
    request = make_request(
        path, read_overrides(overrides), horovod=use_horovod, gpus=gpus, checkpoint=checkpoint, cpu=cpu
    )
    return editable(request)


def typed(config: DotMap) -> Config:
    """Converts a DotMap to the frozen, typed `Config` that loaders and models take.

    Assigned values are checked, and the defaults that depend on them are recomputed.

    Args:
        config: The DotMap, from `process_config`.

    Raises:
        UsageError: A key is unknown, or a value is not valid.
    """
    return request_of(config).config if LAUNCH in config else validate(values_of(config), "config")
