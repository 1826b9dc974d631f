"""The one way to open the JSON that this program stores: older formats are migrated, and newer ones refused.

Each document has a `format` number. To change a document, append a function to its `upgrades`: that raises the number.
"""

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cyclegan_runner.utils.errors import UsageError

Document = dict[str, Any]
Upgrades = Sequence[Callable[[Document], Document]]  # The first turns format 1 into 2, the next 2 into 3, and so on.


class NewerFormatError(UsageError):
    """A later release has written the file, so reading it or writing over it could lose something."""


def read_stored(path: Path, upgrades: Upgrades = ()) -> Document:
    """Returns the file's document, in the current format. It is empty if the file is missing or damaged."""
    try:
        return parse_stored(path.read_bytes(), path, upgrades)
    except OSError:
        return {}


def parse_stored(text: bytes, origin: object, upgrades: Upgrades = ()) -> Document:
    """Parses a document that is part of a file, as `read_stored` does a whole one. `origin` names it in the error."""
    try:
        document = {**json.loads(text)}
        if (version := document.get("format", 1)) <= len(upgrades) + 1:
            for upgrade in upgrades[version - 1 :]:
                document = stamped(upgrade(document), upgrades)
            return document
    except (ValueError, TypeError, LookupError):
        return {}
    raise NewerFormatError(f"{origin} has format {version}, from a newer release. Upgrade cyclegan-runner.")


def stamped(document: Document, upgrades: Upgrades = ()) -> Document:
    """Returns the document with the current format number, ready to be written."""
    return {"format": None, **document} | {"format": len(upgrades) + 1}


def fields_of(kind: Any, document: Document) -> Document:
    """Returns the entries that are fields of this dataclass. A field that was added later keeps its default."""
    return {field.name: document[field.name] for field in dataclasses.fields(kind) if field.name in document}
