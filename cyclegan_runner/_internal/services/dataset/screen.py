"""Holds each case against a sample of the training cases, to find the files that do not belong among them."""

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.dataset.cases import Case, Cases, OddError, Pictures
from cyclegan_runner._internal.services.dataset.glimpse import (
    Glimpse,
    pixels_to_glimpse,
    planes_to_glimpse,
    some_in_runs,
)
from cyclegan_runner._internal.services.pictures.decoded import ImageError, type_range
from cyclegan_runner._internal.services.pictures.likeness import likeness
from cyclegan_runner._internal.services.pictures.scans import look_like_hounsfield_units, why_not_ct
from cyclegan_runner.utils.schema import DatasetConfig

Glimpses = dict[str, Glimpse]  # By domain.
_SAMPLE, _FEWEST, _SAMPLE_PIXELS = 48, 8, 3e8
_OTHER_SCALE = 8  # Brightness varies less than this between the files of a domain. 12 bits are 16 times 8 bits.
_FAR, _NEAR = 10, 3  # In standard deviations: a file in the wrong domain is far from that, and near the other.
_CLEARLY = 0.25  # A pair is reversed if it differs the other way by this share of the usual difference.


class Screen:
    """Judges each case once, and names those that are odd. The order in which cases are read changes no verdict."""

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
                for key, found in sample.items():
                    self._record(key, self._norms.objection(found))
        if case.key not in self._verdicts:
            verdict = self._norms.objection(_glimpses(case, pictures))
            with self._lock:
                self._record(case.key, verdict)
        if verdict := self._verdicts[case.key]:
            raise OddError(verdict)

    def _record(self, key: Hashable, verdict: str) -> None:
        if verdict and key not in self._verdicts:
            log.warning("%s. It is left out, unless you set dataset.screen=false.", verdict)
        self._verdicts[key] = verdict


class _Norms:
    """What is usual in a sample. It goes by medians, so a third of the sample may be odd."""

    def __init__(self, sample: list[Glimpses], settings: DatasetConfig) -> None:
        domains = {domain: [each[domain] for each in sample if domain in each] for domain in "ab"}
        self._values = {domain: _Values(found, settings, domain) for domain, found in domains.items() if len(found) > 2}
        self._order: _Order | _Sides | None = None
        if min(map(len, domains.values())) >= _FEWEST and not settings.labels:  # A label map may be all but empty.
            self._order = _Order(sample) if len(sample[0]) == 2 else _Sides(*domains.values())
        pairs = [each for each in sample if _can_be_compared(each)]
        self._fit = _Fit(pairs) if len(pairs) >= _FEWEST else None

    def objection(self, case: Glimpses) -> str:
        """Names the odd file and says what is wrong with it. It is empty if the case belongs."""
        if self._order and self._order.can_tell and (problem := self._order.objection(case)):
            return f"{_names(case)}: {problem}"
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
        # A dim file may be an empty field, and a bright one a rich field, unless its type or span is odd too.
        factor = _OTHER_SCALE ** (1 if values.dtype != self._dtype else 2)
        may_be_rescaled = values.dtype != self._dtype or (
            values.dtype.kind == "f" and 0 <= values.min() <= values.max() <= 1
        )
        is_dim = may_be_rescaled and self._level(glimpse) < self._low / factor
        if is_dim or self._level(glimpse) > factor * self._high > 0:
            usual = self._high * (type_range(self._dtype)[1] if self._goes_by_type else 1)
            return f"is on another scale: {values.dtype} up to {glimpse.level:g}, among {self._dtype} up to {usual:.0f}"
        return ""

    def _level(self, glimpse: Glimpse) -> float:
        return glimpse.level / (type_range(glimpse.values.dtype)[1] if self._goes_by_type else 1)


