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
    """Reads and checks a config, and returns it as a DotMap for the builders. Writes nothing.

    The arguments are the flags `--config`, `--horovod`, `--gpus`, `--chkpt` and `--cpu`, and the `key=value` overrides.

    Assigning to the result works like an override. The builders write the final values back to it: the defaults
    that follow from your assignments and, on a resume, the checkpoint's config.
    """
    request = make_request(
        path, read_overrides(overrides), horovod=use_horovod, gpus=gpus, checkpoint=checkpoint, cpu=cpu
    )
    return editable(request)


def typed(config: DotMap) -> Config:
    """The DotMap as frozen, typed sections. Assigned values are checked, and dependent defaults are recomputed."""
    return request_of(config).config if LAUNCH in config else validate(values_of(config), "config")
