"""What a saved model records about its training, in one extra member of the `.keras` archive."""

import json
import zipfile
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.services.runs.folder import RunFolder

FORMAT = 1
_MEMBER = "cyclegan_runner.json"

Card = dict[str, Any]


def add_card(model_file: Path, card: Card) -> None:
    with zipfile.ZipFile(model_file, "a") as archive:
        archive.writestr(_MEMBER, json.dumps({"format": FORMAT, **card}, indent=2))


def read_card(model_file: Path) -> Card:
    """The model's card, which is empty if another program saved the file."""
    try:
        with zipfile.ZipFile(model_file) as archive:
            return dict(json.loads(archive.read(_MEMBER)))
    except (KeyError, ValueError, zipfile.BadZipFile):
        return {}


def best_cards(run: RunFolder) -> dict[str, Card]:
    """A damaged file has none."""
    cards = {file.stem: read_card(file) for file in sorted(run.best_models.glob("[!.]*.keras"))}
    return {name: card for name, card in cards.items() if card}
