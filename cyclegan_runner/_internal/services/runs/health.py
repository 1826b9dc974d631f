"""health.json: the warnings that a run has had, so that each comes once however often the run is resumed."""

import dataclasses
from dataclasses import dataclass, field

from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.ground.system.stored import fields_of, read_stored, stamped
from cyclegan_runner._internal.services.runs.folder import RunFolder


@dataclass
class HealthRecord:
    warned: dict[str, str] = field(default_factory=dict)
    """Each warning's text, by its kind."""
    streaks: dict[str, list[int]] = field(default_factory=dict)
    """For each sign of trouble: the latest epochs in a row that have shown it."""

    @classmethod
    def read(cls, run: RunFolder) -> "HealthRecord":
        return cls(**fields_of(cls, read_stored(run.health)))

    def write(self, run: RunFolder) -> None:
        write_json(run.health, stamped(dataclasses.asdict(self)))
