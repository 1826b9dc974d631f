"""Build Horovod against the installed TensorFlow, and install it into this environment."""

import argparse

from cyclegan_runner._internal.services.cluster import build_horovod
from cyclegan_runner.utils.errors import UsageError

add_arguments = build_horovod.add_arguments


def run(flags: argparse.Namespace) -> None:
    try:
        build_horovod.install(flags.mpi, flags.nccl)
    except build_horovod.BuildError as error:
        raise UsageError(str(error)) from None
