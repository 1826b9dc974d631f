"""Decides whether a model beats its best baseline, and says so in a sentence."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from cyclegan_runner._internal.ground.scores import BASELINES, SCORES, baseline_key, collapse_in
from cyclegan_runner._internal.results.evaluation.case_rows import Row, best_of
from cyclegan_runner._internal.results.evaluation.intervals import mean_of
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.verdict import Verdict

_LEAST_GAIN = 0.01  # A difference below this share of the baseline's score is none, however sure it is.
_LOST_GAIN = 1.1  # From this many times the baseline's error, a high correlation does not save a model.
_RIGHT_SHAPE = 0.7  # Results that correlate so well with their truth are wrong mostly in their level.
_NOTABLY_MOVED, _WRONGLY_MOVED = 1.5, 5  # In % of the body. Noise at the skin stays below the first.
_ENOUGH_CASES = 10
_CALLED = {
    "mae": "mean error",
    "correlation": "correlation with the truth",
    "kid_dinov2": "KID",
    "texture": "texture distance",
    "label_accuracy": "accuracy",
    "label_miou": "mean IoU",
}
_BY_LABELS = ("label_accuracy", "label_miou")
_LONGER = "train longer, with --chkpt latest --minutes N"


@dataclass(frozen=True)
class Subject:
    """What a verdict needs to know besides the scores."""

    direction: str
    split: str
    source: Intensity
    target: Intensity
    has_seen_pairs: bool
    """Whether the model was trained on pairs."""


def judged(scores: Row, subject: Subject, reach_of_sets: Callable[[str, str], float] | None = None) -> Row:
    """Returns the scores with the fields of their `Verdict`, or as they are if none has a baseline.

    Labels decide if there are any, and else a truth. For other scores than a truth's, `reach_of_sets` gives half the
    interval of the difference from a baseline.
    """
    if not (score := _deciding_score(scores, subject)) or not (rival := best_of(scores.get("baselines", {}), score)):
        return scores
    value, to_beat = scores[score], scores["baselines"][rival][score]
    has_truth = SCORES[score].of == "pair"
    reach = reach_of_sets(score, rival) if reach_of_sets and not has_truth else _reach_of_rows(scores, score, rival)
    loss = SCORES[score].badness(value) - SCORES[score].badness(to_beat)
    is_clear = abs(loss) > max(reach, _LEAST_GAIN * abs(to_beat))
    outcome = "unclear" if not is_clear else "worse" if loss > 0 else "better"

    name, unit = subject.direction.upper().replace("2", " to "), unit_of(score, subject.target)
    if score in _BY_LABELS:
        figures = _figures(value, to_beat, reach, "%", place_of(scores, subject.split))
        claim = _claim(outcome, name, BASELINES[rival].label)
        sentence = f"{claim} as training data: a small network's {_CALLED[score]} on B is {figures}."
    elif not has_truth and (collapse := _invention_in(scores, subject) or collapse_in(scores)):
        outcome, sentence = (
            "worse",
            f"{name} is worse than its input: {collapse}, on {place_of(scores, subject.split)}.",
        )
    else:
        claim = _claim(outcome, name, BASELINES[rival].label + ("" if has_truth else " in looks"))
        figures = _figures(value, to_beat, reach, unit if score == "mae" else "", place_of(scores, subject.split))
        sentence = f"{claim}: its {_CALLED[score]} is {figures}."
    others = {BASELINES[each].label: row[score] for each, row in scores["baselines"].items() if score in row}
    advice = _advice(outcome, scores, score, rival, subject)
    verdict = Verdict(outcome, sentence, advice, subject.split, score, unit, {"the model": value} | others)
    interval = [value - to_beat - reach, value - to_beat + reach] if math.isfinite(reach) else None
    return verdict.document() | {"best_baseline": rival, "difference_interval": interval} | scores


def _claim(outcome: str, name: str, rival: str) -> str:
    return (
        f"It is unclear whether {name} beats {rival}" if outcome == "unclear" else f"{name} is {outcome} than {rival}"
    )


def unit_of(score: str, target: Intensity) -> str:
    """Returns the unit of a score that decides verdicts. One without a unit is called by its name."""
    if SCORES[score].unit == "%":
        return "%"
    return target.unit or "the target's units" if score == "mae" else _CALLED[score].partition(" with")[0]


def _deciding_score(scores: Row, subject: Subject) -> str | None:
    """Picks the score by labels. Else the error, or the correlation if each file has its own gain. Else, by looks."""
    if by_labels := next((name for name in _BY_LABELS if name in scores), None):
        return by_labels
    if "mae" not in scores:
        return next((name for name in ("kid_dinov2", "texture") if name in scores), None)
    return "correlation" if subject.target.own_range and not _is_far_off(scores) else "mae"


def _is_far_off(scores: Row) -> bool:
    return bool(scores.get("mae", 0) > _LOST_GAIN * scores.get("baseline_mae", 0))


def _invention_in(scores: Row, subject: Subject) -> str:
    """Says if a CT's result shows another body. In other contrasts, a body's mask may rightly differ."""
    is_wrong = subject.source.is_ct and subject.target.is_ct and scores.get("body_moved", 0) > _WRONGLY_MOVED
    return f"it moves {scores['body_moved']:.1f} % of the body" if is_wrong else ""


def _reach_of_rows(scores: Row, score: str, rival: str) -> float:
    rows = scores.get("cases") or scores["folds"]
    differences = [row[score] - row["baselines"][rival][score] for row in rows]
    return mean_of(differences, [row["group"] for row in rows]).reach


def place_of(scores: Row, split: str) -> str:
    """Says what has been scored, as in `4 test cases`."""
    split = "held-out" if "folds" in scores else "validation" if split == "val" else "test"
    folds = f" of {len(scores['folds'])} folds" if "folds" in scores else ""
    if "labelled_images" in scores:
        return f"{scores['labelled_images']} labelled {split} images{folds}"
    if "cases" not in scores:
        return f"{scores['images']} {split} images{folds}"
    count, groups = len(scores["cases"]), len({row["group"] for row in scores["cases"]})
    if count > groups:
        return f"{count} {split} pairs from {groups} {'case' if groups == 1 else 'cases'}{folds}"
    return f"{count} {split} {'case' if count == 1 else 'cases'}{folds}"


def _figures(value: float, to_beat: float, reach: float, unit: str, place: str) -> str:
    digits = max(0, 2 - math.floor(math.log10(max(abs(value), abs(to_beat)) or 1)))
    unit = f" in {unit}" if unit.startswith("the ") else f" {unit}".rstrip()
    low, high = (f"{value - to_beat + each:+.{digits}f}" for each in (-reach, reach))
    interval = (
        f"95 % interval of the difference: {low} to {high}" if math.isfinite(reach) else "which gives no interval"
    )
    return f"{value:.{digits}f}{unit} against {to_beat:.{digits}f}, on {place} ({interval})"


def _advice(outcome: str, scores: Row, score: str, rival: str, subject: Subject) -> str:
    """Says what to try, by the likeliest cause. A model that is better gets only what its scores leave open."""
    if score in _BY_LABELS:
        return (
            "" if outcome == "better" else f"Look whether the results still show what their labels say, or {_LONGER}."
        )
    notes = []
    is_said = "mae" not in scores and _invention_in(scores, subject)
    if (moved := scores.get("body_moved", 0)) > _NOTABLY_MOVED and not is_said:
        notes.append(f"It moves {moved:.1f} % of the body.")
    if outcome != "better":
        notes.append(_what_to_try(scores, score, rival, subject))
    elif "mae" not in scores and subject.target.value_range:
        notes.append("That does not show that its values are right: for that, put true pairs in testA and testB.")
    if outcome == "worse" and "mae" in scores and BASELINES[rival].families == ("simple",):
        notes.append("Or take the simple method, with export --simple.")
    return " ".join(notes)


def _what_to_try(scores: Row, score: str, rival: str, subject: Subject) -> str:
    if collapse := collapse_in(scores):
        cause = f"{collapse.capitalize()}. " if "mae" in scores else ""
        return f"{cause}Try another model.structure, or a lower model.generator.lr."
    if math.isclose(scores[score], scores.get(baseline_key(score, "input"), math.inf), rel_tol=2 * _LEAST_GAIN):
        return f"It scores as its input does. Try another model.structure, or {_LONGER}."
    has_own_ranges = subject.source.own_range or subject.target.own_range
    if has_own_ranges and _is_far_off(scores) and scores["correlation"] > _RIGHT_SHAPE:
        return "Each file is scaled by its own range, which loses its brightness. Try one dataset.value_range for all."
    if subject.has_seen_pairs and (looks := _looks_far_more_real(scores)):
        return f"{looks} The error favours blurred results. For the least error, try model.structure=regression."
    cases, badness = scores.get("cases", ()), SCORES[score].badness
    to_beat = scores["baselines"][rival][score]
    is_ahead = badness(to_beat) - badness(scores[score]) > _LEAST_GAIN * abs(to_beat)
    if is_ahead and 0 < len({row["group"] for row in cases}) < _ENOUGH_CASES:
        wins = sum(badness(row[score]) < badness(row["baselines"][rival][score]) for row in cases)
        more = "." if "folds" in scores else ", or --folds 5, which tests on every training case."
        return f"It is ahead in {wins} of {len(cases)}. Try more test cases{more}"
    if not subject.has_seen_pairs and (("mae" in scores and not is_ahead) or _invention_in(scores, subject)):
        return f"Try training on pairs, or {_LONGER}."
    return f"Try more training data, or {_LONGER}."


def _looks_far_more_real(scores: Row) -> str:
    """Says if the results' KID is under half of the best baseline's, as when an input has many right results."""
    rival = best_of(scores["baselines"], "kid_dinov2")
    kid, to_beat = scores.get("kid_dinov2", math.inf), scores["baselines"][rival]["kid_dinov2"] if rival else 0
    return f"But it looks far more real: its KID is {kid:.0f} against {to_beat:.0f}." if kid < to_beat / 2 else ""
