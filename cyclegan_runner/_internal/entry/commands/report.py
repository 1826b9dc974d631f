"""Write a self-contained page on one run, or one that compares several."""

import argparse
from pathlib import Path

from cyclegan_runner._internal.entry.commands.arguments import RUNS_HELP, path
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.results.comparison.results import read_results
from cyclegan_runner._internal.results.comparison.table import Table
from cyclegan_runner._internal.results.evaluation.examples import example_rows
from cyclegan_runner._internal.results.report.page import comparison_page, is_our_page, run_page
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner._internal.services.runs.damage import damage_of, printable
from cyclegan_runner._internal.services.runs.folder import find_runs
from cyclegan_runner._internal.services.runs.superseding import superseding
from cyclegan_runner.utils.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=RUNS_HELP)
    parser.add_argument("--out", type=path, metavar="FILE", help="default: RUN/report.html, or comparison.html")


def run(flags: argparse.Namespace) -> None:
    runs = find_runs(flags.runs)
    out = flags.out or (runs[0].report if len(runs) == 1 else Path("comparison.html"))
    if out.suffix not in (".html", ".htm"):
        raise UsageError(f"--out {out} should end in .html. The page has links to save each curve as SVG or CSV.")
    if len(runs) == 1:
        page = run_page(runs[0])
        if problem := damage_of(runs[0]):
            log.warning("%s: %s", printable(runs[0].path), problem)
    else:
        table = Table.of(read_results(runs))
        if not table.blocks:
            raise UsageError("no run is left to compare.")
        for warning in table.warnings:
            log.warning("%s", warning)
        page = comparison_page(table, example_rows(table.results, lambda: connect(False, 1, True)))
    with (atomically if is_our_page(out) or out == runs[0].report else superseding)(out) as partial:
        partial.touch()
        Audience([run.config for run in runs], out).restrict(partial)
        partial.write_text(page, "utf-8", errors="replace")
    log.info("Wrote %s", out)
