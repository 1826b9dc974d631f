"""The table as text, CSV, Markdown and LaTeX. In each, names and values stay plain text."""

import csv
import io
import json
import math
import re
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import rich.console
import rich.table
import rich.text

from cyclegan_runner._internal.results.comparison.table import Spread, Table, TableRow
from cyclegan_runner._internal.services.runs.superseding import superseding

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, LaTeX would take [ and * for options of the line break before it.
    "*": "{*}",
    "±": r"$\pm$",
}

Cells = list[list[str]]


_ERROR_CHARACTERS = 90


class ShownBlock(NamedTuple):
    """One block of the table, with its cells as text."""

    caption: list[str]
    parts: list[Cells]  # The runs, the means over seeds, and the baseline.

    def filled_columns(self) -> list[int]:
        columns = zip(*(row for part in self.parts for row in part), strict=True)
        return [number for number, column in enumerate(columns) if any(column)]


def cells(table: Table) -> tuple[list[str], list[ShownBlock]]:
    """Formats the table's values as text. Returns the headings and the blocks."""
    headings = table.headings()
    records = [record for block in table.blocks for record in (*block.runs, *block.baselines)]
    digits = {score: _digits([record.get(score) for record in records]) for score in table.scores} | {"hours": 2}

    def row(record: TableRow) -> list[str]:
        record = record | {"error": textwrap.shorten(record.get("error", ""), _ERROR_CHARACTERS, placeholder=" ...")}
        return [shown(record[column], digits.get(column)) if column in record else "" for column in headings]

    return list(headings.values()), [
        ShownBlock(
            [shown(sentence, None) for sentence in block.group.caption],
            [list(map(row, part)) for part in (block.runs, block.means, block.baselines) if part],
        )
        for block in table.blocks
    ]


def as_text(table: Table) -> str:
    """Returns the table in aligned columns. Lines are never wrapped or cut, so that they can be searched and pasted."""
    headings, blocks = cells(table)
    grid = rich.table.Table.grid(
        *(rich.table.Column(justify="left" if left else "right") for left in _is_left(table)), padding=(0, 2)
    )
    for row in (headings, *(row for block in blocks for part in block.parts for row in part)):
        grid.add_row(*map(rich.text.Text, row))
    rich.console.Console(file=(aligned := io.StringIO()), width=10**6, color_system=None, force_jupyter=False).print(
        grid
    )
    heading, *rows = (line.rstrip() + "\n" for line in aligned.getvalue().splitlines())
    lines = iter(rows)

    def text_of(block: ShownBlock) -> str:
        caption = "".join(f"# {sentence}\n" for sentence in block.caption)
        return caption + "\n".join("".join(next(lines) for _ in part) for part in block.parts)

    return heading + "\n".join(map(text_of, blocks))


def as_csv(table: Table) -> str:
    """Returns the table as CSV, with every score unrounded. A mean and its standard deviation get a row each."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(spreadsheet_cell, [*table.columns, "block"]))
    for block in table.blocks:
        means = [
            {key: value[part] if isinstance(value, Spread) else value for key, value in mean.items()}
            | {"run": mean["run"].replace("mean", name, 1)}
            for mean in block.means
            for part, name in enumerate(("mean", "sd"))
        ]
        for record in (*block.runs, *means, *block.baselines):
            writer.writerow(map(spreadsheet_cell, [*map(record.get, table.columns), " ".join(block.group.caption)]))
    return text.getvalue()


def spreadsheet_cell(value: Any) -> Any:
    """Prepares a value for CSV. A text that a spreadsheet would take for a formula gets an apostrophe in front."""
    if isinstance(value, str):
        return f"'{value}" if re.match(r"\s*[=+@-]|[\t\r]", value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | bool) else value


def as_markdown(table: Table) -> str:
    headings, blocks = cells(table)
    rule = "|" + "|".join("---" if is_left else "--:" for is_left in _is_left(table)) + "|\n"

    def table_of(block: ShownBlock) -> str:
        rows = "".join(map(markdown_rows, block.parts))
        return f"{_for_markdown(' '.join(block.caption))}\n\n{markdown_rows([headings])}{rule}{rows}"

    return "\n".join(map(table_of, blocks))


def markdown_rows(rows: Cells) -> str:
    return "".join("| " + " | ".join(map(_for_markdown, row)) + " |\n" for row in rows)


def _for_markdown(text: str) -> str:
    special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"  # An underscore inside a word means nothing.
    return re.sub(special, r"\\\g<0>", text)


def as_latex(table: Table) -> str:
    """Returns the table as a LaTeX `tabular` that needs no package."""
    headings, blocks = cells(table)
    alignment = "".join("l" if is_left else "r" for is_left in _is_left(table))
    parts = [f"\\begin{{tabular}}{{{alignment}}}\n", latex_rows([headings])]
    for block in blocks:
        across = f"\\multicolumn{{{len(headings)}}}{{l}}"
        parts.append(
            "".join(f"{across}{{\\itshape\\small {_for_latex(sentence)}}} \\\\\n" for sentence in block.caption)
        )
        parts += map(latex_rows, block.parts)
    return "\\hline\n".join([*parts, "\\end{tabular}\n"])


def latex_rows(rows: Cells) -> str:
    return "".join(" & ".join(map(_for_latex, row)) + " \\\\\n" for row in rows)


def _for_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def write_table(text: str, file: Path, made_from: Iterable[Path] = ()) -> None:
    """Writes a table's text to a file that only those who can read `made_from` can read."""
    needs_mark = file.suffix.lower() == ".csv" and not text.isascii()  # Excel needs the byte-order mark.
    with superseding(file, made_from) as partial:
        partial.write_text(text, "utf-8-sig" if needs_mark else "utf-8", errors="replace")


BY_SUFFIX: dict[str, Callable[[Table], str]] = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}


def _is_left(table: Table) -> list[bool]:
    return [column in ("run", "state", "error", *table.keys) for column in table.headings()]


def _digits(values: list[Any]) -> int:
    """Returns how many decimals give a column's largest value four figures, or three if it is below 10."""
    largest = max((abs(value) for value in values if isinstance(value, float)), default=0) or 1
    return min(8, max(0, (3 if largest >= 10 else 2) - math.floor(math.log10(largest))))


def shown(value: Any, digits: int | None) -> str:
    """Formats one cell, with `digits` decimals. That is None for a config value or a name."""
    if isinstance(value, Spread):
        return f"{value.mean:.{digits}f} ± {value.deviation:.{digits}f}"
    if digits is not None:
        return "" if value is None else f"{value:.{digits}f}" if isinstance(value, float) else str(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).removesuffix(".0")
    return "".join(character if character.isprintable() else " " for character in text)
