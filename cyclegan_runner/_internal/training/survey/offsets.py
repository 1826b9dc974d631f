"""Asks about scenes that seem to have Sentinel-2's offset, and have no tag that says so."""

import contextlib
import math
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner.utils.errors import some_of

_OFFSET, _TOLERANCE = 1000, 250
# A scene with the offset has no floor below the first. Few scenes without it have one above the second, unless their
# floors vary anyway, as with clouds, snow or heights; then others lie between the two.
_RAISED, _USUAL = 900, 600
_MOST_SCENES = 128  # Of each domain. More would find a rarer stray, and slow each launch.

Floors = dict[Path, float]


def ask_about_offsets(choices: Choices, a: Profile, b: Profile) -> None:
    """Refuses scenes whose darkest values fall into two groups, about 1000 apart: in a domain, or across both."""
    if not choices.is_open("dataset.calibrate"):
        return
    of_a, of_b = _floors(a), _floors(b)
    are_alike = {each.own_channels for each in a.readers} == {each.own_channels for each in b.readers}
    for floors in (of_a, of_b, of_a | of_b) if are_alike else (of_a, of_b):
        raised = {path: floor for path, floor in floors.items() if floor >= _RAISED}
        usual = {path: floor for path, floor in floors.items() if -_TOLERANCE < floor < _USUAL}
        between = sum(_USUAL <= floor < _RAISED for floor in floors.values())
        if not (raised and usual) or 4 * between > min(len(raised), len(usual)):
            continue
        high, low = (float(np.median(list(group.values()))) for group in (raised, usual))
        if abs(high - low - _OFFSET) <= _TOLERANCE:
            raise undecided(
                f"the darkest values are about {high:.0f} in {some_of(raised)}, but about {low:.0f} in "
                f"{some_of(usual, 2)}, and no tag says why. Sentinel-2 products of processing baseline 04.00 or later "
                "add 1000 to every value. If that is the cause, tag each such file, in every split and before "
                "translating it, and start again:\n  rio edit-info --tag BOA_ADD_OFFSET=-1000 FILE\n"
                "Or are the values true as the files state them?",
                {"dataset.calibrate": True},
            )


def _floors(domain: Profile) -> Floors:
    """Returns a dark value of each scene's darkest band, after any offset that the scene states."""
    floors = {}
    scenes = [reader for reader in domain.readers if isinstance(reader, Canvas) and not reader.is_slide]
    for scene in spread_over(scenes, _MOST_SCENES):
        with contextlib.suppress(ImageError):  # Training names bad files.
            values = scene.with_channels(scene.own_channels).glimpse()
            values = values[values.any(axis=1)]  # Sentinel-2's no-data is 0, whether or not the file says so.
            bands = values[:, values.max(axis=0, initial=0) > 255]  # Without classes, masks and 8-bit pictures.
            floor = float(np.percentile(bands, 1, axis=0).min()) if bands.size else math.nan
            is_explained = floor >= _USUAL and any(scene.meaning.get("offsets", ()))
            floors[scene.path] = math.nan if is_explained else floor
    return floors
