"""Reads and writes the card in a `.keras` file, where it is one extra zip member.

It needs no NumPy, so that `status` and the watchdog can use it. `model_card` has the whole card, typed.
"""

import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.stored import Document, Upgrades, fields_of, parse_stored, stamped
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.verdict import Verdict

HOLDER = "second_input_holder"  # The layer in which a generator holds the value of its second input.
DEFAULT_SEED = 1  # Of that value, if it is noise.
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
    verdict: Verdict | None = None
    """For a model that has been scored: whether it beats its best baseline."""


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
    document = card_document(model_file)
    return replace(CardSummary(**fields_of(CardSummary, document)), verdict=Verdict.parse(document.get("verdict")))


def add_verdict(model_file: Path, verdict: Verdict) -> None:
    """Rewrites a model's file with this verdict in its card."""
    document = card_document(model_file) | {"verdict": verdict.document()}
    with atomically(model_file) as partial:
        with zipfile.ZipFile(model_file) as archive, zipfile.ZipFile(partial, "w") as copy:
            for member in archive.infolist():
                if member.filename != _MEMBER:
                    copy.writestr(member, archive.read(member))
        add_card(partial, document)


def best_cards(run: RunFolder) -> dict[str, CardSummary]:
    """Returns the summaries of the run's best models, by direction. A damaged file is left out."""
    return _cards_in(run.best_models)


def cards_in_use(run: RunFolder) -> dict[str, CardSummary]:
    """Returns the summaries of the saved models that the run stands for: its best, or else its final ones."""
    return _cards_in(run.final_models) | best_cards(run)


def _cards_in(folder: Path) -> dict[str, CardSummary]:
    cards = {file.stem: read_summary(file) for file in sorted(folder.glob("[!.]*.keras"))}
    return {name: card for name, card in cards.items() if card != CardSummary()}
