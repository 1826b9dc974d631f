"""What a run remembers between its launches besides checkpoints: scoring.json and health.json."""

import dataclasses
from dataclasses import dataclass, field

from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.ground.system.stored import fields_of, read_stored, stamped
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row


@dataclass(frozen=True)
class Scoring:
    """What the logged scores were measured on. A run from before this file existed gets the defaults."""

    split: str | None = None
    """`val` or `test`."""
    images: int = 0
    """How many were scored, in the smaller domain."""
    picks_best: bool = True
    measure: str | None = None
    """A digest of the scored images and settings. Scores compare only while it stays the same."""
    since_step: int = 0
    """Scores up to this step were taken with an earlier `measure`."""

    @classmethod
    def read(cls, run: RunFolder) -> "Scoring":
        return cls(**fields_of(cls, read_stored(run.scoring)))

    def write(self, run: RunFolder) -> None:
        write_json(run.scoring, stamped(dataclasses.asdict(self)))

    def comparable(self, rows: list[Row]) -> list[Row]:
        """Returns the rows of metrics.jsonl that were logged under the present `measure`."""
        return [row for row in rows if row["step"] > self.since_step]


@dataclass
class HealthRecord:
    """The warnings that a run has had, so that each comes once however often the run is resumed."""

    warned: dict[str, str] = field(default_factory=dict)
    """Each warning's text, by its kind."""
    streaks: dict[str, list[int]] = field(default_factory=dict)
    """For each sign of trouble: the latest epochs in a row that have shown it."""

    @classmethod
    def read(cls, run: RunFolder) -> "HealthRecord":
        return cls(**fields_of(cls, read_stored(run.health)))

    def write(self, run: RunFolder) -> None:
        write_json(run.health, stamped(dataclasses.asdict(self)))
