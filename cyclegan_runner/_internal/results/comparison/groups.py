"""Sorts runs into groups whose scores can be compared, and says what each group's scores are."""

import math
from dataclasses import dataclass

from cyclegan_runner._internal.ground.scores import ScoreKey, main_score
from cyclegan_runner._internal.results.comparison.results import Result

_DATA_KEYS = (
    "path match test_ val_ fold splits_may_overlap image_size channels value_range pixel_size spacing regions".split()
)
_CHANGE_THE_MEASURE = (
    *(f"dataset.{key}" for key in _DATA_KEYS),
    *(f"evaluation.{key}" for key in ("metric", "mode", "features", "max_images")),
)


@dataclass(frozen=True)
class Group:
    """Runs whose scores can be compared with each other."""

    results: list[Result]
    """The runs, best first."""
    caption: list[str]
    """Sentences that say what the scores are."""


def group_results(results: list[Result]) -> list[Group]:
    """Groups the runs that can be compared. The largest group comes first, and the runs without a score last."""
    alike: list[list[Result]] = []
    for result in (result for result in results if result.is_scored):
        if not (members := next((members for members in alike if _are_comparable(members[0], result)), None)):
            alike.append(members := [])
        members.append(result)
    alike.sort(key=len, reverse=True)
    keys = measure_keys([members[0] for members in alike])
    groups = []
    for number, members in enumerate(alike, start=1):
        reason = ", ".join(f"{key} = {members[0].settings.get(key)}" for key in keys) or "other images"
        apart = [f"Group {number} of {len(alike)}, not comparable with the rest: {reason}."] if len(alike) > 1 else []
        groups.append(Group(sorted(members, key=lambda result: result.badness), [*apart, _what_is_shown(members[0])]))
    if unscored := [result for result in results if not result.is_scored]:
        unscored.sort(key=lambda result: (result.status.state == "failed", result.status.state != "finished"))
        groups.append(Group(unscored, ["Not scored, so not ranked. Finished runs come first, and failed ones last."]))
    return groups


def measure_keys(results: list[Result]) -> list[str]:
    """Returns the keys in which these runs differ, among those that change what a score means."""
    keys = [key for result in results[:1] for key in result.settings if key.startswith(_CHANGE_THE_MEASURE)]
    return [key for key in keys if any(other.settings.get(key) != results[0].settings[key] for other in results)]


def baseline_of(result: Result) -> dict[str, float]:
    """Returns the run's baselines, under the keys of their scores."""
    parsed = ((ScoreKey.parse(key), value) for key, value in result.scores.items())
    return {each.key: value for each, value in parsed if each.part == "baseline"}


def _are_comparable(one: Result, other: Result) -> bool:
    """Whether two runs' scores measure the same thing on the same images.

    Runs that were scored on the same images have equal scores for their inputs, apart from the devices' rounding.
    """
    first, second = _marks_of_the_images(one), _marks_of_the_images(other)
    return (
        not measure_keys([one, other])
        and _what_is_shown(one) == _what_is_shown(other)
        and all(math.isclose(first[key], second[key], rel_tol=5e-3, abs_tol=1e-4) for key in first.keys() & second)
    )


def _marks_of_the_images(result: Result) -> dict[str, float]:
    """Returns the scores that depend on the held-out images alone, and not on the training data too."""
    parts = {key: ScoreKey.parse(key) for key in result.scores}
    has_inputs = any(each.part == "input" for each in parts.values())
    return {
        key: result.scores[key]
        for key, each in parts.items()
        if each.part == "input" or (each.part == "baseline" and not (has_inputs and each.score.of == "pair"))
    }


def _what_is_shown(result: Result) -> str:
    scoring, dataset = result.scoring, result.config.dataset
    if scoring.split:
        images = f"{scoring.images} {'validation' if scoring.split == 'val' else 'test'} images"
    elif dataset.splits_may_overlap and not (dataset.val_fraction or dataset.val_a):
        images = "the test images, unless the data has valA and valB"
    else:
        images = "validation images"
    better = main_score(result.config.evaluation).better
    epoch = "best" if scoring.picks_best else "last scored"
    return f"Sorted by {result.main_key.replace('/', ' ')}, {better} is better: each run's {epoch} epoch, on {images}."
