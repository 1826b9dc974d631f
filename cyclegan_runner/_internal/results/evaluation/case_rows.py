"""A row of scores for each paired case, and their summary, with the best baselines beside each score."""

import statistics
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.scores import BASELINES, FAMILIES, SCORES, ScoreKey, baseline_key, spread_key
from cyclegan_runner._internal.results.evaluation.paired import Compared, Truth, correlation, mae
from cyclegan_runner._internal.services.dataset.held_out import Pair
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner.utils.errors import UsageError, some_of

Row = dict[str, Any]  # Scores by name, with each baseline's under `baselines`, and each channel's under `bands`.


def truth_of(case: Pair, target: Intensity) -> Truth:
    """Returns a case's truth, with the value range that its scores are relative to.

    That is the target domain's range. Values without units have none, and take the range of the case's own truth.
    """
    low, high = (float(case.truth.min()), float(case.truth.max())) if target.own_range else target.limits
    return Truth(case.truth, case.region, (low, high if high > low else low + 1), case.is_volume, target.is_ct)


def scores_by_band(pair: Compared) -> Row:
    """Returns a pair's scores and, if it has several channels, each one's."""
    count = pair.truth.values.shape[-1]
    return pair.scores() | ({"bands": [pair.band(number).scores() for number in range(count)]} if count > 1 else {})


def deciding_scores(pair: Compared) -> Row:
    """Returns only what a verdict needs, which takes a fraction of the time."""
    return {"mae": mae(pair), "correlation": correlation(pair)}


def row_of(case: Pair, group: str, scores: Row, baselines: Mapping[str, Row]) -> Row:
    """Returns a case's row. Its `checksum` tells whether two runs have been scored against the same truth."""
    checksum = f"{zlib.crc32(np.ascontiguousarray(case.truth).data):08x}"
    return {"case": case.name, "group": group, "checksum": checksum, **scores, "baselines": dict(baselines)}


def summary(rows: Sequence[Row]) -> Row:
    """Returns each score's mean and standard deviation, the same for the baselines, and the rows under `cases`."""
    if empty := [row["case"] for row in rows if "baselines" not in row]:
        log.warning("%d case(s) have an empty region, and are left out: %s.", len(empty), some_of(empty))
    if not (rows := [row for row in rows if "baselines" in row]):
        raise UsageError("no held-out case has anything inside its region, so nothing can be scored.")
    methods = [name for name in rows[0]["baselines"] if all(name in row["baselines"] for row in rows)]
    baselines = {name: means_of([row["baselines"][name] for row in rows]) for name in methods}
    best = best_baselines(baselines)
    rows = [row | _picked(row["baselines"], best) for row in rows]
    spreads = {
        spread_key(key): statistics.stdev(values)
        for name, score in SCORES.items()
        for key in (name, baseline_key(name))
        if score.compute and len(values := [row[key] for row in rows if key in row]) > 1
    }
    return with_baselines(means_of(rows) | spreads | {"baselines": baselines}) | {"cases": rows}


def means_of(rows: Sequence[Row]) -> Row:
    """Returns each score's mean over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name, value in row.items() if isinstance(value, float))
    means: Row = {
        name: statistics.fmean(row[name] for row in rows if name in row)
        for name in names
        if ScoreKey.parse(name).part not in ("interval", "spread")
    }
    if all("bands" in row for row in rows):
        means["bands"] = list(map(means_of, zip(*(row["bands"] for row in rows), strict=True)))
    return means


def with_baselines(scores: Row) -> Row:
    """Puts the best of each family of baselines beside each score, as `simple_mae`, and does the same for each band."""
    baselines = scores.get("baselines", {})
    beside = _picked(baselines, best_baselines(baselines))
    if "bands" in scores and all("bands" in each for each in baselines.values() if "mae" in each):
        beside["bands"] = []
        for number, band in enumerate(scores["bands"]):
            own = {name: each["bands"][number] for name, each in baselines.items() if "bands" in each}
            beside["bands"].append(band | _picked(own, best_baselines(own)))
    return scores | beside


def best_of(baselines: Mapping[str, Row], score: str, family: str | None = None) -> str | None:
    """Returns the name of the baseline that is best in a score: of one family, or of all."""
    names = (name for name, each in baselines.items() if score in each and family in (None, *BASELINES[name].families))
    return min(names, key=lambda name: SCORES[score].badness(baselines[name][score]), default=None)


def best_baselines(baselines: Mapping[str, Row]) -> dict[str, tuple[str, str]]:
    """Returns, for each key such as `simple_mae`, the baseline that it stands for and the score."""
    best = {}
    for score in SCORES.values():
        # Without a truth, the `baseline_` of a score is the untranslated input's.
        families = {"baseline": None if score.of == "pair" else "input"} | {name: name for name in FAMILIES}
        for part, family in families.items():
            if name := best_of(baselines, score.name, family):
                best[baseline_key(score.name, part)] = name, score.name
    return best


def _picked(baselines: Mapping[str, Row], best: Mapping[str, tuple[str, str]]) -> Row:
    return {key: baselines[name][score] for key, (name, score) in best.items() if score in baselines[name]}
