"""The rules of `extends: auto` for `regression`: 2-D, 2.5-D or 3-D, and the patch and network for that."""

import math
from typing import Any

from cyclegan_runner._internal.ground.config.methods import unet_halvings
from cyclegan_runner._internal.training.survey.choices import Choices
from cyclegan_runner._internal.training.survey.domain import Domain
from cyclegan_runner._internal.training.survey.scale import typical_pixel, typical_slice

_THICK = 3  # Slices that are this many pixels apart have little in common with those further away.
_SIDE_IN_3D, _FEWEST_SLICES_IN_3D = 96, 16
_BATCH_PIXELS = 8 * 32 * 32


def choose_patch(choices: Choices, a: Domain, b: Domain, side: int, affords_3d: bool) -> None:
    """`side` is the crop's, if the user has not set one."""
    values: dict[str, Any] = {"dataset.image_size": side}
    pixel, distance, slices = typical_pixel(a), typical_slice(a), min(a.fewest_slices, b.fewest_slices)
    thickness = distance / pixel if distance and pixel else 1
    if not slices or choices.config.dataset.is_3d or not choices.is_open("dataset.neighbours"):
        why = "The crop suits the pictures and the device"
    elif affords_3d and thickness < _THICK and slices >= _FEWEST_SLICES_IN_3D and choices.is_open("dataset.image_size"):
        side = min(side, _SIDE_IN_3D)
        depth = max(8, 8 * int(min(side / thickness, a.typical_slices) / 8))
        why, values = "3-D, with a patch that is about a cube in mm", {"dataset.image_size": [depth, side, side]}
    else:
        why = "2.5-D, since 3-D needs thin slices, a large GPU and time"
        values["dataset.neighbours"] = min(2 if thickness < _THICK else 1, (slices - 1) // 2)
    choices.choose(why, values)


def regression_recipe(choices: Choices, wide: int) -> dict[str, Any]:
    """`wide` is 1 on a CPU, and 2 on a GPU."""
    dataset = choices.config.dataset
    blocks = max(1, min(unet_halvings(dataset.crop), int(math.log2(min(dataset.crop))) - 4 + wide, 4))
    batch = max(2, _BATCH_PIXELS // math.prod(dataset.crop)) if wide == 1 else 16
    return {
        "dataset.data_loader.fit_resize": False,  # A measured result must not be blurred by shrinking.
        "dataset.data_loader.random_turn": True,
        "model.generator.filters": 16 * wide,
        "model.generator.blocks": blocks,
        "model.generator.lr": 0.002 / wide**2,
        "trainer.batch_size": 2 if dataset.is_3d else batch,
    }
