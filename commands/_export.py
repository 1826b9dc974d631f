"""Write a generator as .keras or .onnx, checked against the source model."""

import argparse

from cluster._connect import connect
from commands._common import add_model_arguments, path
from storage._find_model import find_model
from utils._console import log
from utils.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--out", required=True, type=path, metavar="FILE", help="NAME.keras or NAME.onnx")


def run(flags: argparse.Namespace) -> None:
    if flags.out.suffix not in (".keras", ".onnx"):
        raise UsageError(f"--out {flags.out} should end in .keras or .onnx.")
    source, name = find_model(flags.model, flags.direction)
    if flags.out.resolve() == source.resolve():
        raise UsageError(f"--out {flags.out} is the model itself. Choose another file.")
    connect(False, 1, True)  # A GPU's rounding would blur the check.
    from inference._export import export
    from inference._saved import load_model

    difference = export(load_model(source, name), flags.out)
    log.info("Wrote %s: %s of %s. Its outputs are within %.1e of the source's.", flags.out, name, source, difference)
