"""scoring.json: what a run's logged scores were measured on."""

import dataclasses
import json
from dataclasses import dataclass

from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row

FORMAT = 1
# With no more images than features, a covariance is singular, and the distance mostly measures the number of images.
FRECHET_NEEDS = {"fd_dinov2": 385, "fid": 2049}


@dataclass(frozen=True)
class Scoring:
    """The defaults stand for a run from before this file, which does not say."""

    split: str | None = None
    """`val` or `test`."""
    images: int = 0
    """In the smaller domain."""
    picks_best: bool = True
    measure: str | None = None
    """Changes with the images, and with the settings that a score depends on."""
    since_step: int = 0
    """Scores up to this step come from another measure."""

    @classmethod
    def read(cls, run: RunFolder) -> "Scoring":
        try:
            stored = json.loads(run.scoring.read_bytes())
            return cls(**{key.name: stored[key.name] for key in dataclasses.fields(cls)})
        except (OSError, ValueError, LookupError, TypeError):
            return cls()

    def write(self, run: RunFolder) -> None:
        write_json(run.scoring, {"format": FORMAT, **dataclasses.asdict(self)})

    def comparable(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if row["step"] > self.since_step]
