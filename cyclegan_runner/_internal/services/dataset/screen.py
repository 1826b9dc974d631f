"""Holds each case against a sample of the training cases, to find the files that do not belong among them."""

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from cyclegan_runner._internal.services.dataset.cases import Case, Cases, Pictures
from cyclegan_runner._internal.services.dataset.glimpse import (
    Glimpse,
    pixels_to_glimpse,
    planes_to_glimpse,
    some_in_runs,
)
from cyclegan_runner._internal.services.pictures.decoded import ImageError, type_range
from cyclegan_runner._internal.services.pictures.scans import look_like_hounsfield_units, why_not_ct
from cyclegan_runner.utils.schema import DatasetConfig

Glimpses = dict[str, Glimpse]  # By domain.
_SAMPLE, _FEWEST, _SAMPLE_PIXELS = 48, 8, 3e8
_OTHER_SCALE = 8  # Brightness varies less than this between the files of a domain. 12 bits are 16 times 8 bits.


class OddError(ImageError):
    """A file can be read, but does not belong in its domain or with its partner."""


class Screen:
    """Judges each case once. The verdict depends on the files alone, and not on the order in which they are read."""

    def __init__(self, settings: DatasetConfig, training: Callable[[], Iterable[Cases]]) -> None:
        """Takes a function that returns the training folders' cases. They are sampled when the first case is judged."""
        self._settings, self._training = settings, training
        self._verdicts: dict[Hashable, str] = {}
        self._lock = threading.Lock()
        self._norms: _Norms | None = None

    def hold(self, case: Case, pictures: Pictures | None = None) -> None:
        """Raises an OddError if the case does not belong. Pass a single picture's `pictures`, to save reading them."""
        with self._lock:
            if not self._norms:
                sample = {key: found for cases in self._training() for key, found in _sample_of(cases).items()}
                self._norms = _Norms(list(sample.values()), self._settings)
                self._verdicts = {key: self._norms.objection(found) for key, found in sample.items()}
        if case.key not in self._verdicts:
            self._verdicts[case.key] = self._norms.objection(_glimpses(case, pictures))
        if verdict := self._verdicts[case.key]:
            raise OddError(verdict)


class _Norms:
    """What is usual in a sample. It goes by medians, so a third of the sample may be odd."""

    def __init__(self, sample: list[Glimpses], settings: DatasetConfig) -> None:
        domains = {domain: [each[domain] for each in sample if domain in each] for domain in "ab"}
        self._values = {domain: _Values(found, settings, domain) for domain, found in domains.items() if len(found) > 2}
        self._sides = _Sides(*domains.values()) if min(map(len, domains.values())) >= _FEWEST else None
        pairs = [each for each in sample if _can_be_compared(each)]
        self._fit = _Fit(pairs) if len(pairs) >= _FEWEST else None

    def objection(self, case: Glimpses) -> str:
        """Names the odd file and says what is wrong with it. It is empty if the case belongs."""
        if self._sides and self._sides.are_swapped(case):
            what = "are in the other order than most pairs" if len(case) == 2 else "looks like the other domain"
            return f"{_names(case)}: {what}"
        for domain, glimpse in case.items():
            if domain in self._values and (problem := self._values[domain].objection(glimpse)):
                return f"{glimpse.reader.path}: {problem}"
        problem = self._fit.objection(case) if self._fit and _can_be_compared(case) else ""
        return problem and f"{_names(case)}: {problem}"


class _Values:
    """One domain's units and scale."""

    def __init__(self, sample: list[Glimpse], settings: DatasetConfig, domain: str) -> None:
        self._is_ct = 2 * sum(look_like_hounsfield_units(each.values) for each in sample) > len(sample)
        self._is_signed = np.median([each.values.min() for each in sample]) < 0
        self._has_one_scale = not settings.has_auto_range(domain) and domain not in settings.labels
        self._goes_by_type = not settings.range_choice(domain)
        [(self._dtype, _)] = Counter(each.values.dtype for each in sample).most_common(1)
        self._low, self._high = np.quantile(
            [self._level(each) for each in sample if each.values.dtype == self._dtype], [0.25, 0.75]
        )

    def objection(self, glimpse: Glimpse) -> str:
        values = glimpse.values
        if self._is_ct:
            return why_not_ct(values)
        if not self._is_signed and look_like_hounsfield_units(values):
            return "is in Hounsfield units, and most of its domain is not"
        if not (self._has_one_scale and np.ptp(values)) or values.dtype == self._dtype == np.uint8:
            return ""
        # A dim file may be an empty field, and a bright one a rich field, unless its pixel type is odd too.
        factor = _OTHER_SCALE ** (1 if values.dtype != self._dtype else 2)
        is_dim = self._level(glimpse) < self._low / factor and (values.dtype != self._dtype or values.dtype.kind == "f")
        if is_dim or self._level(glimpse) > factor * self._high > 0:
            usual = self._high * (type_range(self._dtype)[1] if self._goes_by_type else 1)
            return f"is on another scale: {values.dtype} up to {glimpse.level:g}, among {self._dtype} up to about {usual:.3g}"
        return ""

    def _level(self, glimpse: Glimpse) -> float:
        return glimpse.level / (type_range(glimpse.values.dtype)[1] if self._goes_by_type else 1)


