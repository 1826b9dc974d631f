"""The table of test scores: means over seeds, the best in bold, the baselines, and a paired test against the first."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

from cyclegan_runner._internal.ground.scores import BASELINES, FAMILIES, SCORES, ScoreKey, score_named, spread_key
from cyclegan_runner._internal.results.comparison.formats import Bold, Printed, PrintedBlock, Spread, shown
from cyclegan_runner._internal.results.evaluation.case_rows import Row, best_of
from cyclegan_runner._internal.results.evaluation.case_table import digits_of, heading_of
from cyclegan_runner._internal.results.evaluation.intervals import Mean
from cyclegan_runner._internal.results.evaluation.judging import place_of
from cyclegan_runner._internal.results.paper.tested import Tested

_AGAINST_A_TRUTH = ("mae", "psnr", "ssim", "bone_dice", "kid_dinov2", "fid")
_BY_LOOKS = ("kid_dinov2", "fid", "content", "stamp")


class PaperTable:
    """Sorts the entries into blocks of equal test cases, in the order in which they were given."""

    def __init__(self, entries: Sequence[Tested]) -> None:
        self.blocks: list[list[Tested]] = []
        for entry in entries:
            if not (block := next((block for block in self.blocks if block[0].is_comparable(entry)), None)):
                self.blocks.append(block := [])
            block.append(entry)
        self._columns = list(dict.fromkeys(name for block in self.blocks for name in _columns_of(block)))
        self._has_seeds = any(len(entry.seeds) > 1 for entry in entries)
        self._has_tests = any(entry.against(block[0]) for block in self.blocks for entry in block)

    @property
    def warnings(self) -> list[str]:
        return ["the blocks are not comparable: they were scored on other images."] if len(self.blocks) > 1 else []

    def objects(self) -> list[Row]:
        """Returns an object for each entry, for `--json`."""
        objects = []
        for block in self.blocks:
            for each in block:
                scores = {
                    f"{direction}/{name}": [seed[direction][name] for seed in each.by_seed]
                    for direction, first in each.by_seed[0].items()
                    for name, value in first.items()
                    if isinstance(value, float) and all(name in seed[direction] for seed in each.by_seed)
                }
                means = {key: statistics.fmean(values) for key, values in scores.items()}
                deviations = {key: statistics.stdev(values) for key, values in scores.items() if len(values) > 1}
                test = each.against(block[0])
                objects.append(
                    {"run": each.entry.label, "verdict": each.verdict, "block": _caption(block), **means}
                    | {"seeds": {"count": len(each.seeds), "mean": means, "sd": deviations} if deviations else None}
                    | {"paired_test": test and _test_record(test, block[0])}
                )
        return objects

    def printed(self) -> Printed:
        scores = self.blocks[0][0].seeds[0]
        are_one_unit = len({block[0].seeds[0]["unit"] for block in self.blocks}) == 1
        headings = [heading_of(score_named(name), scores) if are_one_unit else name for name in self._columns]
        extras = [*(["seeds"] if self._has_seeds else []), *(["difference", "p"] if self._has_tests else [])]
        blocks = list(map(self._block, self.blocks))
        is_left = [True, *[False] * (len(headings) + len(extras)), True]
        return Printed(["run", *headings, *extras, "verdict"], blocks, is_left, self._records(), self._notes())

    def _block(self, block: list[Tested]) -> PrintedBlock:
        baselines, own_columns = _baselines_of(block), _columns_of(block)
        labels = [*(each.entry.label for each in block), *(BASELINES[name].label for name in baselines)]
        rows = [[shown(label, None)] for label in labels]
        for name in self._columns:
            values = [*(self._value(each, name) for each in block), *(each.get(name) for each in baselines.values())]
            cells = _with_the_best_in_bold(name, values, _digits(name, block))
            for row, cell in zip(rows, cells, strict=True):
                row.append(cell if name in own_columns else "")
        for row, each in itertools.zip_longest(rows, block):
            if self._has_seeds:
                row.append(str(len(each.seeds)) if each else "")
            if self._has_tests:
                row += _test_cells(
                    each.against(block[0]) if each else None, _digits(block[0].seeds[0]["judged_by"], block)
                )
            row.append(each.verdict if each else "")
        return PrintedBlock([_caption(block)], [rows[: len(block)], rows[len(block) :]])

    def _value(self, entry: Tested, name: str) -> float | Spread | None:
        """Returns a score with its deviation: over the seeds if any entry has several, and else over the cases."""
        if len(values := entry.values(name)) > 1:
            return Spread(statistics.fmean(values), statistics.stdev(values))
        deviation = None if self._has_seeds else entry.seeds[0].get(spread_key(name))
        return Spread(values[0], deviation) if values and deviation is not None else next(iter(values), None)

    def _records(self) -> list[list[Any]]:
        rows = []
        for each in self.objects():
            seeds, test = each.pop("seeds") or {}, each.pop("paired_test") or {}
            deviations = {
                f"{key}_sd_over_seeds": value
                for key, value in seeds.get("sd", {}).items()
                if ScoreKey.parse(key).part == "value"
            }
            rows.append(each | {"seeds": seeds.get("count", 1)} | deviations | test)
        names = list(dict.fromkeys(name for row in rows for name in row))
        return [list(names), *([row.get(name) for name in names] for row in rows)]

    def _notes(self) -> list[str]:
        spread = "seeds" if self._has_seeds else "cases, or over folds for a score of whole sets"
        notes = [f"Test scores, as mean ± SD over {spread}. The best of each column is marked."]
        if self._has_tests:
            notes.append(
                "The difference to the block's first run is in the score that decides the verdict, with its 95 % "
                "interval and the p of a two-sided paired t-test over cases. p is not corrected for several tests."
            )
        return [*notes, "The verdict is against the best baseline."]


def _with_the_best_in_bold(name: str, values: Sequence[float | Spread | None], digits: int) -> list[str]:
    """Formats a column. Only scores against a truth or the real images have a best value."""
    means = [value.mean if isinstance(value, Spread) else value for value in values]
    ranks = [math.inf if mean is None else score_named(name).badness(mean) for mean in means]
    has_best = name in SCORES and SCORES[name].of in ("pair", "set") and sum(map(math.isfinite, ranks)) > 1
    cells = [shown(value, digits) for value in values]
    return [Bold(cell) if has_best and rank == min(ranks) else cell for cell, rank in zip(cells, ranks, strict=True)]


def _columns_of(block: list[Tested]) -> list[str]:
    """Picks the scores that a paper usually gives, and the user's own."""
    first = block[0].seeds[0]
    usual = dict.fromkeys([first["judged_by"], *(_AGAINST_A_TRUTH if "mae" in first else _BY_LOOKS)])
    own = (
        name
        for name, value in first.items()
        if isinstance(value, float) and ScoreKey.parse(name).score.name not in SCORES
    )
    has_one_crop = len({each.entry.first.config.dataset.crop for each in block}) == 1
    return [
        name
        for name in (*usual, *own)
        if any(each.values(name) for each in block) and (has_one_crop or score_named(name).of == "pair")
    ]


