"""From `key=1,2,3` words to every combination of their values."""

import itertools
import math
import re
from dataclasses import dataclass

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.files import read_overrides
from cyclegan_runner._internal.ground.log.secrets import note_secrets, redact
from cyclegan_runner.utils.errors import UsageError

MAX_COMBINATIONS = 1000
FOLD = "dataset.fold"
_QUOTED_OR_CHARACTER = re.compile(r"""(?<!\w)(?:"(?:[^"\\]|\\.)*"|'[^']*')|.""", re.DOTALL)


@dataclass(frozen=True)
class Grid:
    """A sweep's overrides, divided into the fixed and the swept."""

    fixed: list[str]
    """The overrides that have only one value."""
    swept: dict[str, list[str]]
    """The values of each swept key, as they were typed."""

    @classmethod
    def of(cls, words: list[str], folds: int | None = None) -> "Grid":
        """Reads the overrides. With `folds`, each combination is trained once for each fold."""
        if folds:
            words = [*words, f"dataset.folds={folds}", f"{FOLD}={','.join(map(str, range(1, folds + 1)))}"]
        if not words:
            raise UsageError("there is nothing to sweep. Give some values, as in exp.seed=0,1,2.")
        split = [(word, word.partition("=")[0], split_values(word.partition("=")[2])) for word in words]
        swept = {key: list(dict.fromkeys(values)) for _, key, values in split if len(values) > 1}
        if (count := math.prod(map(len, swept.values()))) > MAX_COMBINATIONS:
            raise UsageError(f"that makes {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. Give fewer.")
        grid = cls([word for word, _, values in split if len(values) == 1], swept)
        note_secrets(read_overrides(grid.fixed))
        for key, values in swept.items():
            _refuse_if_unsuited(key, values, [other for _, other, _ in split])
        return grid

    @classmethod
    def of_folds(cls, words: list[str], folds: int) -> "Grid":
        """Sweeps the folds alone. As in any training command, a comma in a value splits nothing."""
        note_secrets(read_overrides(words))
        grid = cls.of([], folds)
        return cls([*words, *grid.fixed], grid.swept)

    def combinations(self) -> list[dict[str, str]]:
        return [dict(zip(self.swept, values, strict=True)) for values in itertools.product(*self.swept.values())]


def split_values(text: str) -> list[str]:
    """Splits at the commas outside brackets and quotes. A YAML list would refuse values such as `*.png` or a URL."""
    values, depth = [""], 0
    for piece in _QUOTED_OR_CHARACTER.findall(text):
        depth += (piece in "[{") - (piece in "]}")
        if piece == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += piece
    return [value.strip() for value in values]


def _refuse_if_unsuited(key: str, values: list[str], all_keys: list[str]) -> None:
    if all_keys.count(key) > 1:
        raise UsageError(f"{key} is given twice. Put all its values in one word.")
    if "" in values:
        raise UsageError(f"{key} has an empty value. Remove the stray comma, or the space after one. For none: null.")
    for value in values:
        note_secrets(settings := read_overrides([f"{key}={value}"]))
        if named := sorted(tree.flatten(settings).keys() & {"exp.name", "exp.experiment_dir"}):
            raise UsageError(f"{named[0]} names the sweep's folder, and cannot be swept. Quote a value with a comma.")
        if redact(value) != value:
            raise UsageError(f"{key} holds a secret, which would end up in a run's name. Give it one value.")
