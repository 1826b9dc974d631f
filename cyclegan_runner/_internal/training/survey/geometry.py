"""Chooses what may be done to a pair's geometry: which flips it allows, and at which resolution it is seen."""

import itertools

import numpy as np

from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.enlarged import (
    HOLD_FINER_RESULTS,
    Factors,
    can_be_enlarged,
    fits,
    how_much_finer,
)
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner._internal.services.pictures.regridded import can_be_regridded
from cyclegan_runner._internal.training.survey.choices import Choices
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner.utils.errors import UsageError

_HARM = 1.06, 0.01  # A flip does harm if it raises the probe's error by this factor, and by this much more.
_FINER_SCAN = 1.4  # Two scans of one patient often differ by less, with no wish for a finer result.
_FLIP, _TURN = "dataset.data_loader.random_flip", "dataset.data_loader.random_turn"


def choose_resolution(choices: Choices, examples: Examples) -> None:
    """Chooses `dataset.enlarge` if the targets are finer than the inputs, and native pixels for restoration."""
    if not choices.dataset.paired:
        return
    stored = examples.as_stored(64)
    pairs = [(a, b) for a, b in stored if can_be_enlarged(a) and len(a.grid.shape) == len(b.grid.shape)]
    if choices.config.dataset.enlarge != 1 and not all(can_be_enlarged(a) for a, _ in stored):
        raise UsageError(f"with dataset.enlarge, the inputs must be {HOLD_FINER_RESULTS}. Convert them first.")
    if pairs and (factors := _factors(pairs)) != 1:
        are_scans = all(itertools.starmap(can_be_regridded, pairs))
        if are_scans and not examples.is_restoration:
            if choices.is_open("dataset.enlarge"):
                key = f"dataset.enlarge={factors}".replace(" ", "")
                choices.note(f"The targets are finer, but results keep the inputs' grid (unless '{key}')")
        elif are_scans or np.mean([fits(a.grid.shape, b.grid.shape, factors) for a, b in pairs]) > 0.75:
            choices.choose("The targets have other pixels than the inputs", {"dataset.enlarge": factors})
    if examples.is_restoration or choices.config.dataset.enlarge != 1:
        choices.choose("Restoration needs every pixel", {"dataset.data_loader.fit_resize": False})


def _factors(pairs: list[tuple[Reader, Reader]]) -> Factors:
    """Returns the usual ratio of the pairs' pixels. It is one number, unless the pairs are volumes that need three."""
    typical = np.median([[1, *how_much_finer(b, a)][-3:] for a, b in pairs], axis=0).tolist()
    least = _FINER_SCAN if can_be_regridded(*pairs[0]) else 0
    typical = [1 if each < least or abs(each - 1) < 0.05 else each for each in typical]
    slices, rows, columns = (round(x) if abs(x - round(x)) < 0.02 * x else round(x, 4) for x in typical)
    return columns if len(pairs[0][0].grid.shape) == 2 or (slices, rows) == (1, columns) else [slices, rows, columns]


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
