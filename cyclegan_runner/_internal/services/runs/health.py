"""health.json: the warnings that a run has had, so that each comes once however often the run is resumed."""

import dataclasses
import json
from dataclasses import dataclass, field

from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.services.runs.folder import RunFolder

FORMAT = 1


@dataclass
class HealthRecord:
    warned: dict[str, str] = field(default_factory=dict)
    """Each warning's text, by its kind."""
    streaks: dict[str, list[int]] = field(default_factory=dict)
    """For each sign of trouble, the epochs that have shown it since the last that did not."""

    @classmethod
    def read(cls, run: RunFolder) -> "HealthRecord":
        try:
            stored = json.loads(run.health.read_bytes())
            return cls(dict(stored["warned"]), dict(stored["streaks"]))
        except (OSError, ValueError, LookupError, TypeError):
            return cls()

    def write(self, run: RunFolder) -> None:
        write_json(run.health, {"format": FORMAT, **dataclasses.asdict(self)})
