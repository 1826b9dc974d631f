"""Makes maps of a result's expected error, by the same route as the result itself."""

from dataclasses import replace

import keras
import numpy as np

from cyclegan_runner._internal.results.inference.engine import Engine
from cyclegan_runner._internal.results.inference.passes import LONGEST_SHIFT, Run, spread_over_variants
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.training.expected_error import predicts_its_error, with_expected_error
from cyclegan_runner.utils.errors import UsageError

_SHOWN_SHARE = 1 / 8  # A viewer's window for an error map spans this share of the measurement's range.


class UncertaintyMapper(Engine):
    """An `Engine` that gives a result's expected absolute error in its place, in the same units and pixel type."""

    makes_maps = True
    _further_reach = LONGEST_SHIFT

    def __init__(self, saved: Saved, half: bool = False, repeatable: bool = False) -> None:
        network, self.is_learnt = saved.network, predicts_its_error(saved.network)
        if self.is_learnt:
            both = with_expected_error(network)
            network = keras.Model(both.input, both.outputs[1])
        super().__init__(Saved(network, saved.card), half, repeatable)
        if self.target.is_labels:
            raise UsageError("this model's results are classes, whose errors have no units. Leave the uncertainty out.")
        self._gain = (saved.card.uncertainty_scale or 1) / (_SHOWN_SHARE if self.target.value_range else 1)
        self.target, self.keeps_detail = _of_errors(self.target), False

    @property
    def caveat(self) -> str:
        """The limits of the map, if the model has not learnt its error or was not calibrated."""
        if not self.is_learnt:
            return "The uncertainty is the spread over flips and shifts. It cannot see errors that all of them share."
        if not self.card.uncertainty_scale:
            return "This model's uncertainty was not calibrated on validation cases, so it is likely too low."
        return ""

    def _passes(self, run: Run) -> Run:
        errors_of = run if self.is_learnt else spread_over_variants(run)

        def as_values(images: np.ndarray) -> np.ndarray:
            values = self._gain * np.asarray(errors_of(images)) - 1
            if self.target.channels == 4 and self.target.is_colour(True):
                values[..., 3] = 1  # Or the map would be transparent.
            return values

        return as_values


def _of_errors(target: Intensity) -> Intensity:
    """Returns the `Intensity` of the target's error maps.

    Errors start at 0, so the offset that a GeoTIFF states for its values does not hold for them.
    """
    meaning = {key: value for key, value in target.meaning.items() if key != "offsets"} | {"is_uncertainty": True}
    low, high = np.array(target.value_range or type_range(target.dtype), float)
    width = (high - low) * (_SHOWN_SHARE if target.value_range else 1)
    value_range = ((0 * width).tolist(), width.tolist()) if target.value_range or low else None
    return replace(target, value_range=value_range, own_range=False, open_ended=bool(value_range), meaning=meaning)
