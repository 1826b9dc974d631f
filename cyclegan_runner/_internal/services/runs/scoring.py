"""scoring.json: what a run's logged scores were measured on."""

import dataclasses
from dataclasses import dataclass

from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.ground.system.stored import fields_of, read_stored, stamped
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row

# A Fréchet distance needs more images than features. With fewer, it mostly reflects how many images there are.
FRECHET_NEEDS = {"fd_dinov2": 385, "fid": 2049}


@dataclass(frozen=True)
class Scoring:
    """A run from before this file existed gets the defaults."""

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
        return [row for row in rows if row["step"] > self.since_step]
