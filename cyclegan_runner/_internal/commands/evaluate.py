"""Score a model on the test images of its run's data set, or of another config's."""

import argparse
import json
import logging

from cyclegan_runner._internal.cluster.connect import connect
from cyclegan_runner._internal.commands.arguments import add_config_arguments, add_model_arguments
from cyclegan_runner._internal.config.files import read_overrides
from cyclegan_runner._internal.config.tree import Tree
from cyclegan_runner._internal.console import log
from cyclegan_runner._internal.evaluation.saved_models import evaluate_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, direction=False)
    add_config_arguments(parser, default="the run's own")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--cpu", action="store_true", help="use no GPU")


def run(flags: argparse.Namespace) -> None:
    if flags.json:
        log.setLevel(logging.WARNING)
    overrides = read_overrides(flags.rest)
    results = evaluate_model(flags.model, flags.config or None, overrides, lambda: connect(False, 1, flags.cpu))
    if flags.json:
        print(json.dumps(results, indent=2))
    else:
        _print_table(results)


def _print_table(results: Tree) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table("", *(Column(name, justify="right") for name in results), box=None)
    for score in next(iter(results.values())):
        table.add_row(
            score, *("" if scores.get(score) is None else f"{scores[score]:.4g}" for scores in results.values())
        )
    Console(markup=False).print(table)
    print("Lower kid and fd are better; baseline is the untranslated input. A content near 1 means little changed.")