class _Sides:
    """Tells a file of unpaired data that is in the wrong domain, if the domains look very different."""

    def __init__(self, a: list[Glimpse], b: list[Glimpse]) -> None:
        traits = [np.array([each.traits for each in side]) for side in (a, b)]
        self._centres = [np.median(each, axis=0) for each in traits]
        distances = [np.abs(each - centre) for each, centre in zip(traits, self._centres, strict=True)]
        self._spread = _spread_of(np.concatenate(distances))
        self.can_tell = np.linalg.norm((self._centres[0] - self._centres[1]) / self._spread) > _FAR - _NEAR

    def objection(self, case: Glimpses) -> str:
        [(domain, glimpse)] = case.items()
        a, b = (np.linalg.norm((glimpse.traits - centre) / self._spread) for centre in self._centres)
        own, other = (a, b) if domain == "a" else (b, a)
        return "looks like the other domain" if own > _FAR and other < _NEAR else ""


class _Order:
    """Tells a pair that is the wrong way round, by how an input usually differs from its target."""

    def __init__(self, pairs: list[Glimpses]) -> None:
        a, b = (np.array([pair[domain].traits for pair in pairs]) for domain in "ab")
        usual, sizes = np.median(a - b, axis=0), np.abs(a - b)
        self._direction = usual / _spread_of(np.abs(sizes - np.median(sizes, axis=0))) ** 2
        self._clearest = np.argmax(usual * self._direction)
        self._usual = np.median(np.abs(changes := (a - b) @ self._direction))
        is_reversed, targets = changes < -_CLEARLY * self._usual, b @ self._direction
        # Inputs may differ either way, as too dark or too bright ones do. Their targets are then like the others.
        have_odd_targets = is_reversed.mean() < 0.1 or (
            np.median(targets[is_reversed]) - np.median(targets[~is_reversed]) > self._usual / 2
        )
        is_telling = self._usual > 4 and np.mean(np.abs(changes) < _CLEARLY * self._usual) < 0.15
        self.can_tell = bool(is_telling and have_odd_targets)

    def objection(self, pair: Glimpses) -> str:
        votes = (pair["a"].traits - pair["b"].traits) * self._direction / (self._usual + 1e-9)
        # A difference that is far larger than usual comes from a blank picture.
        is_reversed = -1 / _CLEARLY < votes.sum() < -_CLEARLY and votes[self._clearest] < 0
        return "the pair is in the other order than most" if is_reversed else ""


class _Fit:
    """How alike the two pictures of a pair are, and how alike strangers are."""

    def __init__(self, pairs: list[Glimpses]) -> None:
        own = np.array([each["a"].match(each["b"]).near for each in pairs])
        strangers = [each["a"].match(pairs[n - len(pairs) // 2]["b"]).near for n, each in enumerate(pairs)]
        chance, self._typical = 1.5 * np.quantile(strangers, 0.9), float(np.median(own))
        self._least = min(chance, self._typical / 2)
        weakest = np.quantile(own[own >= self._least], 0.1)
        if self._typical < 2 * np.median(strangers):  # These pairs cannot be told from strangers.
            self._least, self._typical = -math.inf, -math.inf
        elif weakest > 3 * self._least:  # There is a gap between true pairs and chance.
            self._least = min(weakest / 3, 2 * self._least)
        elif np.mean(own < self._least) < 0.1:  # So few may just be the faintest of the true pairs.
            self._least = -math.inf

    def objection(self, pair: Glimpses) -> str:
        if likeness(pair["a"].thumbnail, pair["b"].thumbnail) > max(self._least, 0.6 * self._typical):
            return ""  # Most pairs need no search for a shift.
        match = pair["a"].match(pair["b"])
        if match.is_apart and match.best > self._typical / 2:
            unit = "mm" if pair["a"].reader.grid.unit == "mm" else "pixels"
            return f"the two lie about {match.distance:.0f} {unit} apart"
        is_stranger = match.near < self._least and match.distance > 0  # However faint, no stranger fits best in place.
        return "the two do not show the same thing at the same place" if is_stranger else ""


def _spread_of(distances: np.ndarray) -> np.ndarray:
    """Returns about a standard deviation, from the distances to a median. It is never 0."""
    return np.asarray(1.5 * np.median(distances, axis=0) + 0.05)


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
    domains = [domain for domain in "ab" if domain in planes[0]]
    return {domain: Glimpse([each[domain] for each in planes], len(domains) == 2) for domain in domains}
