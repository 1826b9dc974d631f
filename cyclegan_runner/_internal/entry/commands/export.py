"""Write a generator as .keras, .onnx or a BioImage.IO package, checked against the source model."""

import argparse
import contextlib
import re

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from cyclegan_runner._internal.entry.commands.arguments import add_model_arguments, path, refuse_runs_own_model
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner._internal.services.runs.find_model import find_model, run_of
from cyclegan_runner._internal.services.runs.superseding import superseding
from cyclegan_runner.utils.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("--out", required=True, type=path, metavar="FILE", help="NAME.keras, NAME.onnx, or NAME.zip for BioImage.IO")
    add("--author", action="append", metavar="TEXT", help="for .zip: an author's name; may be repeated")
    add("--licence", "--license", metavar="ID", help="for .zip: an SPDX identifier, such as CC-BY-4.0 or MIT")


def run(flags: argparse.Namespace) -> None:
    if flags.out.suffix not in (".keras", ".onnx", ".zip"):
        raise UsageError(f"--out {flags.out} should end in .keras, .onnx or .zip.")
    is_package = flags.out.suffix == ".zip"
    if is_package and not (flags.author and all(map(str.strip, flags.author)) and flags.licence):
        raise UsageError('a package states its authors and licence. Add --author "Your Name" --licence CC-BY-4.0.')
    if not is_package and (flags.author or flags.licence):
        raise UsageError("--author and --licence are for a BioImage.IO package. Give --out NAME.zip.")
    if any(re.search(r"[/\\]", author) for author in flags.author or ()):
        raise UsageError("BioImage.IO allows no slash in an author's name. Give --author once for each person.")
    licence = flags.licence and _licence(flags.licence)
    source, name = find_model(flags.model, flags.direction)
    if flags.out.resolve() == source.path.resolve():
        raise UsageError(f"--out {flags.out} is the model itself. Choose another file.")
    refuse_runs_own_model(flags.out)
    connect(False, 1, True)  # A GPU's rounding would blur the check.
    from cyclegan_runner._internal.results.bioimage.package import Credit, write_package
    from cyclegan_runner._internal.results.inference.export import export
    from cyclegan_runner._internal.results.inference.saved import load_model

    with superseding(flags.out, made_from=[source.path]) as partial:
        saved = load_model(source, name)
        if is_package:
            credit = Credit(flags.out.stem, flags.author, licence)
            difference = write_package(saved, run_of(source.path), credit, partial)
        else:
            difference = export(saved, partial)
    log.info("Wrote %s: %s of %s. Its outputs are within %.1e of the source's.", flags.out, name, source, difference)


def _licence(text: str) -> str:
    """As SPDX spells it. The format takes one identifier, and no expression."""
    with contextlib.suppress(InvalidLicenseExpression):
        if re.fullmatch(r"[\w.-]+", name := canonicalize_license_expression(text)) and "LicenseRef" not in name:
            return name
    raise UsageError(f"--licence {text} is no SPDX identifier, such as CC-BY-4.0, CC-BY-NC-4.0, MIT or Apache-2.0.")
