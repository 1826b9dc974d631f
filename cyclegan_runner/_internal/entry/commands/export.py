"""Write a generator as .keras, .onnx or a BioImage.IO package, checked against the source model."""

import argparse

from cyclegan_runner._internal.entry.api.export import export_model
from cyclegan_runner._internal.entry.commands.arguments import add_model_arguments, add_variant_arguments, path
from cyclegan_runner._internal.services.cluster.connect import connect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("--out", required=True, type=path, metavar="FILE", help="NAME.keras, NAME.onnx, or NAME.zip for BioImage.IO")
    add("--simple", action="store_true", help="the simple method of the run's verdict, in place of its network")
    add_variant_arguments(parser)
    add("--author", action="append", metavar="TEXT", help="for .zip: an author's name; may be repeated")
    add("--licence", "--license", metavar="ID", help="for .zip: an SPDX identifier, such as CC-BY-4.0 or MIT")


def run(flags: argparse.Namespace) -> None:
    export_model(
        flags.model,
        flags.direction,
        flags.out,
        flags.author or [],
        flags.licence,
        lambda: connect(False, 1, True),
        flags.simple,
        (flags.seed, flags.domain, flags.reference),
    )
