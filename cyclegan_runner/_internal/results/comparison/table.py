"""The table of runs: which keys and scores it has, and a block for each group of runs that can be compared."""

import json
import math
import statistics
import textwrap
from dataclasses import dataclass
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.scores import ScoreKey, interval_key, score_named
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.comparison.formats import Printed, PrintedBlock, Spread, digits_for, shown
from cyclegan_runner._internal.results.comparison.groups import Group, baseline_of, group_results, measure_keys
from cyclegan_runner._internal.results.comparison.results import Result

_SEED = "exp.seed"
_FEW_KEYS, _ERROR_CHARACTERS = 4, 90
_NOT_OF_THE_EXPERIMENT = (
    *(f"exp.{key}" for key in ("name", "label", "experiment_dir", "if_exists", "source_dir")),
    *("notify.", "tracking.", "trainer.max_steps", "trainer.max_minutes"),
)

TableRow = dict[str, Any]  # A row's values, by column.


@dataclass(frozen=True)
class Block:
    """The rows of one group: its runs, their means over seeds, and their baseline."""

    group: Group
    runs: list[TableRow]
    means: list[TableRow]
    baselines: list[TableRow]
    """The scores of the best baseline or of the untranslated inputs, if the runs have them."""


@dataclass(frozen=True)
class Table:
    """The comparison of several runs, before it is formatted."""

    blocks: list[Block]
    keys: list[str]
    """The config keys that differ."""
    scores: list[str]
    """All scores and best epochs, the main ones first."""

    @classmethod
    def of(cls, results: list[Result]) -> "Table":
        groups = group_results(results)
        results = [result for group in groups for result in group.results]
        keys, scores = keys_worth_showing(results), _score_columns(results)
        return cls([_block(group, keys, scores) for group in groups], keys, scores)

    @property
    def results(self) -> list[Result]:
        return [result for block in self.blocks for result in block.group.results]

    @property
    def warnings(self) -> list[str]:
        leaders = [block.group.results[0] for block in self.blocks if block.group.results[0].is_scored]
        if not leaders:
            return ["none of these runs has a score yet. Runs are scored if evaluation.freq is set."]
        cause = ", ".join(measure_keys(leaders)) or "the images or their number"
        pooling = f" {flag('test')} pools the folds." if "dataset.fold" in cause else ""
        return [f"the groups are not comparable: they differ in {cause}.{pooling}"] if len(leaders) > 1 else []

    @property
    def columns(self) -> list[str]:
        """All columns, in order. If many config keys differ, they come last, so that the scores stay in sight."""
        outcome = ["state", "steps", "hours", *self.scores]
        middle = [*self.keys, *outcome] if len(self.keys) <= _FEW_KEYS else [*outcome, *self.keys]
        return [
            "run",
            *middle,
            *(["error"] if any(result.status.error or result.collapse for result in self.results) else []),
        ]

    def headings(self) -> dict[str, str]:
        """Returns the heading of each column that is shown. B → A has only the main score and its epoch."""
        metrics = {"best_epoch", *(result.config.evaluation.metric for result in self.results)}
        short = tree.short_names(self.columns)
        headings = {}
        for column in self.columns:
            key = ScoreKey.parse(column)
            is_detail = key.part == "interval" or column.startswith("b2a/") or not key.score.is_headline
            if column in self.keys:
                headings[column] = short[column]
            elif key.score.name in metrics and key.part == "interval":
                headings[column] = "± 95 %"
            elif key.score.name in metrics or not is_detail:
                headings[column] = column.removeprefix("a2b/").replace("b2a/", "b2a ").replace("best_", "best ")
        return headings

    def printed(self) -> Printed:
        """Formats the values. In the CSV, a mean and its standard deviation get a row each."""
        headings = self.headings()
        rows = [record for block in self.blocks for record in (*block.runs, *block.baselines)]
        digits = {score: digits_for(row.get(ScoreKey.parse(score).key) for row in rows) for score in self.scores}
        digits["hours"] = 2

        def cells(row: TableRow) -> list[str]:
            row = row | {"error": textwrap.shorten(row.get("error", ""), _ERROR_CHARACTERS, placeholder=" ...")}
            return [shown(row[column], digits.get(column)) if column in row else "" for column in headings]

        blocks, records = [], list[list[Any]]([[*self.columns, "block"]])
        for block in self.blocks:
            parts = [list(map(cells, part)) for part in (block.runs, block.means, block.baselines) if part]
            blocks.append(PrintedBlock([shown(sentence, None) for sentence in block.group.caption], parts))
            means = [
                {key: value[part] if isinstance(value, Spread) else value for key, value in mean.items()}
                | {"run": mean["run"].replace("mean", name, 1)}
                for mean in block.means
                for part, name in enumerate(("mean", "sd"))
            ]
            caption = " ".join(block.group.caption)
            records += [[*map(row.get, self.columns), caption] for row in (*block.runs, *means, *block.baselines)]
        is_left = [column in ("run", "state", "error", *self.keys) for column in headings]
        return Printed(list(headings.values()), blocks, is_left, records)

    def objects(self) -> list[TableRow]:
        """Returns an object for each run, for `--json`, with its block's caption, baselines and means over seeds."""
        objects = []
        for block in self.blocks:
            means: dict[str, TableRow] = {}
            for seeds in _seed_groups(block.group.results):
                means |= dict.fromkeys((result.label for result in seeds), _mean(seeds, [], self.scores))
            for result, record in zip(block.group.results, block.runs, strict=True):
                spreads = {key: v for key, v in means.get(result.label, {}).items() if isinstance(v, Spread)}
                over_seeds = {
                    "mean": {key: spread.mean for key, spread in spreads.items()},
                    "sd": {key: spread.deviation for key, spread in spreads.items()},
                }
                extra = {"path": str(result.run.path), "block": " ".join(block.group.caption)}
                objects.append(record | result.scores | extra | {"seeds": over_seeds if spreads else None})
        return objects