def _baselines_of(block: list[Tested]) -> dict[str, Row]:
    """Returns the best baseline of each family, as the first entry has them."""
    scores = block[0].seeds[0]
    names = (best_of(scores["baselines"], scores["judged_by"], family) for family in FAMILIES)
    return {name: scores["baselines"][name] for name in names if name}


def _digits(name: str, block: list[Tested]) -> int:
    return digits_of(name, [seed for each in block for seed in each.seeds])


def _caption(block: list[Tested]) -> str:
    return f"On {place_of(block[0].seeds[0], 'test')}."


def _test_cells(test: Mean | None, digits: int) -> list[str]:
    if not test or not math.isfinite(test.reach):
        return [f"{test.value:+.{digits}f}" if test else "", ""]
    low, value, high = (f"{test.value + each:+.{digits}f}" for each in (-test.reach, 0, test.reach))
    return [f"{value} ({low} to {high})", "< 0.001" if test.p < 0.001 else f"{test.p:.3f}"]


def _test_record(test: Mean, first: Tested) -> Row:
    interval = {"low": test.value - test.reach, "high": test.value + test.reach, "p": test.p}
    known = interval if math.isfinite(test.reach) else dict.fromkeys(interval)
    return {"against": first.entry.label, "score": first.seeds[0]["judged_by"], "difference": test.value} | known
