"""Writes the tables of keys in docs/configuration.md. With --check, fails if they are out of date."""

import itertools
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/configuration.md"
MARKER = "<!-- The rest is written by scripts/config_reference.py, from utils/schema.py. -->\n"
sys.path.insert(0, str(ROOT))

from cyclegan_runner._internal.ground.config.migrations import ONLY_IN_STORED_RUNS  # noqa: E402, PLC2701
from cyclegan_runner._internal.ground.config.request import FILLED_IN  # noqa: E402, PLC2701
from cyclegan_runner._internal.ground.config.validation import all_keys  # noqa: E402, PLC2701
from cyclegan_runner._internal.ground.methods.table import METHOD_KEYS, METHODS  # noqa: E402, PLC2701


def choices_of(key: str, field: FieldInfo) -> list[object]:
    """Returns the values that a new run can give a key with fixed choices."""
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return [choice for choice in choices if choice != ONLY_IN_STORED_RUNS.get(key)]


def row(key: str, field: FieldInfo, name: str) -> str:
    default = "required" if field.is_required() else "`" + json.dumps(field.default).strip('"') + "`"
    options = ", ".join(f"`{choice}`" for choice in choices_of(key, field))
    return f"| `{name}` | {default} | {field.description}{f' One of {options}.' if options else ''} |"


def table(title: str, rows: Iterable[str], last_heading: str = "") -> list[str]:
    headings = ["Key", "Default", "Meaning", *filter(None, [last_heading])]
    return ["", f"## {title}", "", f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *rows]


def reference() -> Iterator[str]:
    """Yields the lines of the usual keys' tables, of the methods' own keys, and of those that are filled in."""
    fields = {key: field for key, field in all_keys() if len(choices_of(key, field)) != 1}  # One choice is none.
    of_methods = [key for keys in METHOD_KEYS for key in keys.dotted()]
    usual = [key for key in fields if key not in (*of_methods, *FILLED_IN)]
    for section, keys in itertools.groupby(usual, key=lambda key: key.rpartition(".")[0]):
        yield from table(f"`{section}`", (row(key, fields[key], key.rpartition(".")[2]) for key in keys))
    readers = {key: ", ".join(f"`{name}`" for name in METHODS if key in METHODS[name].keys) for key in of_methods}
    rows = (f"{row(key, fields[key], key.rpartition('.')[2])} {readers[key]} |" for key in of_methods)
    yield from table("Each method's own keys, in `model.generator`", rows, "Methods")
    yield from table("Keys that the program fills in", (row(key, fields[key], key) for key in FILLED_IN))


if __name__ == "__main__":
    page = PAGE.read_text()
    current = page.partition(MARKER)[0] + MARKER + "\n".join(reference()) + "\n"
    if "--check" not in sys.argv:
        PAGE.write_text(current)
    elif page != current:
        sys.exit("docs/configuration.md is out of date. Run: python scripts/config_reference.py")
