"""Scores a translator on held-out crops: how like the real targets its results look, beside the baselines'."""

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import keras
import numpy as np

from cyclegan_runner._internal.ground.scores import BASELINES, SCORES, scores_of
from cyclegan_runner._internal.ground.sequences import in_groups, spread_over
from cyclegan_runner._internal.results.evaluation.baselines import Guess
from cyclegan_runner._internal.results.evaluation.distances import with_interval
from cyclegan_runner._internal.results.evaluation.held_out import HeldOut
from cyclegan_runner._internal.results.evaluation.per_image import ImageFeatures, Translated, users_score
from cyclegan_runner._internal.results.evaluation.set_scores import SetScores, Vectors, shares_of
from cyclegan_runner._internal.results.evaluation.sharing import seconds_of, shared
from cyclegan_runner._internal.results.evaluation.training_sample import as_planes
from cyclegan_runner._internal.results.inference.compiled import Compiled
from cyclegan_runner._internal.results.inference.passes import MAX_BATCH, Images, in_batches
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.dataset.held_out import Crops, named_groups
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.rewrites.patterns import takes_any_batch
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner._internal.training.plugins.registry import with_options
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import EvaluationConfig

T = TypeVar("T")
Net = Callable[[Any], Any]
_TIMED_BATCHES = 4


@dataclass(frozen=True)
class Direction:
    """The generator of one direction, the one that translates back, if there is one, and the first one's card."""

    there: Net
    back: Net | None
    card: Card

    def compiled(self, xla: bool) -> "Direction":
        """Returns the direction with networks that take and return lists of images."""
        return replace(self, there=_compiled(self.there, xla), back=self.back and _compiled(self.back, xla))

    def of_crops(self, given: np.ndarray, wanted: np.ndarray) -> tuple[Intensity, Intensity]:
        """Returns what the values of such crops mean: −1…1, of the card's kind."""
        source, target = (
            Intensity(crop.shape[-1], "float32", (-1, 1), data_channels=each.data_channels)
            for crop, each in ((given, self.card.source), (wanted, self.card.target))
        )
        return source, target


