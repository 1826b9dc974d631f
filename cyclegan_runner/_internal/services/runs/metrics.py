"""metrics.jsonl: one JSON object per logged step."""

import json
from typing import Any

from cyclegan_runner._internal.ground.system.atomic import write_text
from cyclegan_runner._internal.services.runs.folder import RunFolder

Row = dict[str, Any]


def read_metrics(run: RunFolder) -> list[Row]:
    """Returns the rows of the run's metrics.jsonl, without any damaged lines."""
    return [row for line in _lines(run) if (row := parse_row(line))]


def parse_row(line: bytes) -> Row | None:
    """Parses one line. Returns None if it has been cut short, or another program has added it."""
    try:
        row = json.loads(line)
    except ValueError:
        return None
    is_row = isinstance(row, dict) and all(isinstance(row.get(key), int) for key in ("step", "epoch"))
    return row if is_row and all(isinstance(value, int | float | None) for value in row.values()) else None


def first_bad_line(run: RunFolder) -> int | None:
    """Returns the number of the first damaged line, or None.

    An unfinished last line does not count: a killed run may leave one.
    """
    whole = (line for line in _lines(run) if line.endswith(b"\n"))
    return next((number for number, line in enumerate(whole, start=1) if line.strip() and not parse_row(line)), None)


def _lines(run: RunFolder) -> list[bytes]:
    return run.metrics.read_bytes().splitlines(keepends=True) if run.metrics.exists() else []


def has_half_a_line(run: RunFolder) -> bool:
    return run.metrics.exists() and not run.metrics.read_bytes().endswith(b"\n")


def append_metrics(run: RunFolder, row: Row) -> None:
    with run.metrics.open("a") as file:
        file.write(json.dumps(row) + "\n")


def replace_metrics(run: RunFolder, rows: list[Row]) -> None:
    write_text(run.metrics, "".join(json.dumps(row) + "\n" for row in rows))
