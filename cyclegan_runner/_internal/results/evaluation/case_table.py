"""A row of scores for each paired case, and their mean: on the screen, or as CSV, Markdown or LaTeX."""

import csv
import io
import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.scores import SCORES, TARGET_UNITS, ScoreKey, baseline_key, scores_of, spread_key
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.comparison.formats import (
    BY_SUFFIX,
    latex_rows,
    markdown_rows,
    shown,
    spreadsheet_cell,
    write_table,
)
from cyclegan_runner._internal.results.comparison.table import Spread
from cyclegan_runner._internal.results.evaluation.paired import Truth
from cyclegan_runner._internal.services.dataset.held_out import Pair
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner.utils.errors import UsageError, some_of

Row = dict[str, Any]  # A case's name under "case", and its scores unless its region is empty.
_SHOWN = [row.name for row in scores_of("pair") if row.digits is not None]
_ALL = [row.name for row in scores_of("pair")]
NAMES, COLUMNS = ([*names, *map(baseline_key, names)] for names in (_ALL, _SHOWN))
OF_UNCERTAINTY = [row.name for row in SCORES.values() if "uncertainty" in row.needs]


def truth_of(case: Pair, target: Intensity) -> Truth:
    """Returns a case's truth, with the value range that its scores are relative to.

    That is the target domain's range. Values without units have none, and take the range of the case's own truth.
    """
    low, high = (float(case.truth.min()), float(case.truth.max())) if target.own_range else target.limits
    return Truth(case.truth, case.region, (low, high if high > low else low + 1), case.is_volume)


def summary(rows: list[Row]) -> dict[str, Any]:
    """Returns each score's mean, its standard deviation if there are several cases, and the rows, for `evaluate`."""
    if empty := [row["case"] for row in rows if "mae" not in row]:
        log.warning("%d case(s) have an empty region, and are left out: %s.", len(empty), some_of(empty))
    if not (rows := [row for row in rows if "mae" in row]):
        raise UsageError("no held-out case has anything inside its region, so nothing can be scored.")
    means = {name: statistics.fmean(row[name] for row in rows) for name in NAMES}
    spreads = {spread_key(name): statistics.stdev(row[name] for row in rows) for name in NAMES if len(rows) > 1}
    if mapped := [row for row in rows if OF_UNCERTAINTY[0] in row]:
        means |= {name: statistics.fmean(row[name] for row in mapped) for name in OF_UNCERTAINTY}
    return means | spreads | {"cases": rows}


def cells(scores: dict[str, Any]) -> tuple[list[list[str]], list[str]]:
    """Returns the rows of a `summary` as rounded text, and the row of their means."""
    largest = max(scores["mae"], scores["baseline_mae"]) or 1
    in_units = max(0, 2 - math.floor(math.log10(largest)) + (largest >= 100))  # Three or four figures.

    def cell(name: str, value: float | Spread) -> str:
        score = ScoreKey.parse(name).score
        return shown(value, in_units if score.unit == TARGET_UNITS else score.digits)

    rows = [[shown(row["case"], None), *(cell(name, row[name]) for name in COLUMNS)] for row in scores["cases"]]
    if len(rows) == 1:
        return rows, []
    return rows, ["mean ± SD", *(cell(name, Spread(scores[name], scores[spread_key(name)])) for name in COLUMNS)]


def refuse_unknown_format(file: Path | None) -> None:
    if file and file.suffix.lower() not in BY_SUFFIX:
        raise UsageError(f"{flag('cases', str(file))} should end in {', '.join(BY_SUFFIX)}.")


def write_cases(scores: dict[str, Any], file: Path, made_from: Iterable[Path]) -> None:
    """Writes the table of cases, as CSV, Markdown or LaTeX according to the file's suffix.

    The rows name patients, so only those who can read `made_from` can read the file.
    """
    headings, (rows, means) = ["case", *COLUMNS], cells(scores)
    parts = [[headings], rows, *([[means]] if means else [])]
    if file.suffix.lower() == ".csv":
        writer = csv.writer(lines := io.StringIO())
        writer.writerows([headings, *([spreadsheet_cell(row[name]) for name in headings] for row in scores["cases"])])
        text = lines.getvalue()
    elif file.suffix.lower() == ".md":
        text = f"|---{'|--:' * len(COLUMNS)}|\n".join(map(markdown_rows, ([headings], [*rows, *filter(None, [means])])))
    else:
        start = f"\\begin{{tabular}}{{l{'r' * len(COLUMNS)}}}\n"
        text = "\\hline\n".join([start, *map(latex_rows, parts), "\\end{tabular}\n"])
    write_table(text, file, made_from)
