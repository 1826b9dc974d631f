"""Tables, pages and figures of runs, for Python and for the `compare` and `report` commands."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.entry.api.run import names_of
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.ground.wording import flag, worded_for_python
from cyclegan_runner._internal.results.comparison.entries import entries_of
from cyclegan_runner._internal.results.comparison.formats import refuse_unknown_format, write_table
from cyclegan_runner._internal.results.comparison.results import Result, read_results
from cyclegan_runner._internal.results.comparison.table import Table
from cyclegan_runner._internal.services.cluster.connect import connect_if_free
from cyclegan_runner._internal.services.runs.damage import damage_of, printable
from cyclegan_runner._internal.services.runs.find_model import Source, find_models
from cyclegan_runner._internal.services.runs.folder import RunFolder, find_runs
from cyclegan_runner._internal.services.runs.superseding import superseding
from cyclegan_runner.utils.errors import UsageError, some_of

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.paper.table import PaperTable

Runs = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_PAGES, _FIGURES = (".html", ".htm"), (".pdf", ".png")
_FIGURE_ROWS, _FIGURE_COLUMNS, _PAGE_COLUMNS, _PAGE_ROWS = 4, 8, 6, 50


def compare(runs: Runs, *, test: bool = False, out: str | os.PathLike[str] | None = None) -> list[dict[str, Any]]:
    """Makes the table of several runs, as the `compare` command does.

    Args:
        runs: Run folders or `Run`s. A sweep stands for its runs.
        test: Give the test scores, averaged over seeds and pooled over folds. Those that are missing are taken first.
        out: A `.csv`, `.md` or `.tex` file to write the table to.

    Returns:
        What `compare --json` prints: a dict for each row.

    Example:
        rows = cr.compare("experiments/weights", test=True, out="table.tex")
    """
    with worded_for_python():
        return table_of(names_of(runs), test, Path(out).expanduser() if out else None, connect_if_free).objects()


def report(runs: Runs, out: str | os.PathLike[str] | None = None) -> Path:
    """Writes a page on one run or several, or a figure for a paper, as the `report` command does.

    Args:
        runs: Run folders or `Run`s. A sweep stands for its runs.
        out: An `.html` file for the page, or a `.pdf` or `.png` for the figure. By default the run's `report.html`, or
            `comparison.html`.

    Returns:
        The file's path.

    Example:
        cr.report("experiments/weights", "figure.pdf")
    """
    with worded_for_python():
        return write_report(names_of(runs), Path(out).expanduser() if out else None, connect_if_free)


def table_of(names: list[str], test: bool, out: Path | None, connect: Callable[[], object]) -> "Table | PaperTable":
    """Does the work of `compare`. `connect` sets up the device, if test scores are missing."""
    refuse_unknown_format(out, "out")
    results = _results_of(find_runs(names))
    table = _paper_table(results, connect) if test else Table.of(results)
    if out:
        write_table(table.printed(), out)
    for warning in table.warnings:
        log.warning("%s", warning)
    return table


def _paper_table(results: list[Result], connect: Callable[[], object]) -> "PaperTable":
    from cyclegan_runner._internal.results.evaluation.saved_models import Evaluation
    from cyclegan_runner._internal.results.paper.table import PaperTable
    from cyclegan_runner._internal.results.paper.tested import tested

    if not (entries := tested(entries_of(results), Evaluation(connect))):
        raise UsageError("no run has test scores to compare.")
    return PaperTable(entries)


def write_report(names: list[str], out: Path | None, connect: Callable[[], object]) -> Path:
    """Does the work of `report`. `connect` sets up the device, if images have to be translated."""
    from cyclegan_runner._internal.results.report.page import is_our_page

    runs = find_runs(names)
    out = out or (runs[0].report if len(runs) == 1 else Path("comparison.html"))
    if (suffix := out.suffix.lower()) not in (*_PAGES, *_FIGURES):
        raise UsageError(f"{flag('out', str(out))} should end in .html for a page, or in .pdf or .png for a figure.")
    with (atomically if is_our_page(out) or out == runs[0].report else superseding)(out) as partial:
        partial.touch()
        Audience([run.config for run in runs], out).restrict(partial)
        if suffix in _FIGURES:
            _write_figure(_results_of(runs), partial, suffix, connect)
        else:
            partial.write_text(_page_of(runs, connect), "utf-8", errors="replace")
    log.info("Wrote %s", out)
    return out


def _page_of(runs: list[RunFolder], connect: Callable[[], object]) -> str:
    from cyclegan_runner._internal.results.evaluation.plates import PlateMaker
    from cyclegan_runner._internal.results.report.page import comparison_page, run_page

    if len(runs) == 1:
        if problem := damage_of(runs[0]):
            log.warning("%s: %s", printable(runs[0].path), problem)
        return run_page(runs[0])
    table = Table.of(_results_of(runs))
    shown, warnings = {result.run for result in table.results}, table.warnings
    plates = {}
    rows = _by_model(table.results, _PAGE_ROWS)
    for direction in ("a2b", "b2a"):
        maker = PlateMaker(_models(rows, direction), direction, connect)
        if plate := maker.plate(_PAGE_COLUMNS, "full"):
            plates[direction] = plate
        warnings += [problem for problem in maker.problems if problem not in warnings]
    for warning in warnings:
        log.warning("%s", warning)
    damaged = [f"{printable(run.full_name)} is left out: {damage_of(run)}" for run in runs if run not in shown]
    return comparison_page(table, plates, [*damaged, *warnings])


def _write_figure(results: list[Result], file: Path, suffix: str, connect: Callable[[], object]) -> None:
    from cyclegan_runner._internal.results.evaluation.plates import PlateMaker
    from cyclegan_runner._internal.results.paper.figure import write_figure

    entries = entries_of(results)
    has_room = sum(len(entry.seeds) for entry in entries) <= _FIGURE_COLUMNS
    columns = {
        entry.label + f", seed {folds[0].config.exp.seed}" * (len(entry.seeds) > 1): folds
        for entry in entries
        for folds in entry.seeds[: None if has_room else 1]
    }
    if len(columns) > _FIGURE_COLUMNS:
        raise UsageError(f"a figure has room for {_FIGURE_COLUMNS} models, and these are {len(columns)}. Name fewer.")
    direction = "a2b" if _models(columns, "a2b") else "b2a"
    if missing := columns.keys() - (models := _models(columns, direction)).keys():
        raise UsageError(f"{some_of(sorted(missing))} has no {direction} model to show. Leave it out.")
    plate = (maker := PlateMaker(models, direction, connect)).plate(_FIGURE_ROWS, "trained")
    if not plate or len(plate.results) < len(models):
        raise UsageError(" ".join(maker.problems) or "these runs have no held-out images to show.")
    if plate.split == "train":
        raise UsageError("these runs have held no images out, and results on training images would flatter them.")
    write_figure(plate, file, suffix)
    cases = ", ".join(f"{number} is {printable(each.name)}" for number, each in enumerate(plate.examples, start=1))
    log.info(
        "The cases are evenly spread over the %s images: %s.", "test" if plate.split == "test" else "validation", cases
    )


def _by_model(results: list[Result], most: int) -> dict[str, list[Result]]:
    """Returns the first runs by their labels. Folds are joined, since each has held out other cases."""
    joined = {
        folds[0].label
        if len(folds) == 1
        else entry.label + f", seed {folds[0].config.exp.seed}" * (len(entry.seeds) > 1): folds
        for entry in entries_of(results)
        for folds in entry.seeds
    }
    ranks = {result.run: rank for rank, result in enumerate(results)}
    return dict(sorted(joined.items(), key=lambda item: ranks[item[1][0].run])[:most])


def _models(columns: dict[str, list[Result]], direction: str) -> dict[str, list[Source]]:
    """Finds each column's generators. One with a run that has saved none is left out."""
    models = {}
    for label, results in columns.items():
        with contextlib.suppress(UsageError, KeyError):
            models[label] = [find_models(str(result.run.path))[direction] for result in results]
    return models


def _results_of(runs: list[RunFolder]) -> list[Result]:
    if not (results := read_results(runs)):
        raise UsageError("no run is left to compare.")
    return results
