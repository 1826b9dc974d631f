"""Show a table of runs, best first: the keys that differ, and each run's best epoch with its scores."""

import argparse
import json

from cyclegan_runner._internal.entry.commands.arguments import RUNS_HELP, path
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.comparison.formats import BY_SUFFIX, as_text, write_table
from cyclegan_runner._internal.results.comparison.results import read_results
from cyclegan_runner._internal.results.comparison.table import Table
from cyclegan_runner._internal.services.runs.folder import find_runs
from cyclegan_runner.utils.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=RUNS_HELP)
    parser.add_argument("--json", action="store_true", help="print a list with an object for each run")
    parser.add_argument("--out", type=path, metavar="FILE", help="also write the table as .csv, .md or .tex")


def run(flags: argparse.Namespace) -> None:
    if flags.out and (suffix := flags.out.suffix.lower()) not in BY_SUFFIX:
        raise UsageError(f"--out {flags.out} should end in {', '.join(BY_SUFFIX)}. For JSON, use --json.")
    table = Table.of(read_results(find_runs(flags.runs)))
    if not table.blocks:
        raise UsageError("no run is left to compare.")
    if flags.out:
        write_table(BY_SUFFIX[suffix](table), flags.out)
    print(json.dumps(table.objects(), indent=2) if flags.json else as_text(table).rstrip(), flush=True)
    for warning in table.warnings:
        log.warning("%s", warning)
    if flags.out and not flags.json:
        log.info("Wrote %s", flags.out)
