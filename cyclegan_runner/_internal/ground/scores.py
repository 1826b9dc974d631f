"""The tables of scores and of baselines: what a score needs, which way is better, and what its keys are called.

To add a score, add its row here and its function in `results/evaluation/`. Functions are given as `module:name`, so
that reading a config or a run does not load them.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from cyclegan_runner.utils.schema import EvaluationConfig

Need = Literal["truth", "ct", "texture", "dinov2", "inception", "way back", "uncertainty", "labels"]
TARGET_UNITS = "the target's units"


@dataclass(frozen=True)
class Score:
    """Describes one score: how it is computed, what it needs and how it is shown."""

    name: str
    compute: str | Callable[..., float] = ""
    """Its function, or the `module:name` of that. Empty for a score that is computed elsewhere."""
    of: Literal["pair", "image", "set", "sketches"] = "image"
    """What its function takes: a `Compared` result and truth, one `Translated` crop, two sets' feature vectors, or
    the `Sketch` of each input and its result."""
    needs: tuple[Need, ...] = ()
    higher_is_better: bool = False
    is_signed: bool = False
    """Whether 0 is best, and a value below it no better than one above."""
    unit: str = ""
    has_interval: bool = False
    """Whether its function returns each image's share of the score, from which a confidence interval follows."""
    fewest_images: int = 1
    """How many images it needs. With fewer it mostly reflects their count, and is left out unless the config asks."""
    is_headline: bool = True
    """Whether tables that compare runs show it. Their CSV and JSON have every score."""
    digits: int | None = None
    """Its decimals in tables, if they are not to follow from its size."""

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
        """The label of its `baseline_` value. Against a truth that is the best baseline's, and else the input's."""
        return "best baseline" if self.of == "pair" else "untranslated"

    @property
    def better(self) -> str:
        """Which way is better, in words."""
        return "nearer 0" if self.is_signed else "higher" if self.higher_is_better else "lower"

    def badness(self, value: float) -> float:
        """Turns a value into one for which lower is better."""
        return abs(value) if self.is_signed else -value if self.higher_is_better else value


_ROWS = [
    Score("kid_dinov2", "distances:kid_shares", "set", ("dinov2",), has_interval=True),
    # A Fréchet distance needs more images than features.
    Score("fd_dinov2", "distances:frechet_distance", "set", ("dinov2",), fewest_images=385),
    Score("kid", "distances:kid_shares", "set", ("inception",), has_interval=True),
    Score("fid", "distances:frechet_distance", "set", ("inception",), fewest_images=2049),
    Score("texture", "distances:energy_shares", "set", ("texture",), has_interval=True, is_headline=False),
    Score("content", "per_image:content", needs=("dinov2",), higher_is_better=True),
    Score("structure", "per_image:structure", needs=("dinov2",)),
    Score("cycle_l1", "per_image:cycle_l1", needs=("way back",), unit="a share of the range"),
    Score("stamp", "collapse:stamp", "sketches", digits=3),
    Score("follows", "collapse:follows", "sketches", higher_is_better=True, is_headline=False, digits=2),
    Score("moved", "collapse:moved", "sketches", unit="% of the picture's side", is_headline=False, digits=2),
    Score("body_moved", "collapse:body_moved", "sketches", unit="% of the body", is_headline=False, digits=1),
    Score("mae", "paired:mae", "pair", ("truth",), unit=TARGET_UNITS),
    Score("bias", "paired:bias", "pair", ("truth",), is_signed=True, unit=TARGET_UNITS, is_headline=False),
    Score("psnr", "paired:psnr", "pair", ("truth",), higher_is_better=True, unit="dB", digits=2),
    Score("ssim", "paired:ssim", "pair", ("truth",), higher_is_better=True, digits=3),
    Score("correlation", "paired:correlation", "pair", ("truth",), higher_is_better=True, digits=3),
    Score("l1", "paired:l1", "pair", ("truth",), unit="a share of the range", is_headline=False),
    Score("mae_air", "paired:mae_air", "pair", ("truth", "ct"), unit=TARGET_UNITS, is_headline=False),
    Score("mae_soft", "paired:mae_soft", "pair", ("truth", "ct"), unit=TARGET_UNITS, is_headline=False),
    Score("mae_bone", "paired:mae_bone", "pair", ("truth", "ct"), unit=TARGET_UNITS, is_headline=False),
    Score("bone_dice", "paired:bone_dice", "pair", ("truth", "ct"), higher_is_better=True, digits=3),
    Score("doubted_ratio", needs=("truth", "uncertainty"), higher_is_better=True),
    Score("predicted_ratio", needs=("truth", "uncertainty")),
    Score("label_accuracy", needs=("labels",), higher_is_better=True, unit="%", digits=1),
    Score("label_miou", needs=("labels",), higher_is_better=True, unit="%", digits=1),
    Score("accuracy", higher_is_better=True),  # For the `validate` of a method that is no translator.
]
SCORES = {row.name: row for row in _ROWS}


