"""Score a model on the test images of its run's data set or of another config's, or score two folders of images."""

import argparse
import json
import logging

from cyclegan_runner._internal.entry.commands.arguments import MODEL_HELP, add_config_arguments, path
from cyclegan_runner._internal.ground.config.files import read_overrides
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.evaluation.folders import evaluate_folders
from cyclegan_runner._internal.results.evaluation.saved_models import evaluate_model
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner.utils.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=MODEL_HELP)
    add("--folders", nargs=2, type=path, metavar=("FAKE", "REAL"), help="score any tool's results, in place of a model")
    add_config_arguments(parser, default="the run's own")
    add("--json", action="store_true", help="print the scores as JSON")
    add("--cpu", action="store_true", help="use no GPU")


def run(flags: argparse.Namespace) -> None:
    if flags.json:
        log.setLevel(logging.WARNING)
    if flags.folders and "=" in (flags.model or ""):  # With no model, the first override lands in its place.
        flags.model, flags.rest = None, [flags.model, *flags.rest]
    if bool(flags.folders) == bool(flags.model):
        raise UsageError("give either MODEL or --folders FAKE REAL.")
    evaluate = evaluate_folders if flags.folders else evaluate_model
    overrides = read_overrides(flags.rest)
    results = evaluate(
        flags.folders or flags.model, flags.config or None, overrides, lambda: connect(False, 1, flags.cpu)
    )
    if flags.json:
        print(json.dumps(results, indent=2))
        return
    _print_table({"": results} if flags.folders else results)
    if not flags.folders and "content" not in next(iter(results.values())):
        print("l1 is the mean error, as a share of the range. Higher psnr and ssim are better.")
        return
    print("Lower kid, fd and fid are better; ± is the 95 % confidence interval.")
    if flags.model:
        print("Baseline is the untranslated input. A content near 1, or a structure near 0, means little changed.")


def _print_table(results: Tree) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table("", *(Column(name, justify="right") for name in results), box=None)
    for name in next(iter(results.values())):
        if not name.endswith("_ci95"):
            table.add_row(name, *(_cell(scores.get(name), scores.get(f"{name}_ci95")) for scores in results.values()))
    Console(markup=False).print(table)


def _cell(value: float | None, interval: float | None) -> str:
    text = "" if value is None else str(value) if isinstance(value, int) else f"{value:.4g}"
    return text if interval is None else f"{text} ± {interval:.3g}"
