"""Score a model on the test images of its run's data set, or on another set. Or score two folders of images."""

import argparse
import json
import logging

from rich.console import Console
from rich.table import Column, Table

from cyclegan_runner._internal.entry.commands.arguments import MODEL_HELP, add_config_arguments, path
from cyclegan_runner._internal.ground.config.files import override, read_overrides
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.scores import SCORES, ScoreKey, interval_key
from cyclegan_runner._internal.results.evaluation.case_table import COLUMNS, NAMES, cells
from cyclegan_runner._internal.results.evaluation.folders import evaluate_folders
from cyclegan_runner._internal.results.evaluation.saved_models import evaluate_model
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner.utils.errors import UsageError

_MOST_ROWS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=MODEL_HELP)
    add("--data", type=path, metavar="FOLDER", help="score this data set, read as the model's card says")
    add("--folders", nargs=2, type=path, metavar=("FAKE", "REAL"), help="score any tool's results, in place of a model")
    add("--cases", type=path, metavar="FILE", help="for pairs: write each case's scores as .csv, .md or .tex")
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
    if flags.data and flags.folders:
        raise UsageError("--data is what a MODEL is scored on. With --folders, leave it out.")
    evaluate = evaluate_folders if flags.folders else evaluate_model
    overrides = read_overrides([*([override("dataset.path", str(flags.data))] if flags.data else []), *flags.rest])
    results = evaluate(
        flags.folders or flags.model, flags.config or None, overrides, lambda: connect(False, 1, flags.cpu), flags.cases
    )
    if flags.json:
        print(json.dumps(results, indent=2))
        return
    by_direction = {"": results} if flags.folders else results
    for direction, scores in by_direction.items():
        if "cases" in scores:
            _print_cases(direction, scores)
    _print_table({direction: _not_of_cases(scores) for direction, scores in by_direction.items()})
    _print_legend(next(iter(by_direction.values())))


def _print_legend(scores: Tree) -> None:
    """Says which way is better for each score that was printed, and what stands beside it."""
    rows = [row for row in SCORES.values() if row.name in scores and (row.digits or "cases" not in scores)]
    if any("uncertainty" in row.needs for row in rows):
        print("doubted_ratio: the error in the most uncertain tenth over that in the rest. Higher is better.")
        print("predicted_ratio: the mean uncertainty over the mean error. 1 is right.")
    for word, is_higher in (("Lower", False), ("Higher", True)):
        named = [row for row in rows if row.compute and row.higher_is_better == is_higher]
        if named:
            print(
                f"{word} is better: {', '.join(f'{row.name} ({row.unit})' if row.unit else row.name for row in named)}."
            )
    if any(row.has_interval for row in rows):
        print("A ± beside a kid is its 95 % confidence interval.")
    if "cases" in scores:
        print("The baseline of the cases is the best constant or input.")
    if "content" in scores:
        print(
            "A kid's baseline is the untranslated input. A content near 1, or a structure near 0, means little changed."
        )


def _not_of_cases(scores: Tree) -> Tree:
    shown = ("epoch", "cases", *NAMES) if "cases" in scores else ()
    return {name: value for name, value in scores.items() if ScoreKey.parse(name).key not in shown}


def _print_cases(direction: str, scores: Tree) -> None:
    """Prints a table of the cases' scores. The baseline's means get a row, since as columns they would not fit."""
    rows, means = cells(scores)
    own, last = 1 + len(COLUMNS) // 2, means or rows[0]
    title = f"{direction}, epoch {scores['epoch']}" if direction else "case"
    table = Table(title, *(Column(name, justify="right") for name in COLUMNS[: own - 1]), box=None)
    for row in (*(rows if len(rows) <= _MOST_ROWS else ()), *filter(None, [means]), ["baseline", *last[own:]]):
        table.add_row(*row[:own])
    Console(markup=False, emoji=False).print(table)
    if scores["mae"] >= scores["baseline_mae"]:
        log.warning("the results' mean error is no lower than the baseline's.")


def _print_table(results: Tree) -> None:
    if not any(results.values()):
        return
    table = Table("", *(Column(name, justify="right") for name in results), box=None)
    for name in next(iter(results.values())):
        if ScoreKey.parse(name).part != "interval":
            table.add_row(
                name, *(_cell(scores.get(name), scores.get(interval_key(name))) for scores in results.values())
            )
    Console(markup=False).print(table)


def _cell(value: float | None, interval: float | None) -> str:
    text = "" if value is None else str(value) if isinstance(value, int) else f"{value:.4g}"
    return text if interval is None else f"{text} ± {interval:.3g}"
