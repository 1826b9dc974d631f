"""A run's main score and its verdict in a few words, for messages that are read on a phone."""

import contextlib
from collections.abc import Mapping

from cyclegan_runner._internal.ground.scores import ScoreKey, baseline_key
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.model_file import best_cards, cards_in_use
from cyclegan_runner._internal.services.runs.verdict import Verdict, stored_test_scores


def main_scores(scores: Mapping[str, float], metric: str) -> list[str]:
    """Returns a line on the main score for each direction, such as `a2b kid_dinov2 41.3 (untranslated 107)`."""
    keys = [key for key in scores if key.rpartition("/")[2] == metric]
    return [f"{key.replace('/', ' ')} {scores[key]:.3g}{_beside_baseline(scores, key)}" for key in keys]


def best_scores(run: RunFolder) -> list[str]:
    """Returns a line for each of the run's best models, with its epoch and score."""
    lines = []
    with contextlib.suppress(OSError):
        scores = newest_scores(run)
        for name, card in best_cards(run).items():
            if card.score is not None:
                baseline = _beside_baseline(scores, f"{name}/{card.metric}")
                lines.append(f"Best {name}: epoch {card.epoch}, {card.metric} {card.score:.4g}{baseline}")
    return lines


def verdicts_of(run: RunFolder) -> dict[str, Verdict]:
    """Returns the verdict on each model that the run stands for: that of `evaluate`, or else the one in its card."""
    verdicts = {}
    with contextlib.suppress(OSError):
        for name, card in cards_in_use(run).items():
            if verdict := Verdict.parse(stored_test_scores(run, name, [card.step])) or card.verdict:
                verdicts[name] = verdict
    return verdicts


def newest_scores(run: RunFolder) -> dict[str, float]:
    """Returns the scores of the last epoch that has any."""
    for row in reversed(read_metrics(run)):
        if scores := {key.removeprefix("eval/"): value for key, value in row.items() if key.startswith("eval/")}:
            return scores
    return {}


def _beside_baseline(scores: Mapping[str, float], key: str) -> str:
    baseline = scores.get(baseline_key(key))
    return "" if baseline is None else f" ({ScoreKey.parse(key).score.baseline} {baseline:.3g})"