def _block(group: Group, keys: list[str], scores: list[str]) -> Block:
    baseline = {key: value for result in reversed(group.results) for key, value in baseline_of(result).items()}
    label = score_named(group.results[0].config.evaluation.metric).baseline
    return Block(
        group,
        runs=[_record(result, keys, scores) for result in group.results],
        means=[_mean(seeds, keys, scores) for seeds in _seed_groups(group.results)],
        baselines=[{"run": label} | {score: baseline.get(score) for score in scores}] if baseline else [],
    )


def differing_keys(results: list[Result]) -> list[str]:
    keys = dict.fromkeys(key for result in results for key in result.settings)
    return [
        key
        for key in keys
        if not key.startswith(_NOT_OF_THE_EXPERIMENT)
        and any(result.settings.get(key) != results[0].settings.get(key) for result in results)
    ]


def keys_worth_showing(results: list[Result]) -> list[str]:
    """Returns the keys that differ, apart from those that only follow from another key, such as a method's defaults."""
    return [key for key in differing_keys(results) if not all(key in result.derived for result in results)]


def _score_columns(results: list[Result]) -> list[str]:
    columns: list[str] = []
    for start in sorted({start for result in results for start in result.best_epochs}):
        own = [result for result in results if start in result.best_epochs]
        columns += [f"{start}best_epoch" if start != "a2b/" else "best_epoch"]
        for result in own:
            main = start + result.config.evaluation.metric
            columns += [main, *([interval_key(main)] if interval_key(main) in result.scores else [])]
        columns += [
            key
            for result in own
            for key in result.scores
            if key.startswith(start) and ScoreKey.parse(key).part in ("value", "interval")
        ]
    return list(dict.fromkeys(columns))


def _record(result: Result, keys: list[str], scores: list[str]) -> TableRow:
    epochs = {f"{start}best_epoch".removeprefix("a2b/"): epoch for start, epoch in result.best_epochs.items()}
    return {
        "run": result.label,
        **{key: result.settings.get(key) for key in keys},
        "state": result.status.state,
        "steps": result.status.step,
        "hours": result.hours,
        **{score: (result.scores | epochs).get(score) for score in scores},
        "error": (result.status.error or result.collapse).partition("\n")[0],
    }


def _seed_groups(results: list[Result]) -> list[list[Result]]:
    """Groups the scored runs that differ only in seed, best mean first. Finished runs are not averaged with others."""
    keys = [key for key in differing_keys(results) if key != _SEED]
    groups: dict[str, dict[int, Result]] = {}
    for result in results:
        if result.is_scored:
            setting = json.dumps([result.status.state == "finished", *map(result.settings.get, keys)])
            groups.setdefault(setting, {}).setdefault(result.config.exp.seed, result)
    several = [list(by_seed.values()) for by_seed in groups.values() if len(by_seed) > 1]
    return sorted(several, key=lambda group: statistics.mean(each.badness for each in group))


def _mean(group: list[Result], keys: list[str], scores: list[str]) -> TableRow:
    values = {score: [result.scores.get(score, math.nan) for result in group] for score in scores}
    return {
        "run": f"mean of {len(group)} seeds" + (f" (as {group[0].label})" if len(keys) > _FEW_KEYS else ""),
        **{key: group[0].settings.get(key) for key in keys if key != _SEED},
        "state": "finished" if group[0].status.state == "finished" else "unfinished",
        **{
            score: Spread(statistics.mean(found), statistics.stdev(found))
            for score, found in values.items()
            if ScoreKey.parse(score).part != "interval" and not any(map(math.isnan, found))
        },
    }
