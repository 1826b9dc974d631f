"""Score models on the test images of their runs' data, or on another set. Or score two folders of images."""

import argparse
import json
import logging
import os

from cyclegan_runner._internal.entry.commands.arguments import MODEL_HELP, add_config_arguments, path
from cyclegan_runner._internal.ground.config.files import override, read_overrides
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.evaluation.case_table import tables_of
from cyclegan_runner._internal.results.evaluation.folders import evaluate_folders
from cyclegan_runner._internal.results.evaluation.saved_models import Evaluation, are_several, models_among
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner._internal.services.runs.damage import printable
from cyclegan_runner._internal.services.runs.verdict import Verdict
from cyclegan_runner.utils.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=f"{MODEL_HELP}; or several runs, a sweep, or folds")
    add("--data", type=path, metavar="FOLDER", help="score this data set, read as the model's card says")
    add("--folders", nargs=2, type=path, metavar=("FAKE", "REAL"), help="score any tool's results, in place of a model")
    add("--cases", type=path, metavar="FILE", help="for pairs: write each case's scores as .csv, .md or .tex")
    add_config_arguments(parser, default="the run's own")
    add("--json", action="store_true", help="print the scores as JSON")
    add("--cpu", action="store_true", help="use no GPU")


def run(flags: argparse.Namespace) -> int:
    if flags.json:
        log.setLevel(logging.WARNING)
    words = [*filter(None, [flags.model]), *flags.rest]
    names = [word for word in words if _names_a_model(word)]
    if bool(flags.folders) == bool(names):
        raise UsageError("give either MODEL or --folders FAKE REAL.")
    if flags.data and flags.folders:
        raise UsageError("--data is what a MODEL is scored on. With --folders, leave it out.")
    data = [override("dataset.path", str(flags.data))] if flags.data else []
    overrides = read_overrides([*data, *(word for word in words if word not in names)])
    asked = Evaluation(lambda: connect(False, 1, flags.cpu), flags.config or None, overrides, flags.cases)

    failed: list[str] = []
    if flags.folders:
        results = evaluate_folders(flags.folders, flags.config or None, overrides, asked.connect, flags.cases)
        by_run = {"": {"": results}}
    elif are_several(names):
        results, failed = asked.of_models(models_among(names))
        by_run = results
    else:
        by_run = {"": (results := asked.of_model(names[0]))}
    if flags.json:
        print(json.dumps(results, indent=2))
    else:
        print("\n\n".join(_described(each, printable(name)) for name, each in by_run.items()))
    return 1 if failed else 0


def _names_a_model(word: str) -> bool:
    """Tells a model from an override. A sweep's runs have an `=` in their names too."""
    return "=" not in word or "/" in word.partition("=")[0] or os.path.exists(word)


def _described(results: Tree, name: str) -> str:
    verdicts = filter(None, map(Verdict.parse, results.values()))
    return "\n".join([*([f"{name}:\n"] if name else []), tables_of(results), *map(str, verdicts)]).rstrip()
