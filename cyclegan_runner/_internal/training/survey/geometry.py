"""Chooses what may be done to a pair's geometry: which flips it allows, and at which resolution it is seen."""

import numpy as np

from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.enlarged import can_be_enlarged, fits
from cyclegan_runner._internal.training.survey.choices import Choices
from cyclegan_runner._internal.training.survey.examples import Examples

_HARM = 1.06, 0.01  # A flip does harm if it raises the probe's error by this factor, and by this much more.
_FLIP, _TURN = "dataset.data_loader.random_flip", "dataset.data_loader.random_turn"


def choose_resolution(choices: Choices, examples: Examples) -> None:
    """Chooses `dataset.enlarge` if the targets are finer than the inputs, and native pixels for restoration."""
    if not choices.dataset.paired:
        return
    pairs = [
        (a.plane_shape, b.plane_shape) for a, b in examples.readers(64) if can_be_enlarged(a) and can_be_enlarged(b)
    ]
    factor = float(np.median([b[1] / a[1] for a, b in pairs] or [1]))
    factor = round(factor) if abs(factor - round(factor)) < 0.02 * factor else round(factor, 4)
    if abs(factor - 1) > 0.05 and np.mean([fits(*pair, factor) for pair in pairs]) > 0.75:
        choices.choose(f"The targets are {factor:g} times as wide as the inputs", {"dataset.enlarge": factor})
    if examples.is_restoration or choices.config.dataset.enlarge != 1:
        choices.choose("Restoration needs every pixel", {"dataset.data_loader.fit_resize": False})


def choose_flips(choices: Choices, examples: Examples, a: Profile, b: Profile) -> None:
    """Turns off the flips that would change what a target means, as in heights from light that comes from one side."""
    options = choices.config.dataset.data_loader
    if any(map(_are_directions, (a, b))):
        choices.choose("A flip would make a normal map's channels wrong", {_FLIP: False, _TURN: False})
    elif choices.dataset.paired and any(map(choices.is_open, (_FLIP, _TURN))) and (probe := examples.probe):
        own = "".join(filter(choices.config.dataset.has_auto_range, "ab"))
        most = _HARM[0] * probe.errors(own).as_scaled + _HARM[1]
        turns = {_FLIP: [lambda pixels: pixels[:, :, ::-1]] * options.random_flip}
        turns[_TURN] = [lambda pixels: pixels[:, ::-1], lambda pixels: pixels.swapaxes(1, 2)] * options.random_turn
        harmful = [key for key, each in turns.items() if any(probe.errors(own, turn).as_scaled > most for turn in each)]
        choices.choose("The pairs have a direction, which flips would wipe out", dict.fromkeys(harmful, False))
    options = choices.config.dataset.data_loader
    used = {"mirrored left to right": options.random_flip, "flipped top to bottom and turned": options.random_turn}
    if choices.dataset.paired and any(used.values()):
        choices.note(f"Training pairs are {', '.join(filter(used.__getitem__, used))} at random")


def _are_directions(domain: Profile) -> bool:
    """Whether the pixels are vectors of length 1, as a normal map's are."""
    lengths = []
    for values in (sample.values for sample in domain.usual_samples if sample.values.shape[1] == 3):
        white = type_range(values.dtype)[1]
        vectors = values[values.any(axis=1)][::7] / white
        lengths += np.linalg.norm(vectors if values.min() < 0 else 2 * vectors - 1, axis=1).tolist()
    return bool(lengths) and bool(np.mean(np.abs(np.array(lengths) - 1) < 0.05) > 0.8)