class CropScorer:
    """Scores crops with each row of `SCORES` for images or sets whose needs are met.

    Args:
        settings: They choose the crops and the scores.
        cluster: The ranks that share the work.
        held_out: The data.
        directions: The networks, `compiled`.
        xla: Whether to compile the pretrained networks, and to work in batches.
        compares_sets: Whether to take the set scores.
    """

    def __init__(
        self,
        settings: EvaluationConfig,
        cluster: Cluster,
        held_out: HeldOut,
        directions: Mapping[str, Direction],
        xla: bool,
        compares_sets: bool,
    ) -> None:
        self._cluster, self._directions = cluster, directions
        self._columns, self._training = held_out.crops, held_out.training
        users = [users_score(*each) for each in with_options("evaluation.metrics", settings.metrics).items()]
        if not held_out.paired and (row := next((row for row in users if "truth" in row.needs), None)):
            raise UsageError(f"evaluation.metrics.{row.name} takes the truth, but the data is not paired.")
        chosen = {name: spread_over(range(len(column)), settings.max_images) for name, column in self._columns.items()}
        # Ranks share out whole batches, so that a score never depends on how many ranks there are.
        self._batches = {domain: in_groups(items, MAX_BATCH if xla else 1) for domain, items in chosen.items()}
        self._cases = {domain: _cases_of(self._columns[domain], items) for domain, items in chosen.items()}
        count = min(map(len, chosen.values()))
        self._sets = SetScores(settings, xla, count) if compares_sets and count > 1 else None
        self._features: dict[tuple[str, int], ImageFeatures] = {}  # Kept only for this rank's share of the inputs.
        self._of_baselines = functools.cache(self._vectors_of_baselines)
        self._of_results: dict[str, Sequence[Vectors]] = {}
        has = {"truth": held_out.paired, **(self._sets.has if self._sets else {})}
        self._of_images = {
            name: [
                row for row in (*scores_of("image"), *users) if all(map((has | {"way back": nets.back}).get, row.needs))
            ]
            for name, nets in directions.items()
        }

    def names(self, direction: str) -> list[str]:
        return [row.name for row in (*(self._sets.scores if self._sets else ()), *self._of_images[direction])]

    def seconds(self, calls: int) -> float:
        """Estimates how long this many calls for every direction take, by timing a few batches.

        The features of the real images and of the baselines count once, since they are kept.
        """
        name, sets = next(iter(self._directions)), self._sets
        if not sets:
            return calls * seconds_of(lambda: list(map(self.of_direction, self._directions)))
        few = [[self._columns[name[0]][item] for item in items] for items in self._batches[name[0]][:_TIMED_BATCHES]]

        def work(images: Images) -> object:
            return sets.features_of(self._directions[name].there(images))

        work(few[0])  # The first call compiles, so it is not timed.
        of_a_batch = seconds_of(lambda: list(map(work, few))) / len(few)
        shares = {domain: len(batches[:: self._cluster.size]) for domain, batches in self._batches.items()}
        return of_a_batch * (sum(shares.values()) + (calls + 1) * sum(shares[name[0]] for name in self._directions))

    def warn_if_few(self, only: str | None = None) -> None:
        """Warns of each score that has too few images, or `only` of the one with that name."""
        if self._sets:
            self._sets.warn_if_few(only)

    def of_direction(self, direction: str) -> dict[str, Any]:
        """Computes one direction's scores by their plain names, with each baseline's under `baselines`."""
        if not self.names(direction):
            return {}
        (source, target), real = direction.split("2"), self._real if self._sets else {}
        fakes, per_image = zip(*self._shared(functools.partial(self._score_batch, direction), source), strict=True)
        means = {name: float(np.mean([scores[name] for scores in per_image])) for name in per_image[0]}
        if not self._sets:
            return means
        self._of_results[direction] = fakes
        baselines = {
            name: self._sets.compare(each, real[target]) for name, each in self._of_baselines(direction).items()
        }
        own = self._sets.compare(fakes, real[target], (self._cases[source], self._cases[target]))
        values = {name: {key: each[key] for key in each if key in SCORES} for name, each in baselines.items()}
        return own | means | {"images": len(fakes), "baselines": values}

    def reach(self, direction: str, score: str, baseline: str) -> float:
        """Returns half the 95 % interval of the last results' score less a baseline's. Both have the same inputs."""
        (source, target), row = direction.split("2"), SCORES[score]
        own, other = (
            shares_of(row, fakes, self._real[target])
            for fakes in (self._of_results[direction], self._of_baselines(direction)[baseline])
        )
        return with_interval((own[0] - other[0], own[1] - other[1]), (self._cases[source], self._cases[target]))[1]

    @functools.cached_property
    def _real(self) -> dict[str, list[Vectors]]:
        def vectors_of(domain: str, items: list[int]) -> list[Vectors]:
            assert self._sets
            features = self._sets.features_of([self._columns[domain][item] for item in items])
            if any(name.startswith(domain) for name in self._directions):
                self._features |= {(domain, item): each for item, each in zip(items, features, strict=True)}
            return [each.vectors for each in features]

        return {domain: self._shared(functools.partial(vectors_of, domain), domain) for domain in "ab"}

    def _vectors_of_baselines(self, direction: str) -> dict[str, list[Vectors]]:
        """Describes each baseline's results. Only the best in texture of each family goes through the slow networks."""
        sets = self._sets
        assert sets
        (source, target), nets = direction.split("2"), self._directions[direction]
        meanings = nets.of_crops(self._columns[source][0], self._columns[target][0])
        guesses = self._training.of_crops.of(direction, *meanings, enlarges=nets.card.enlarge != 1)
        untouched, *others = guesses

        def vectors_of(name: str, only_texture: bool) -> list[Vectors]:
            def of_batch(items: list[int]) -> list[Vectors]:
                images = [_guessed(guesses[name], self._columns[source][item]) for item in items]
                return [each.vectors for each in sets.features_of(images, only_texture)]

            if "constant" in BASELINES[name].families:
                return of_batch(self._batches[source][0][:1]) * len(self._real[source])
            return self._shared(of_batch, source)

        found = {name: vectors_of(name, only_texture=True) for name in others}
        distances = {name: sets.compare(each, self._real[target])["texture"] for name, each in found.items()}
        for family in ("simple", "constant"):
            members = [name for name in others if family in BASELINES[name].families]
            if members and sets.has["dinov2"]:
                best = min(members, key=distances.__getitem__)
                found[best] = vectors_of(best, only_texture=False)
        return {untouched: self._real[source]} | found

    def _score_batch(self, direction: str, items: list[int]) -> list[tuple[Vectors, dict[str, float]]]:
        """Translates some crops, and returns each one's feature vectors and its own scores."""
        (source, target), nets, rows = direction.split("2"), self._directions[direction], self._of_images[direction]
        images, nothing = [self._columns[source][item] for item in items], [None] * len(items)
        results = nets.there(images)
        returns = nets.back(results) if nets.back else nothing
        features = self._sets.features_of(results) if self._sets else nothing
        needs_truth, scored = any("truth" in row.needs for row in rows), []
        for item, image, result, back, of_result in zip(items, images, results, returns, features, strict=True):
            truth = self._columns[target][item] if needs_truth else None
            one = Translated(image, result, back, truth, self._features.get((source, item)), of_result)
            scored.append(
                (of_result.vectors if of_result else {}, {row.name: float(row.function(one)) for row in rows})
            )
        return scored

    def _shared(self, function: Callable[[list[int]], list[T]], domain: str) -> list[T]:
        """Returns the function's result for each image of the domain. An image goes to the same rank every time."""
        return list(itertools.chain(*shared(self._cluster, function, self._batches[domain])))


def _guessed(guess: Guess, crop: np.ndarray) -> np.ndarray:
    planes = as_planes(crop)
    return guess(planes, np.ones(planes.shape[:3], bool)).reshape(*crop.shape[:-1], -1)


def _cases_of(column: Sequence[np.ndarray], indices: list[int]) -> list[Hashable] | None:
    """Returns the patient, clip or slide that each crop is of, if that is known."""
    if not isinstance(column, Crops):
        return None
    groups = named_groups(column.items.cases)
    return [groups[column.items.locate(column.item_of(index))[0]] for index in indices]


def _compiled(network: Net, xla: bool) -> Net:
    """Wraps a network so that it takes and returns a list of images."""
    model = getattr(network, "model", network)
    batched = xla and isinstance(model, keras.Model) and takes_any_batch(model, training=False)
    return functools.partial(in_batches, Compiled(network, xla), batched=batched)
