"""Takes the scores of `collapse.py` on held-out pictures: whole, as `translate` writes them, unless they are large."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from cyclegan_runner._internal.ground.scores import baseline_key, scores_of
from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.results.evaluation.collapse import Sketch, grey_square, shared_detail
from cyclegan_runner._internal.results.evaluation.crop_scorer import Direction
from cyclegan_runner._internal.results.evaluation.sharing import seconds_of, shared
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.dataset.held_out import Crops
from cyclegan_runner._internal.services.pictures.enlarged import resized
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.scans import is_scan
from cyclegan_runner._internal.services.pictures.view import middle_slice
from cyclegan_runner.base.base_data_loader import Columns

_MOST_PICTURES = 100
_MOST_CROPS = 16  # A picture that holds more of the network's crops than this is scored on one crop.
_LONGEST_SIDE = 512  # More pixels would only be lost again in a sketch.


class SketchScorer:
    """Scores whether a model stamps, ignores or moves its inputs.

    Args:
        cluster: The ranks that share the work.
        columns: The held-out crops.
        directions: Each direction's networks, for crops.
        translators: Each direction's translator, for whole pictures. It may be empty.
        limit: The most pictures to score.
    """

    def __init__(
        self,
        cluster: Cluster,
        columns: Columns,
        directions: Mapping[str, Direction],
        translators: Mapping[str, ImageTranslator],
        limit: int,
    ) -> None:
        self._cluster, self._columns, self._directions, self._translators = cluster, columns, directions, translators
        self._chosen = {name: _distinct(column, min(limit, _MOST_PICTURES)) for name, column in columns.items()}
        self._real_stamp = functools.cache(self._stamp_of_the_targets)

    def names(self, _: str) -> list[str]:
        return [row.name for row in scores_of("sketches")]

    def of_direction(self, direction: str) -> dict[str, float]:
        sketches = shared(self._cluster, functools.partial(self._sketch, direction), self._chosen[direction[0]])
        scores = {row.name: row.function(sketches) for row in scores_of("sketches")}
        scores[baseline_key("stamp", "input")] = shared_detail([each.given for each in sketches])
        scores[baseline_key("stamp", "real")] = self._real_stamp(direction)
        return {name: value for name, value in scores.items() if value is not None}

    def seconds(self, calls: int) -> float:
        """Estimates how long this many calls for every direction take, by timing one picture."""
        name = next(iter(self._directions))
        first = functools.partial(self._sketch, name, self._chosen[name[0]][0])
        first()  # The first call compiles, so it is not timed.
        of_a_picture = seconds_of(lambda: [row.function([first()]) for row in scores_of("sketches")])
        return calls * of_a_picture * sum(len(self._chosen[name[0]]) for name in self._directions)

    def _sketch(self, direction: str, index: int) -> Sketch:
        column, domain = self._columns[direction[0]], direction[0]
        if not (picture := self._whole(direction, domain, index)):
            [result] = self._directions[direction].there([crop := column[index]])
            are_scans = isinstance(column, Crops) and is_scan(column.case_of(index).readers[domain])
            return Sketch(middle_slice(crop), np.clip(middle_slice(result), -1, 1), are_scans)
        translator = self._translators[direction]
        result = translator.target.to_network(next(translator.run(picture)))
        return Sketch(translator.source.fitted_to(picture).to_network(picture.values), result, is_scan(picture.reader))

    def _stamp_of_the_targets(self, direction: str) -> float | None:
        domain = direction[-1]

        def square(index: int) -> np.ndarray:
            if picture := self._whole(direction, domain, index):
                return grey_square(self._translators[direction].target.fitted_to(picture).to_network(picture.values))
            return grey_square(middle_slice(self._columns[domain][index]))

        return shared_detail(shared(self._cluster, square, self._chosen[domain]))

    def _whole(self, direction: str, domain: str, index: int) -> Picture | None:
        """Returns the picture that a crop is taken from, or None if the crop has to do."""
        column, translator = self._columns[domain], self._translators.get(direction)
        if not (isinstance(column, Crops) and translator) or (view := translator.card.view).depth:
            return None
        seen = view.grid_for(picture := column.picture(index)).shape
        if math.prod(seen) > _MOST_CROPS * math.prod(column.items.settings.crop):
            return None
        share = min(1, max(_LONGEST_SIDE, *seen) / max(picture.stored_shape))
        return resized(picture, picture.grid.resized(picture.stored_shape).scaled(share).shape)


def _distinct(column: Sequence[np.ndarray], limit: int) -> list[int]:
    """Picks crops evenly, and no two of one picture."""
    indices = spread_over(range(len(column)), limit)
    return list({column.item_of(index): index for index in indices}.values()) if isinstance(column, Crops) else indices