class Baseline(NamedTuple):
    """A way to make a result without a model."""

    label: str
    families: tuple[str, ...]
    """Of `FAMILIES`. The best of each family has a key beside each score, such as `simple_mae`."""


FAMILIES = ("input", "simple", "constant")
BASELINES = {
    "input": Baseline("the input", ("input",)),
    "bicubic": Baseline("bicubic enlargement", ("input", "simple")),
    "histogram": Baseline("histogram matching", ("simple",)),
    "histogram_by_file": Baseline("histogram matching by file", ("simple",)),
    "reinhard": Baseline("Reinhard's method", ("simple",)),
    "linear": Baseline("a linear fit", ("simple",)),
    "jitter": Baseline("plain jitter", ("simple",)),
    "constant": Baseline("a constant", ("constant",)),
    "mean_picture": Baseline("the mean picture", ("constant",)),
}


def scores_of(kind: str) -> list[Score]:
    """Returns the rows whose functions take this kind of argument: see `Score.of`."""
    return [row for row in _ROWS if row.compute and row.of == kind]


def score_named(name: str) -> Score:
    """Returns a score's row. A user's own score gets one with the defaults, whatever its name is like."""
    return SCORES.get(name) or Score(name)


def main_score(settings: "EvaluationConfig") -> Score:
    """Returns the row of the score that picks the best model, with the direction that `evaluation.mode` gives it."""
    row = score_named(settings.metric)
    return row if settings.mode == "auto" else replace(row, higher_is_better=settings.mode == "max", is_signed=False)


def baseline_key(key: str, family: str = "baseline") -> str:
    """Turns `a2b/mae` into `a2b/baseline_mae`. Like the other keys here, it may have any prefix that ends in `/`."""
    start, slash, name = key.rpartition("/")
    return f"{start}{slash}{family}_{name}"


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
    """`value`, `interval`, `spread`, `baseline`, one of `FAMILIES`, or `real` for the real targets' own value."""

    @classmethod
    def parse(cls, key: str) -> "ScoreKey":
        start, slash, name = key.rpartition("/")
        score, part = _PARTS.get(name) or (score_named(name), "value")
        return cls(start + slash + score.name, score, part)


_PARTS = {
    **{baseline_key(row.name, part): (row, part) for row in _ROWS for part in ("baseline", "real", *FAMILIES)},
    **{interval_key(row.name): (row, "interval") for row in _ROWS if row.has_interval},
    **{spread_key(key): (row, "spread") for row in _ROWS for key in (row.name, baseline_key(row.name))},
}


_STAMP_FACTOR, _STAMP_MARGIN = 1.5, 0.02  # Slices of one patient share much detail, so the limit grows with that.
_LEAST_FOLLOWING = 0.75  # Halfway between chance and certainty.


def collapse_in(scores: Mapping[str, Any], start: str = "") -> str:
    """Says what is wrong with a model that stamps or ignores its input, and else nothing. `start` prefixes the keys."""
    if f"{start}follows" not in scores:  # There are too few pictures to tell either from chance.
        return ""
    natural = max(0, *(scores.get(start + key, 0) for key in ("input_stamp", "real_stamp")))
    if (stamp := scores.get(f"{start}stamp", 0)) > _STAMP_FACTOR * natural + _STAMP_MARGIN:
        return f"it stamps the same detail on every picture (stamp {stamp:.2f}, where real pictures have {natural:.2f})"
    if (follows := scores[f"{start}follows"]) < _LEAST_FOLLOWING:
        return f"its results do not follow their inputs (follows {follows:.2f}, where chance is 0.5)"
    return ""
