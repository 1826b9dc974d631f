"""Writes the table of keys in docs/configuration.md from the schema. With --check, fails if it is out of date."""

import itertools
import json
import sys
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/configuration.md"
MARKER = "<!-- The rest is written by scripts/config_reference.py, from utils/schema.py. -->\n"


def choices(annotation: Any) -> list[str]:
    return list(get_args(annotation)) if get_origin(annotation) is Literal else []


def reference() -> str:
    from cyclegan_runner._internal.ground.config.validation import all_keys  # noqa: PLC2701

    lines = []
    for section, fields in itertools.groupby(all_keys(), key=lambda item: item[0].rpartition(".")[0]):
        lines += ["", f"## `{section}`", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in fields:
            default = "required" if field.is_required() else "`" + json.dumps(field.default).strip('"') + "`"
            options = ", ".join(f"`{choice}`" for choice in choices(field.annotation))
            meaning = f"{field.description} One of {options}." if options else field.description
            lines.append(f"| `{key.rpartition('.')[2]}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))
    page = PAGE.read_text()
    current = page.partition(MARKER)[0] + MARKER + reference()
    if "--check" not in sys.argv:
        PAGE.write_text(current)
    elif page != current:
        sys.exit("docs/configuration.md is out of date. Run: python scripts/config_reference.py")
