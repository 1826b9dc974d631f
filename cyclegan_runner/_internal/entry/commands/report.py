"""Write a self-contained page on one run or on several, or a paper's figure of their results."""

import argparse

from cyclegan_runner._internal.entry.api.comparing import write_report
from cyclegan_runner._internal.entry.commands.arguments import RUNS_HELP, path
from cyclegan_runner._internal.services.cluster.connect import connect_if_free, connect_if_gpu


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help=RUNS_HELP)
    add("--out", type=path, metavar="FILE", help=".html (default: RUN/report.html, or comparison.html), .pdf or .png")


def run(flags: argparse.Namespace) -> None:
    connect_if_gpu(cpu=True)  # A run may be training on the GPU.
    write_report(flags.runs, flags.out, connect_if_free)
