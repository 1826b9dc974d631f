"""The confidence interval of a mean over cases, and the test that goes with it."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special


class Mean(NamedTuple):
    """A mean, and how sure it is."""

    value: float
    reach: float
    """Half the width of its 95 % confidence interval. It is infinite for a single value."""
    p: float
    """The two-sided p-value against a mean of 0."""


def mean_of(values: Sequence[float] | np.ndarray, groups: Sequence[Hashable] | None = None) -> Mean:
    """Returns the mean with Student's t interval. For differences between two models, that is the paired t-test.

    Values of one group, such as a patient's slices, vary together, so each group counts as one observation. If there is
    only one group, each value does, and the interval holds for that patient alone.
    """
    mean = float(np.mean(values))
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups or ()))}
    members = [numbers[group] for group in groups] if groups and len(numbers) > 1 else range(len(values))
    totals = np.bincount(members, np.subtract(values, mean))
    if (freedom := len(totals) - 1) < 1:
        return Mean(mean, math.inf, math.nan)
    error = math.sqrt(np.square(totals).sum() * len(totals) / freedom) / len(values)
    p = 2 * special.stdtr(freedom, -abs(mean) / error) if error else mean == 0
    return Mean(mean, float(special.stdtrit(freedom, 0.975)) * error, float(p))
