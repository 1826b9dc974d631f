"""Reads and writes the card in a `.keras` file, where it is one extra zip member.

It needs no NumPy, so that `status` and the watchdog can use it. `model_card` has the whole card, typed.
"""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

from cyclegan_runner._internal.ground.system.stored import Document, Upgrades, fields_of, parse_stored, stamped
from cyclegan_runner._internal.services.runs.folder import RunFolder

_MEMBER = "cyclegan_runner.json"
# Format 2 only adds entries, but a release that ignored them would scale its inputs wrongly.
_UPGRADES: Upgrades = [lambda card: card]


@dataclass(frozen=True)
class CardSummary:
    """When a model was saved, and why. Every field is empty for a model that another program has saved."""

    version: str | None = None
    epoch: int | None = None
    step: int | None = None
    metric: str | None = None
    """For a best model: the score that picked it."""
    score: float | None = None


def add_card(model_file: Path, document: Document) -> None:
    with zipfile.ZipFile(model_file, "a") as archive:
        archive.writestr(_MEMBER, json.dumps(stamped(document, _UPGRADES), indent=2))


def card_document(model_file: Path) -> Document:
    """Returns the card's JSON. It is empty if the file is damaged, or another program has saved it."""
    try:
        with zipfile.ZipFile(model_file) as archive:
            text = archive.read(_MEMBER)
    except (KeyError, ValueError, zipfile.BadZipFile):
        return {}
    return parse_stored(text, model_file, _UPGRADES)


def read_summary(model_file: Path) -> CardSummary:
    return CardSummary(**fields_of(CardSummary, card_document(model_file)))


def best_cards(run: RunFolder) -> dict[str, CardSummary]:
    """Returns the summaries of the run's best models, by direction. A damaged file is left out."""
    cards = {file.stem: read_summary(file) for file in sorted(run.best_models.glob("[!.]*.keras"))}
    return {name: card for name, card in cards.items() if card != CardSummary()}
