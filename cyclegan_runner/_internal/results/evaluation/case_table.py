"""The tables of one model's scores: beside the baselines', by case and by band."""

from collections.abc import Mapping, Sequence
from typing import Any

from cyclegan_runner._internal.ground.scores import (
    BASELINES,
    FAMILIES,
    SCORES,
    TARGET_UNITS,
    Score,
    ScoreKey,
    baseline_key,
    interval_key,
    spread_key,
)
from cyclegan_runner._internal.results.comparison.formats import (
    Printed,
    PrintedBlock,
    Spread,
    as_text,
    digits_for,
    shown,
)
from cyclegan_runner._internal.results.evaluation.case_rows import Row

_MAIN = ("mae", "psnr", "ssim", "correlation")
_BY_CASE = (*_MAIN, *map(baseline_key, _MAIN), "bias", "mae_air", "mae_soft", "mae_bone", "bone_dice")
_ON_THE_SCREEN = ("mae", "baseline_mae", "bias", "psnr", "ssim", "correlation", "bone_dice")
_MOST_ROWS = 20


def heading_of(score: Score, scores: Row) -> str:
    """Returns a score's name with its unit, if that is known."""
    unit = scores.get("unit", TARGET_UNITS) if score.unit == TARGET_UNITS else score.unit
    is_known = unit and unit != TARGET_UNITS and (score.unit != TARGET_UNITS or scores["judged_by"] == "mae")
    return f"{score.name} ({unit})" if is_known else score.name


def digits_of(key: str, rows: Sequence[Row]) -> int:
    """Returns a column's decimals. All scores in the target's units get those of the mean error."""
    score = ScoreKey.parse(key).score
    return score.digits or digits_for(row.get("mae" if score.unit == TARGET_UNITS else key) for row in rows)


def tables_of(results: Mapping[str, Row]) -> str:
    """Returns each direction's tables, for the screen."""
    parts = []
    for direction, scores in results.items():
        if 0 < len(scores.get("cases", ())) <= _MOST_ROWS:
            parts.append(as_text(case_table(scores, _ON_THE_SCREEN)))
        if "bands" in scores:
            parts.append(as_text(_band_table(scores)))
        title = f"{direction}, epoch {scores['epoch']}" if scores.get("epoch") else direction
        parts.append(as_text(_score_table(title, scores)))
    return "\n".join(parts)


def _score_table(title: str, scores: Row) -> Printed:
    """Returns a row for each score: the model's value, and the best of each family of baselines."""
    names = [key for key, value in scores.items() if isinstance(value, float) and ScoreKey.parse(key).part == "value"]
    parts = [part for part in (*FAMILIES, "real") if any(baseline_key(name, part) in scores for name in names)]
    rows = []
    for name in (name for name in names if name != "l1"):
        score, digits = ScoreKey.parse(name).score, digits_of(name, [scores])
        reach = scores.get(spread_key(name), scores.get(interval_key(name)))
        own = shown(scores[name] if reach is None else Spread(scores[name], reach), digits)
        better = "nearer 1" if name == "predicted_ratio" else score.better if name in SCORES else ""
        others = (shown(scores.get(baseline_key(name, part)), digits) for part in parts)
        rows.append([shown(heading_of(score, scores), None), own, *others, better])
    is_left = [True, *[False] * (1 + len(parts)), True]
    return Printed([title, "model", *parts, "good is"], [PrintedBlock([], [rows])], is_left, notes=_notes(scores))


def _notes(scores: Row) -> list[str]:
    notes = []
    if "fake_images" in scores:
        notes.append(f"Of {scores['fake_images']} results and {scores['real_images']} real images.")
    if any(ScoreKey.parse(key).part == "spread" for key in scores):
        notes.append(f"± is the standard deviation over the {'cases' if 'cases' in scores else 'folds'}.")
    if with_intervals := [name for name in SCORES if interval_key(name) in scores]:
        notes.append(f"For {' and '.join(with_intervals)}, ± is the 95 % confidence interval.")
    if score := scores.get("judged_by"):
        digits = digits_of(score, [scores])
        each = [
            f"{BASELINES[name].label} {row[score]:.{digits}f}"
            for name, row in scores["baselines"].items()
            if score in row
        ]
        notes.append(f"A baseline's column has the best of its kind. By {score}: {', '.join(each)}.")
    return notes


def case_table(scores: Row, columns: Sequence[str] = _BY_CASE) -> Printed:
    """Returns a row for each case, and their mean. Its CSV also has every baseline's family, the bands and the fold."""
    cases, columns = scores["cases"], [name for name in columns if name in scores]
    digits = [digits_of(name, [scores]) for name in columns]
    parts = [[[shown(row["case"], None), *map(shown, map(row.get, columns), digits)] for row in cases]]
    if len(cases) > 1:
        means = (
            Spread(scores[name], scores[spread_key(name)]) if spread_key(name) in scores else scores[name]
            for name in columns
        )
        parts.append([["mean ± SD", *map(shown, means, digits)]])
    flat = list(map(_flat, cases))
    names = list(dict.fromkeys(["case", *columns, *(name for row in flat for name in row)]))
    records: list[list[Any]] = [names, *([row.get(name) for name in names] for row in flat)]
    return Printed(["case", *columns], [PrintedBlock([], parts)], [True, *[False] * len(columns)], records)


def _band_table(scores: Row) -> Printed:
    bands = scores["bands"]
    columns = [name for name in _ON_THE_SCREEN if name in bands[0]]
    digits = [digits_of(name, bands) for name in columns]
    rows = [[str(number), *map(shown, map(band.get, columns), digits)] for number, band in enumerate(bands, start=1)]
    return Printed(["band", *columns], [PrintedBlock([], [rows])], [True, *[False] * len(columns)])


def _flat(case: Row) -> Row:
    bands = enumerate(case.get("bands", ()), start=1)
    own = {name: value for name, value in case.items() if name not in ("checksum", "baselines", "bands")}
    return own | {f"band{number}_{name}": value for number, band in bands for name, value in band.items()}
