"""Show a table of runs, best first: the keys that differ, and each run's best epoch with its scores."""

import argparse
import json
import logging

from cyclegan_runner._internal.entry.api.comparing import table_of
from cyclegan_runner._internal.entry.commands.arguments import RUNS_HELP, path
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.comparison.formats import as_text
from cyclegan_runner._internal.services.cluster.connect import connect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help=RUNS_HELP)
    add("--test", action="store_true", help="a paper's table: test scores over seeds, tested against the first run")
    add("--json", action="store_true", help="print a list with an object for each row")
    add("--out", type=path, metavar="FILE", help="also write the table as .csv, .md or .tex")
    add("--cpu", action="store_true", help="with --test: use no GPU for the scores that are missing")


def run(flags: argparse.Namespace) -> None:
    if flags.json:
        log.setLevel(logging.WARNING)
    table = table_of(flags.runs, flags.test, flags.out, lambda: connect(False, 1, flags.cpu))
    print(json.dumps(table.objects(), indent=2) if flags.json else as_text(table.printed()).rstrip(), flush=True)
    if flags.out:
        log.info("Wrote %s", flags.out)
