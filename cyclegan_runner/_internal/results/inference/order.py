"""What a user asks of a translation, besides the model and the inputs."""

from dataclasses import dataclass, field
from typing import Any

from cyclegan_runner._internal.results.inference.engine import Scale
from cyclegan_runner._internal.results.inference.restraint import Restraint
from cyclegan_runner._internal.results.inference.sizes import MAX_SCALE
from cyclegan_runner._internal.results.inference.variants import Variant
from cyclegan_runner._internal.services.pictures.formats.table import PHOTO_SUFFIXES
from cyclegan_runner._internal.services.pictures.reader import Reading
from cyclegan_runner.utils.errors import UsageError


@dataclass(frozen=True)
class Order:
    """The options of `translate`, which the command, Python and the page all fill in."""

    reading: Reading
    scale: Scale = "full"
    tile: int | None = None
    variant: Variant = field(default_factory=Variant)
    restraint: Restraint = field(default_factory=Restraint)
    variants: int | None = None
    format: str | None = None

    def __post_init__(self) -> None:
        scale = self.scale
        if scale not in ("full", "trained", "native") and not (
            isinstance(scale, int | float) and 0 < scale <= MAX_SCALE
        ):
            raise UsageError(
                f'scale is {scale!r}, but should be "full", "trained", "native" or a number up to {MAX_SCALE}.'
            )
        if self.tile and self.tile < 0:
            raise UsageError(f"tile is {self.tile}, but should be a number of pixels.")
        if self.format and self.format not in PHOTO_SUFFIXES:
            raise UsageError(f"format is {self.format!r}, but should be one of {', '.join(PHOTO_SUFFIXES)}.")

    @property
    def suffix(self) -> str | None:
        return PHOTO_SUFFIXES.get(self.format or "")

    def for_the_record(self, direction: str, half: bool) -> dict[str, Any]:
        """Returns the options that decide a result. A mask counts as part of its input."""
        reading, strength = self.reading, self.restraint.strength
        options = {"direction": direction, "scale": self.scale, "tile": self.tile, "half": half, "pages": reading.pages}
        others = {"seconds": list(reading.seconds or ()), "keep_metadata": reading.keep_metadata}
        others = {name: value for name, value in others.items() if value}
        return options | others | ({} if strength == 1 else {"strength": float(strength)})
