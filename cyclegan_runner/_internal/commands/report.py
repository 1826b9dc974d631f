"""Write a self-contained page on one run, or one that compares several."""

import argparse
from pathlib import Path

from cyclegan_runner._internal.commands.arguments import path
from cyclegan_runner._internal.console import log
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner.utils.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders, or names in experiments/")
    parser.add_argument("--out", type=path, metavar="FILE", help="default: RUN/report.html, or comparison.html")


def run(flags: argparse.Namespace) -> None:
    runs = list(dict.fromkeys(map(RunFolder.find, flags.runs)))
    out = flags.out or (runs[0].report if len(runs) == 1 else Path("comparison.html"))
    if out.suffix not in (".html", ".htm"):
        raise UsageError(f"--out {out} should end in .html. The page has links to save each curve as SVG or CSV.")
    from cyclegan_runner._internal.report.page import write_report

    write_report(runs, out)
    log.info("Wrote %s", out)
