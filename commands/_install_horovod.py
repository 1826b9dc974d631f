"""Build Horovod against the installed TensorFlow, and install it into this environment."""

import argparse

from cluster import _build_horovod
from utils.errors import UsageError

add_arguments = _build_horovod.add_arguments


def run(flags: argparse.Namespace) -> None:
    try:
        _build_horovod.install(flags.mpi, flags.nccl)
    except _build_horovod.BuildError as error:
        raise UsageError(str(error)) from None
