"""Tables as text, CSV, Markdown and LaTeX. In each, names and values stay plain text."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import rich.console
import rich.table
import rich.text

from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.services.runs.superseding import superseding
from cyclegan_runner.utils.errors import UsageError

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


class Spread(NamedTuple):
    """A score's mean and standard deviation."""

    mean: float
    deviation: float  # The sample's standard deviation.


class Bold(str):
    """The best cell of its column."""


class PrintedBlock(NamedTuple):
    """Rows that can be compared with each other, as text."""

    caption: list[str]
    parts: list[Cells]  # Such as the runs, the means over seeds, and the baselines.

    def filled_columns(self) -> list[int]:
        columns = zip(*(row for part in self.parts for row in part), strict=True)
        return [number for number, column in enumerate(columns) if any(column)]


class Printed(NamedTuple):
    """A table that is ready to be written in any format."""

    headings: list[str]
    blocks: list[PrintedBlock]
    is_left: list[bool]
    """For each column, whether it holds words."""
    records: Sequence[Sequence[Any]] = ()
    """The rows of its CSV, headings first. They have more columns, and are not rounded."""
    notes: Sequence[str] = ()
    """Sentences on how to read it."""


def as_text(table: Printed) -> str:
    """Returns the table in aligned columns. Lines are never wrapped or cut, so that they can be searched and pasted."""
    grid = rich.table.Table.grid(
        *(rich.table.Column(justify="left" if left else "right") for left in table.is_left), padding=(0, 2)
    )
    for row in (table.headings, *(row for block in table.blocks for part in block.parts for row in part)):
        grid.add_row(*(rich.text.Text(f"*{cell}" if isinstance(cell, Bold) else cell) for cell in row))
    rich.console.Console(file=(aligned := io.StringIO()), width=10**6, color_system=None, force_jupyter=False).print(
        grid
    )
    heading, *rows = (line.rstrip() + "\n" for line in aligned.getvalue().splitlines())
    lines = iter(rows)

    def text_of(block: PrintedBlock) -> str:
        return _comments("#", block.caption) + "\n".join("".join(next(lines) for _ in part) for part in block.parts)

    return heading + "\n".join(map(text_of, table.blocks)) + _comments("#", table.notes)


def _comments(mark: str, sentences: Sequence[str]) -> str:
    return "".join(f"{mark} {sentence}\n" for sentence in sentences)


def as_csv(table: Printed) -> str:
    csv.writer(text := io.StringIO()).writerows(map(spreadsheet_cell, record) for record in table.records)
    return text.getvalue()


def spreadsheet_cell(value: Any) -> Any:
    """Prepares a value for CSV. A text that a spreadsheet would take for a formula gets an apostrophe in front."""
    if isinstance(value, str):
        return f"'{value}" if re.match(r"\s*[=+@-]|[\t\r]", value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | bool) else value


def as_markdown(table: Printed) -> str:
    rule = "|" + "|".join("---" if is_left else "--:" for is_left in table.is_left) + "|\n"

    def paragraph(sentences: Sequence[str]) -> list[str]:
        return [f"{_for_markdown(' '.join(sentences))}\n"] if sentences else []

    def paragraphs_of(block: PrintedBlock) -> list[str]:
        rows = "".join(map(_markdown_rows, block.parts))
        return [*paragraph(block.caption), _markdown_rows([table.headings]) + rule + rows]

    return "\n".join([*(each for block in table.blocks for each in paragraphs_of(block)), *paragraph(table.notes)])


def _markdown_rows(rows: Cells) -> str:
    return "".join("| " + " | ".join(map(_for_markdown, row)) + " |\n" for row in rows)


def _for_markdown(text: str) -> str:
    special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"  # An underscore inside a word means nothing.
    plain = re.sub(special, r"\\\g<0>", text)
    return f"**{plain}**" if isinstance(text, Bold) else plain


def as_latex(table: Printed) -> str:
    """Returns the table as a LaTeX `tabular` that needs no package. Its notes are comments, to write a caption from."""
    alignment = "".join("l" if is_left else "r" for is_left in table.is_left)
    parts = [f"\\begin{{tabular}}{{{alignment}}}\n", _latex_rows([table.headings])]
    for block in table.blocks:
        across = f"\\multicolumn{{{len(table.headings)}}}{{l}}"
        caption = "".join(f"{across}{{\\itshape\\small {_for_latex(sentence)}}} \\\\\n" for sentence in block.caption)
        parts += filter(None, [caption, *map(_latex_rows, block.parts)])
    return _comments("%", table.notes) + "\\hline\n".join([*parts, "\\end{tabular}\n"])


def _latex_rows(rows: Cells) -> str:
    return "".join(" & ".join(map(_for_latex, row)) + " \\\\\n" for row in rows)


def _for_latex(text: str) -> str:
    plain = text.translate(str.maketrans(_LATEX))
    return f"\\textbf{{{plain}}}" if isinstance(text, Bold) else plain


_BY_SUFFIX: dict[str, Callable[[Printed], str]] = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}


def refuse_unknown_format(file: Path | None, option: str) -> None:
    if file and file.suffix.lower() not in _BY_SUFFIX:
        raise UsageError(f"{flag(option, str(file))} should end in {', '.join(_BY_SUFFIX)}.")


def write_table(table: Printed, file: Path, made_from: Iterable[Path] = ()) -> None:
    """Writes the table in the format of the file's suffix. Only those who can read `made_from` can read it."""
    text = _BY_SUFFIX[file.suffix.lower()](table)
    needs_mark = file.suffix.lower() == ".csv" and not text.isascii()  # Excel needs the byte-order mark.
    with superseding(file, made_from) as partial:
        partial.write_text(text, "utf-8-sig" if needs_mark else "utf-8", errors="replace")


def digits_for(values: Iterable[Any]) -> int:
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
