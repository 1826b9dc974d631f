"""A model's verdict as it is stored, and the test scores that `evaluate` keeps in a run."""

import contextlib
from dataclasses import asdict, dataclass, field
from typing import Any

from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.ground.system.stored import Document, fields_of, read_stored, stamped
from cyclegan_runner._internal.services.runs.folder import RunFolder


@dataclass(frozen=True)
class Verdict:
    """Whether a model beats its best baseline. It names no file, so a private run may send it."""

    verdict: str
    """`better`, `unclear` or `worse`."""
    sentence: str
    advice: str
    """What to try or to bear in mind. It may be empty."""
    split: str
    """Where it was measured: `test` or `val`."""
    judged_by: str
    """The name of the score."""
    unit: str
    figures: dict[str, float] = field(default_factory=dict)
    """That score of the model and of each baseline, by label."""

    @classmethod
    def parse(cls, document: Any) -> "Verdict | None":
        """Reads a card's entry, or one direction's scores. Returns None if there is no verdict in it."""
        with contextlib.suppress(TypeError):
            return cls(**fields_of(cls, document))
        return None

    def document(self) -> Document:
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.sentence} {self.advice}".rstrip()


def stored_test_scores(run: RunFolder, direction: str, steps: list[int | None]) -> Document:
    """Returns the scores that `evaluate` has stored, if they are of the model, or the models, from these steps."""
    stored = read_stored(run.test_scores).get(direction)
    return stored["scores"] if isinstance(stored, dict) and stored.get("steps") == steps else {}


def store_test_scores(run: RunFolder, scores: Document, steps: dict[str, list[int | None]]) -> None:
    """Stores each direction's scores, with the steps of the models that they are of."""
    read_stored(run.test_scores)  # Refuses to write over a newer release's file.
    write_json(run.test_scores, stamped({name: {"steps": steps[name], "scores": scores[name]} for name in scores}))