class _Sides:
    """Places a file on the line from a typical A, at 0, to a typical B, at 1."""

    def __init__(self, a: list[Glimpse], b: list[Glimpse]) -> None:
        traits = [np.array([each.traits for each in side]) for side in (a, b)]
        self._start, end = centres = [np.median(each, axis=0) for each in traits]
        distances = [np.abs(each - centre) for each, centre in zip(traits, centres, strict=True)]
        spread = 1.5 * np.median(np.concatenate(distances), axis=0) + 0.05
        self._separation = float(np.linalg.norm((end - self._start) / spread))
        self._direction = (end - self._start) / np.square(spread) / (self._separation**2 + 1e-9)

    def are_swapped(self, case: Glimpses) -> bool:
        """Whether each file is on the other domain's side. One file alone needs domains that are further apart."""
        crossed = [abs(self._place(glimpse) - (domain == "b")) for domain, glimpse in case.items()]
        if len(case) == 2:
            return self._separation > 2 and self._place(case["a"]) > 0.5 > self._place(case["b"]) and sum(crossed) > 1.5
        return self._separation > 10 and 0.8 < crossed[0] < 1.2 and 0 < abs(self._place(*case.values()) - 0.5) < 0.7

    def _place(self, glimpse: Glimpse) -> float:
        return float((glimpse.traits - self._start) @ self._direction)


class _Fit:
    """How alike the two pictures of a pair are, and how alike strangers are."""

    def __init__(self, pairs: list[Glimpses]) -> None:
        own = np.array([each["a"].match(each["b"]).near for each in pairs])
        strangers = [each["a"].match(pairs[n - len(pairs) // 2]["b"]).near for n, each in enumerate(pairs)]
        chance, self._typical = 1.5 * np.quantile(strangers, 0.9), float(np.median(own))
        self._least = min(chance, self._typical / 2)
        weakest = np.quantile(own[own >= self._least], 0.1)
        if self._typical < 2 * np.median(strangers):  # These pairs cannot be told from strangers.
            self._least, self._typical = -math.inf, math.inf
        elif weakest > 3 * self._least:  # There is a gap between true pairs and chance.
            self._least = weakest / 3
        elif np.mean(own < self._least) < 0.1:  # So few may just be the faintest of the true pairs.
            self._least = -math.inf

    def objection(self, pair: Glimpses) -> str:
        match = pair["a"].match(pair["b"])
        if match.is_apart and match.best > self._typical / 2:
            return f"lie about {match.distance:.0f} {'mm' if pair['a'].reader.grid.unit == 'mm' else 'pixels'} apart"
        return "do not show the same thing at the same place, as the other pairs do" if match.near < self._least else ""


def _can_be_compared(case: Glimpses) -> bool:
    return len(case) == 2 and all(each.thumbnail.shows_enough for each in case.values())


def _names(case: Glimpses) -> str:
    paths = list(dict.fromkeys(str(each.reader.path) for each in case.values()))
    return f"the halves of {paths[0]}" if len(paths) < len(case) else " and ".join(paths)


def _sample_of(cases: Cases) -> dict[Hashable, Glimpses]:
    """Reads some cases, fewer if they are large."""
    found, most = {}, _SAMPLE
    with contextlib.suppress(ImageError):
        most = int(np.clip(_SAMPLE_PIXELS / pixels_to_glimpse(cases[0].lead), 12, _SAMPLE))
    for case in map(cases.__getitem__, some_in_runs(len(cases), most)):
        with contextlib.suppress(ImageError):  # It is named when training reads it.
            if not case.is_windowed:
                found[case.key] = _glimpses(case)
    return found


def _glimpses(case: Case, pictures: Pictures | None = None) -> Glimpses:
    planes = [pictures] if pictures else list(case.unscreened_planes(planes_to_glimpse(case.lead)))
    return {domain: Glimpse([each[domain] for each in planes]) for domain in "ab" if domain in planes[0]}
