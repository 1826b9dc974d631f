"""A run's main score in a few words, for messages that are read on a phone."""

import contextlib
from collections.abc import Mapping

from cyclegan_runner._internal.ground.config.defaults import PAIRED_SCORES
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.model_card import best_cards
from cyclegan_runner.utils.schema import EvaluationConfig

_HIGHER_IS_BETTER = ("content", "psnr", "ssim", "correlation", "accuracy")


def score_sign(settings: EvaluationConfig) -> int:
    """What to multiply the main score by, so that lower is better."""
    return -1 if settings.mode == "max" or (settings.mode == "auto" and settings.metric in _HIGHER_IS_BETTER) else 1


def baseline_label(metric: str) -> str:
    """A paired score's baseline may be a constant, and not the input."""
    return "baseline" if metric in PAIRED_SCORES else "untranslated"


def main_scores(scores: Mapping[str, float], metric: str) -> list[str]:
    """A line for each direction: `a2b kid_dinov2 41.3 (untranslated 107)`."""
    keys = [key for key in scores if key.rpartition("/")[2] == metric]
    return [f"{key.replace('/', ' ')} {scores[key]:.3g}{_beside_baseline(scores, key)}" for key in keys]


def best_scores(run: RunFolder) -> list[str]:
    lines = []
    with contextlib.suppress(OSError):
        scores = newest_scores(run)
        for name, card in best_cards(run).items():
            if card.score is not None:
                baseline = _beside_baseline(scores, f"{name}/{card.metric}")
                lines.append(f"Best {name}: epoch {card.epoch}, {card.metric} {card.score:.4g}{baseline}")
    return lines


def newest_scores(run: RunFolder) -> dict[str, float]:
    """The scores of the last epoch that has any."""
    for row in reversed(read_metrics(run)):
        if scores := {key.removeprefix("eval/"): value for key, value in row.items() if key.startswith("eval/")}:
            return scores
    return {}


def _beside_baseline(scores: Mapping[str, float], key: str) -> str:
    direction, _, metric = key.rpartition("/")
    baseline = scores.get(f"{direction}/baseline_{metric}")
    return "" if baseline is None else f" ({baseline_label(metric)} {baseline:.3g})"
