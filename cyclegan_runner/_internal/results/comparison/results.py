"""What a run was asked to do and what it reached, read from its folder."""

import itertools
import math
import statistics
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import defaults_for
from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.log.secrets import redact_all
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner._internal.ground.scores import SCORES, ScoreKey, collapse_in, main_score
from cyclegan_runner._internal.services.runs.damage import printable, sound_runs
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row, read_metrics
from cyclegan_runner._internal.services.runs.model_file import best_cards
from cyclegan_runner._internal.services.runs.records import Scoring
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.utils.schema import Config, ExpConfig


@dataclass(frozen=True)
class Result:
    """One run's settings, state and best scores."""

    run: RunFolder
    label: str
    config: Config
    settings: dict[str, Any]
    """The config's values by dotted key, with secrets hidden."""
    derived: set[str]
    """The keys whose values follow from other keys, such as a method's own defaults."""
    status: Status
    hours: float
    scoring: Scoring
    best_epochs: dict[str, int]
    """Each direction's best epoch, by its scores' prefix: `a2b/`, `b2a/`, or "" for a model that is no translator."""
    scores: dict[str, float]
    """The scores of the best epochs, with their baselines."""

    @property
    def main_key(self) -> str:
        return min(self.best_epochs, default="") + self.config.evaluation.metric

    @property
    def is_scored(self) -> bool:
        return self.main_key in self.scores

    @property
    def collapse(self) -> str:
        """Says how its model has collapsed, if that can fool the main score."""
        problem = collapse_in(self.scores, min(self.best_epochs, default=""))
        return f"Collapsed: {problem}." if problem and main_score(self.config.evaluation).of == "set" else ""

    @property
    def badness(self) -> float:
        """The main score, turned so that lower is better. That of a collapsed model counts for nothing."""
        return math.inf if self.collapse else main_score(self.config.evaluation).badness(self.scores[self.main_key])


def read_results(runs: list[RunFolder]) -> list[Result]:
    """Reads each run's `Result`. Damaged runs are named in the log, and left out."""
    runs = sound_runs(runs)
    is_one_folder = len({run.path.resolve().parent for run in runs}) == 1
    names = [run.name if is_one_folder else run.full_name for run in runs]
    uses = Counter(names)
    labels = [name if uses[name] == 1 else printable(run.path) for name, run in zip(names, runs, strict=True)]
    results = list(map(_read, runs, labels))
    given = Counter(result.config.exp.label for result in results)
    return [
        replace(result, label=label if given[label] == 1 else f"{label} ({result.label})")
        if (label := result.config.exp.label)
        else result
        for result in results
    ]


def _read(run: RunFolder, label: str) -> Result:
    config, rows, scoring = stored_config(run.config), read_metrics(run), Scoring.read(run)
    settings = redact_all(tree.flatten(config.model_dump(mode="json")))
    if config.trainer.minutes:  # It follows from the machine's speed, and differs between any two runs.
        settings["trainer.steps_per_epoch"] = "auto"
    if scoring.images:  # A limit above the number of images changes nothing.
        settings["evaluation.max_images"] = min(config.evaluation.max_images, scoring.images)
    best = _chosen_rows(run, config, scoring, scoring.comparable(rows))
    too_few = {row.name for row in SCORES.values() if row.fewest_images > max(1, scoring.images)} - {
        config.evaluation.metric
    }
    return Result(
        run=run,
        label=label,
        config=config,
        settings=settings,
        derived=_derived_keys(config, settings),
        status=Status.to_show(run),
        hours=training_seconds(rows, config) / 3600,
        scoring=scoring,
        best_epochs={start: row["epoch"] for start, row in best.items()},
        scores={
            key.removeprefix("eval/"): value
            for start, row in best.items()
            for key, value in row.items()
            if key.startswith(f"eval/{start}") and ScoreKey.parse(key).score.name not in too_few
        },
    )


def _derived_keys(config: Config, settings: dict[str, Any]) -> set[str]:
    plain = Config(exp=ExpConfig(name=config.exp.name)).model_dump(mode="json")
    defaults = tree.flatten(tree.merge(plain, defaults_for(config, built_in_method(config.model.structure))))
    return {key for key, value in settings.items() if defaults.get(key) == value and key != "model.structure"}


def _chosen_rows(run: RunFolder, config: Config, scoring: Scoring, rows: list[Row]) -> dict[str, Row]:
    """Returns each direction's row of metrics: its best model's, or the last if the run has no validation images."""
    metric, badness = config.evaluation.metric, main_score(config.evaluation).badness
    steps = {f"{name}/": card.step for name, card in best_cards(run).items() if card.metric == metric}
    keys = {key for row in rows for key in row if key.startswith("eval/") and key.endswith(f"/{metric}")}
    best = {}
    for key in sorted(keys):
        start = key.removeprefix("eval/").removesuffix(metric)
        scored = [(row["step"] != steps.get(start), badness(row[key]), at) for at, row in enumerate(rows) if key in row]
        best[start] = rows[(min(scored) if scoring.picks_best else scored[-1])[2]]
    return best


def training_seconds(rows: list[Row], config: Config) -> float:
    """Returns the time spent training and scoring, without the pauses between launches.

    Rows do not record their batch size, so it is worked out from their speed and time span. A pause before a row
    would inflate that, so such a row takes its neighbour's batch size.
    """
    last_batch = config.trainer.batch_size * config.trainer.n_gpus
    if not (rows := [row for row in rows if "time" in row and "images_per_second" in row]):
        return 0
    steps = [rows[0]["step"], *(row["step"] - before["step"] for before, row in itertools.pairwise(rows))]
    speeds = [max(row["images_per_second"], 1e-4) for row in rows]
    implied = [
        speed * (row["time"] - before["time"]) / max(count, 1)
        for (before, row), speed, count in zip(itertools.pairwise(rows), speeds[1:], steps[1:], strict=True)
    ]
    first = min([*implied, last_batch][:2])  # The first row has no span.
    padded = [first, first, *implied, last_batch]
    batches = [min(padded[at + 1], statistics.median(padded[at : at + 3])) for at in range(len(rows))]
    return sum(count * batch / speed for count, batch, speed in zip(steps, batches, speeds, strict=True))
