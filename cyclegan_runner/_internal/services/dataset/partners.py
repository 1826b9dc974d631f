"""Finds which names in two domains mean the same case, although they may differ in spelling or by a word."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

Words = tuple[str | int, ...]
_WORD = re.compile(r"(\d+)|([^\W\d_]+)")
_MOST_WORDS_COMPARED = 4  # At the start or the end of names that go on differently, such as `12_0.8` and `12`.


@dataclass(frozen=True)
class Partners:
    """The pairs that two lists of names make. One of a pair may also be in other pairs."""

    pairs: list[tuple[int, int]]
    """Each pair's places in the two lists."""
    shared: list[Hashable]
    """What the names of a pair have in common. Pairs with one target have one entry."""
    fewer: int
    """The length of the shorter list."""

    @property
    def correspond(self) -> bool:
        """Whether over half of the smaller domain has a partner."""
        return 2 * len(self.shared) > self.fewer

    @property
    def may_be_chance(self) -> bool:
        """Whether any two sets that are numbered in this way would have as many names in common."""
        words = [words_of(each) if isinstance(each, str) else each for each in self.shared]
        for place in map(set, itertools.zip_longest(*words)):  # type: ignore[call-overload]
            if len(place) > 1 and not all(isinstance(word, int) for word in place):
                return False
            if len(place) > 1 and max(place) - min(place) >= 2 * len(place) and len(words) >= 0.9 * self.fewer:
                return False
        return True


def find_partners(first: Sequence[str], second: Sequence[str]) -> Partners:
    """Pairs up two domains' stems, by the strictest comparison that serves."""
    best, fewer = _joined(first, second), min(len(first), len(second))
    if len(best.shared) == max(len(first), len(second)):
        return best
    words = [list(map(words_of, names)) for names in (first, second)]
    own = [_without_the_domains_words(each) for each in words]
    best = max(best, _joined(*words), _joined(*own), key=lambda found: len(found.shared))
    if best.correspond or fewer < 2:
        return best
    looser = (_joined(*([name[part] for name in each] for each in own)) for part in _ends())
    return next((found for found in looser if found.correspond), best)


def words_of(name: str) -> Words:
    """Splits a name into words and numbers, so that letter case, leading zeros and Unicode forms make no difference."""
    plain = name.lower() if name.isascii() else unicodedata.normalize("NFKC", name).casefold()
    return tuple(int(number) if number else word for number, word in _WORD.findall(plain))


def _ends() -> Iterator[slice]:
    for count in range(_MOST_WORDS_COMPARED, 0, -1):
        yield from (slice(count), slice(-count, None))


def _without_the_domains_words(names: list[Words]) -> list[Words]:
    """Drops the words that most names have, such as `hazy`, and the number that always follows one, as in `T1`."""
    words = Counter(word for name in names for word in set(name) if isinstance(word, str))
    usual = {word for word, count in words.items() if 2 * count > len(names)}
    after = Counter(pair for name in names for pair in set(itertools.pairwise(name)) if pair[0] in usual)
    fixed = {pair for pair, count in after.items() if count > max(1, 0.9 * len(names))}
    return [
        tuple(
            word
            for before, word in itertools.pairwise(("", *name))
            if word not in usual and (before, word) not in fixed
        )
        for name in names
    ]


def _joined(first: Sequence[Hashable], second: Sequence[Hashable]) -> Partners:
    """Pairs equal keys. Where both lists have a key several times, it is unclear which belong together."""
    places: list[dict[Hashable, list[int]]] = [defaultdict(list), defaultdict(list)]
    for found, keys in zip(places, (first, second), strict=True):
        for place, key in enumerate(keys):
            found[key].append(place)
    a, b = places
    shared = [key for key in a if key != () and key in b and 1 in (len(a[key]), len(b[key]))]
    pairs = [pair for key in shared for pair in itertools.product(a[key], b[key])]
    return Partners(pairs, shared, min(len(first), len(second)))
