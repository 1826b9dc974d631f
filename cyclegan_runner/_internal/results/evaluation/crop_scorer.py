"""Scores translations of held-out crops, with the networks as they run in training."""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import keras
import numpy as np

from cyclegan_runner._internal.ground.scores import TARGET_UNITS, baseline_key, scores_of
from cyclegan_runner._internal.ground.sequences import in_groups, spread_over
from cyclegan_runner._internal.results.evaluation.paired import Truth, paired_scores
from cyclegan_runner._internal.results.evaluation.per_image import ImageFeatures, Translated, users_score
from cyclegan_runner._internal.results.evaluation.set_scores import SetScores, Vectors
from cyclegan_runner._internal.results.evaluation.sharing import seconds_of, shared
from cyclegan_runner._internal.results.inference.passes import MAX_BATCH, Compiled, in_batches
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.rewrites.patterns import takes_any_batch
from cyclegan_runner._internal.training.plugins.registry import with_options
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import EvaluationConfig

T = TypeVar("T")
Net = Callable[[Any], Any]
_TIMED_BATCHES = 4


@dataclass(frozen=True)
class Direction:
    """The generator of one direction, and the one that translates back, if there is one."""

    there: Net
    back: Net | None = None


class CropScorer:
    """Scores crops with each row of `SCORES` whose needs are met. Scores are named `<direction>/<score>`."""

    def __init__(
        self,
        settings: EvaluationConfig,
        cluster: Cluster,
        columns: Columns,
        directions: Mapping[str, Direction],
        paired: bool,
        xla: bool,
        has_cases: bool,
    ) -> None:
        """Chooses the crops and the scores.

        With `has_cases`, a `CaseScorer` compares the results with their truth, so this one does not.
        """
        self._cluster, self._columns = cluster, columns
        users = [users_score(*each) for each in with_options("evaluation.metrics", settings.metrics).items()]
        if not paired and (row := next((row for row in users if "truth" in row.needs), None)):
            raise UsageError(f"evaluation.metrics.{row.name} takes the truth, but the data is not paired.")
        # Ranks share out whole batches, so that a score never depends on how many ranks there are.
        chosen = {domain: spread_over(range(len(column)), settings.max_images) for domain, column in columns.items()}
        self._batches = {domain: in_groups(items, MAX_BATCH if xla else 1) for domain, items in chosen.items()}
        count = min(map(len, chosen.values()))
        self._sets = (
            SetScores(settings, xla, count) if (settings.features or settings.inception) and count > 1 else None
        )
        self._features: dict[tuple[str, int], ImageFeatures] = {}  # Kept only for this rank's share of the inputs.
        self._directions = {
            name: Direction(_compiled(nets.there, xla), nets.back and _compiled(nets.back, xla))
            for name, nets in directions.items()
        }
        # A crop is in −1…1, so scores in the target's units are left out.
        self._of_pairs = [row for row in scores_of("pair") if row.unit != TARGET_UNITS and paired and not has_cases]
        has = {"truth": paired, "dinov2": self._sets, "inception": self._sets and settings.inception}
        self._of_images = {
            name: [
                row for row in (*scores_of("image"), *users) if all(map((has | {"way back": nets.back}).get, row.needs))
            ]
            for name, nets in directions.items()
        }

    @property
    def names(self) -> list[str]:
        of_sets = [*self._sets.names, *(baseline_key(row.name) for row in self._sets.scores)] if self._sets else []
        return [
            f"{direction}/{name}"
            for direction, rows in self._of_images.items()
            for name in (*of_sets, *(row.name for row in (*self._of_pairs, *rows)))
        ]

    def __call__(self) -> dict[str, float]:
        return {f"{name}/{key}": value for name in self._directions for key, value in self.of_direction(name).items()}

    def seconds(self, calls: int) -> float:
        """Estimates how long this many calls take, by timing the features of a few batches.

        The real images' features count once, since they are kept.
        """
        if not (sets := self._sets):
            return calls * seconds_of(self)
        few = [[self._columns["a"][item] for item in items] for items in self._batches["a"][:_TIMED_BATCHES]]
        sets.features_of(few[0])  # The first call compiles, so it is not timed.
        of_a_batch = seconds_of(lambda: list(map(sets.features_of, few))) / len(few)
        shares = {domain: len(batches[:: self._cluster.size]) for domain, batches in self._batches.items()}
        return of_a_batch * (sum(shares.values()) + calls * sum(shares[name[0]] for name in self._directions))

    def warn_if_few(self, only: str | None = None) -> None:
        """Warns of each score that has too few images, or `only` of the one with that name."""
        if self._sets:
            self._sets.warn_if_few(only)

    @functools.cached_property
    def _real(self) -> dict[str, list[Vectors]]:
        def vectors_of(domain: str, items: list[int]) -> list[Vectors]:
            assert self._sets
            features = self._sets.features_of([self._columns[domain][item] for item in items])
            if any(name.startswith(domain) for name in self._directions):
                self._features |= {(domain, item): each for item, each in zip(items, features, strict=True)}
            return [each.vectors for each in features]

        return {domain: self._shared(functools.partial(vectors_of, domain), domain) for domain in "ab"}

    def of_direction(self, direction: str) -> dict[str, float]:
        """Computes one direction's scores, by their plain names."""
        if not self.names:
            return {}
        (source, target), real = direction.split("2"), self._real if self._sets else {}
        fakes, per_image = zip(*self._shared(functools.partial(self._score_batch, direction), source), strict=True)
        means = {name: float(np.mean([scores[name] for scores in per_image])) for name in per_image[0]}
        if not self._sets:
            return means
        untranslated = self._sets.compare(real[source], real[target])
        baselines = {baseline_key(row.name): untranslated[row.name] for row in self._sets.scores}
        return self._sets.compare(fakes, real[target]) | baselines | means

    def _score_batch(self, direction: str, items: list[int]) -> list[tuple[Vectors, dict[str, float]]]:
        """Translates some crops, and returns each one's feature vectors and its own scores."""
        (source, target), nets, rows = direction.split("2"), self._directions[direction], self._of_images[direction]
        images, nothing = [self._columns[source][item] for item in items], [None] * len(items)
        results = nets.there(images)
        returns = nets.back(results) if nets.back else nothing
        features = self._sets.features_of(results) if self._sets else nothing
        needs_truth, scored = self._of_pairs or any("truth" in row.needs for row in rows), []
        for item, image, result, back, of_result in zip(items, images, results, returns, features, strict=True):
            truth = self._columns[target][item] if needs_truth else None
            one = Translated(image, result, back, truth, self._features.get((source, item)), of_result)
            scores = paired_scores(result, Truth.of_crop(one.truth), self._of_pairs) if self._of_pairs else {}
            scores |= {row.name: float(row.function(one)) for row in rows}
            scored.append((of_result.vectors if of_result else {}, scores))
        return scored

    def _shared(self, function: Callable[[list[int]], list[T]], domain: str) -> list[T]:
        """Returns the function's result for each image of the domain. An image goes to the same rank every time."""
        return list(itertools.chain(*shared(self._cluster, function, self._batches[domain])))


def _compiled(network: Net, xla: bool) -> Net:
    """Wraps a network so that it takes and returns a list of images."""
    model = getattr(network, "model", network)
    batched = xla and isinstance(model, keras.Model) and takes_any_batch(model, training=False)
    return functools.partial(in_batches, Compiled(network, xla), batched=batched)
