"""Write a generator as .keras or .onnx, checked against the source model."""

import argparse

from cyclegan_runner._internal.entry.commands.arguments import add_model_arguments, path, refuse_runs_own_model
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner._internal.services.runs.find_model import find_model
from cyclegan_runner._internal.services.runs.superseding import superseding
from cyclegan_runner.utils.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--out", required=True, type=path, metavar="FILE", help="NAME.keras or NAME.onnx")


def run(flags: argparse.Namespace) -> None:
    if flags.out.suffix not in (".keras", ".onnx"):
        raise UsageError(f"--out {flags.out} should end in .keras or .onnx.")
    source, name = find_model(flags.model, flags.direction)
    if flags.out.resolve() == source.path.resolve():
        raise UsageError(f"--out {flags.out} is the model itself. Choose another file.")
    refuse_runs_own_model(flags.out)
    connect(False, 1, True)  # A GPU's rounding would blur the check.
    from cyclegan_runner._internal.results.inference.export import export
    from cyclegan_runner._internal.results.inference.saved import load_model

    with superseding(flags.out, made_from=[source.path]) as partial:
        difference = export(load_model(source, name), partial)
    log.info("Wrote %s: %s of %s. Its outputs are within %.1e of the source's.", flags.out, name, source, difference)
