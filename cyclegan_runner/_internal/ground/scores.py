"""The table of scores: what each one needs, which way is better, and what it is called in a run's metrics.

To add one, add its row here and its function in `results/evaluation/`. Functions are given as `module:name`, so that
reading a config or a run does not load them.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from cyclegan_runner.utils.schema import EvaluationConfig

Need = Literal["truth", "dinov2", "inception", "way back", "uncertainty"]
TARGET_UNITS = "the target's units"


@dataclass(frozen=True)
class Score:
    """Describes one score: how it is computed, what it needs and how it is shown."""

    name: str
    compute: str | Callable[..., float] = ""
    """Its function, or the `module:name` of that. Empty for a score that is computed elsewhere."""
    of: Literal["pair", "image", "set"] = "image"
    """What its function takes: a `Compared` result and truth, one `Translated` crop, or two sets' feature vectors."""
    needs: tuple[Need, ...] = ()
    higher_is_better: bool = False
    unit: str = ""
    has_interval: bool = False
    """Whether its function also returns half the width of the 95 % confidence interval."""
    fewest_images: int = 1
    """How many images it needs. With fewer it mostly reflects their count, and is left out unless the config asks."""
    digits: int | None = 3
    """Its decimals in the table of cases. None leaves it out of that table."""

    @property
    def function(self) -> Callable[..., Any]:
        if callable(self.compute):
            return self.compute
        found: Callable[..., Any] = pkgutil.resolve_name(f"cyclegan_runner._internal.results.evaluation.{self.compute}")
        return found

    @property
    def needs_features(self) -> bool:
        return "dinov2" in self.needs or "inception" in self.needs

    @property
    def baseline(self) -> str:
        """The label of the value that this score has to beat.

        Against a truth, that value may come from a constant, and not from the untranslated input.
        """
        return "baseline" if self.of == "pair" else "untranslated"


_ROWS = [
    Score("kid_dinov2", "distances:kid_with_interval", "set", ("dinov2",), has_interval=True),
    # A Fréchet distance needs more images than features.
    Score("fd_dinov2", "distances:frechet_distance", "set", ("dinov2",), fewest_images=385),
    Score("kid", "distances:kid_with_interval", "set", ("inception",), has_interval=True),
    Score("fid", "distances:frechet_distance", "set", ("inception",), fewest_images=2049),
    Score("content", "per_image:content", needs=("dinov2",), higher_is_better=True),
    Score("structure", "per_image:structure", needs=("dinov2",)),
    Score("cycle_l1", "per_image:cycle_l1", needs=("way back",), unit="a share of the range"),
    Score("mae", "paired:mae", "pair", ("truth",), unit=TARGET_UNITS),
    Score("psnr", "paired:psnr", "pair", ("truth",), higher_is_better=True, unit="dB", digits=2),
    Score("ssim", "paired:ssim", "pair", ("truth",), higher_is_better=True),
    Score("correlation", "paired:correlation", "pair", ("truth",), higher_is_better=True),
    Score("l1", "paired:l1", "pair", ("truth",), unit="a share of the range", digits=None),
    Score("doubted_ratio", needs=("truth", "uncertainty"), higher_is_better=True),
    Score("predicted_ratio", needs=("truth", "uncertainty")),
    Score("accuracy", higher_is_better=True),  # For the `validate` of a method that is no translator.
]
SCORES = {row.name: row for row in _ROWS}


def scores_of(kind: str) -> list[Score]:
    """Returns the rows whose functions take a "pair", an "image" or a "set"."""
    return [row for row in _ROWS if row.compute and row.of == kind]


def score_named(name: str) -> Score:
    """Returns a score's row. A user's own score gets one with the defaults, whatever its name is like."""
    return SCORES.get(name) or Score(name)


def score_sign(settings: "EvaluationConfig") -> int:
    """Returns what to multiply the main score by, so that lower is better."""
    is_higher = score_named(settings.metric).higher_is_better if settings.mode == "auto" else settings.mode == "max"
    return -1 if is_higher else 1


def baseline_key(key: str) -> str:
    """Turns `a2b/mae` into `a2b/baseline_mae`. Like the other keys here, it may have any prefix that ends in `/`."""
    start, slash, name = key.rpartition("/")
    return f"{start}{slash}baseline_{name}"


def interval_key(key: str) -> str:
    return f"{key}_ci95"


def spread_key(key: str) -> str:
    return f"{key}_sd"


class ScoreKey(NamedTuple):
    """What a key in a run's metrics or in the result of `evaluate` stands for."""

    key: str
    """The key of the score itself: `a2b/mae` for `a2b/baseline_mae`."""
    score: Score
    part: str
    """One of `value`, `baseline`, `interval` and `spread`."""

    @classmethod
    def parse(cls, key: str) -> "ScoreKey":
        start, slash, name = key.rpartition("/")
        score, part = _PARTS.get(name) or (score_named(name), "value")
        return cls(start + slash + score.name, score, part)


_PARTS = {
    **{baseline_key(row.name): (row, "baseline") for row in _ROWS},
    **{interval_key(row.name): (row, "interval") for row in _ROWS if row.has_interval},
    **{spread_key(key): (row, "spread") for row in _ROWS for key in (row.name, baseline_key(row.name))},
}
