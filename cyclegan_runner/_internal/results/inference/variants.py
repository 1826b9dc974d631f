"""Turns a user's seed, domain or reference picture into the value of a generator's second input."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.inference.arrays import picture_from
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.reader import Reading
from cyclegan_runner._internal.services.pictures.single import one_picture
from cyclegan_runner._internal.services.pictures.view import cover_factor, network_input
from cyclegan_runner._internal.services.runs.model_file import DEFAULT_SEED
from cyclegan_runner._internal.training.second_input import opened, refuse_unless_it_is
from cyclegan_runner.utils.errors import UsageError

MAX_VARIANTS = 1000


@dataclass(frozen=True)
class Variant:
    """Which of a generator's results is wanted. With no field set, it is the model's own."""

    seed: int | None = None
    domain: int | None = None
    reference: Any = None
    """A file's path, a PIL image or an array."""

    def value_for(self, saved: Saved) -> np.ndarray | None:
        """Returns the second input, or None for the model's own. Raises a UsageError if the model takes another."""
        value = None
        if self.seed is not None:
            value = refuse_unless_it_is(saved.second_input, "noise").numbered(self.seed)
        if self.domain is not None:
            value = refuse_unless_it_is(saved.second_input, "domain").numbered(self.domain)
        if self.reference is not None:
            value = _reference(self.reference, saved, refuse_unless_it_is(saved.second_input, "reference").shape)
        return value

    def to_hand_on(self, saved: Saved) -> Saved:
        """Returns the model with this variant as its own. It never keeps the training picture that a run's holds."""
        from cyclegan_runner._internal.training.closing import closed

        value, second = self.value_for(saved), saved.second_input
        if value is None and second and second.kind == "reference":
            raise UsageError(
                "this generator takes a reference picture, and an export holds one, for anyone to see. "
                f"Name one that you may hand on, with {flag('reference', 'FILE')}."
            )
        return saved if value is None else Saved(closed(opened(saved.network), value), saved.card)

    def several(self, count: int | None, saved: Saved) -> dict[str, "Variant"]:
        """Returns `count` variants with consecutive seeds, by the tags that their names get. None is this one alone."""
        if count is None:
            return {"": self}
        refuse_unless_it_is(saved.second_input, "noise", "variants")
        if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_VARIANTS:
            raise UsageError(f"{flag('variants', count)} should be a whole number from 1 to {MAX_VARIANTS}.")
        self.value_for(saved)
        first = DEFAULT_SEED if self.seed is None else self.seed
        return {f"_{number + 1}": Variant(first + number) for number in range(count)}


def _reference(given: Any, saved: Saved, shape: tuple[int, ...]) -> np.ndarray:
    """Reads a picture of the target domain, and returns its middle as the network takes it."""
    intensity, is_file = saved.card.completed_by(saved.network).target, isinstance(given, str | os.PathLike)
    try:
        if is_file:
            picture = one_picture(open_file(Path(given).expanduser(), Reading(intensity.channels, pages="fitting")))
        else:
            picture = picture_from(given, intensity)
        scaled = np.maximum(picture.grid.scaled(cover_factor(picture.grid.shape, shape[:2])).shape, shape[:2])
        middle = Region.of(shape[:2], ((scaled - shape[:2]) // 2).tolist())
        return network_input(picture, tuple(scaled.tolist()), middle, intensity)
    except ImageError as error:
        raise UsageError(f"{flag('reference', os.fspath(given) if is_file else None)}: {error}.") from None
