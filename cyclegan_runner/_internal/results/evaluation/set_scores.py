"""Compares two sets of images, on DINOv2's features and, if the config asks, on Inception's.

Both networks take three channels. An image of more is cut into groups of three, and a score is the groups' mean.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.evaluation import dinov2, inception
from cyclegan_runner._internal.results.evaluation.distances import (
    cosine_similarity,
    frechet_distance,
    kid_with_interval,
)
from cyclegan_runner._internal.results.inference.compiled import Images
from cyclegan_runner._internal.services.downloads.hub import DINOV2, find_inception
from cyclegan_runner._internal.services.pictures.view import middle_slice
from cyclegan_runner._internal.services.runs.records import FRECHET_NEEDS
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import EvaluationConfig


class _Space(NamedTuple):
    kid: str
    frechet: str


_SPACES = (_Space("kid_dinov2", "fd_dinov2"), _Space("kid", "fid"))
Vectors = tuple[np.ndarray, ...]  # One image's features in each space, DINOv2's first: (groups of channels, width).


class SetScores:
    def __init__(self, settings: EvaluationConfig, xla: bool, count: int) -> None:
        """`count` is the number of images in the smaller set."""
        if not settings.features:
            raise UsageError("evaluation.features is null, but these scores need DINOv2's features. Leave the key out.")
        self._inception = (
            [inception.InceptionFeatures(find_inception(settings.inception), xla)] if settings.inception else []
        )
        self._dinov2 = dinov2.Features(DINOV2.find(settings.features), xla)
        self._spaces, self._count = _SPACES[: 1 + len(self._inception)], count
        is_asked_for = settings.inception or settings.metric in FRECHET_NEEDS  # Papers give FID on 120 images.
        self._has_frechet = is_asked_for or count >= FRECHET_NEEDS["fd_dinov2"]
        self.names = [name for space in self._spaces for name in (space.kid, f"{space.kid}_ci95", space.frechet)]
        if not self._has_frechet:
            self.names.remove("fd_dinov2")

    def look_at(self, images: Images) -> tuple[list[Vectors], list[np.ndarray]]:
        """Each image's feature vectors, and its `Seen.layout`. The images must have the same number of channels."""
        images = list(map(middle_slice, images))
        groups = [image[..., first : first + 3] for image in images for first in range(0, image.shape[2], 3)]
        summaries, layouts = zip(*self._dinov2(groups), strict=True)
        by_image = [
            np.reshape(found, (len(images), len(groups) // len(images), -1))
            for found in (layouts, summaries, *(network(groups) for network in self._inception))
        ]
        return list(zip(*by_image[1:], strict=True)), list(by_image[0].mean(axis=1))

    def compare(self, fakes: Sequence[Vectors], reals: Sequence[Vectors]) -> dict[str, float]:
        scores = {}
        for number, space in enumerate(self._spaces):
            groups = list(_paired_groups(fakes, reals, number))
            kids = np.mean([kid_with_interval(*sets) for sets in groups], axis=0)
            scores[space.kid], scores[f"{space.kid}_ci95"] = kids.tolist()
            if self._has_frechet:
                scores[space.frechet] = float(np.mean([frechet_distance(*sets) for sets in groups]))
        return scores

    @staticmethod
    def similarity(inputs: Sequence[Vectors], outputs: Sequence[Vectors]) -> float:
        """The mean cosine between the DINOv2 features of each input and its output."""
        return float(np.mean([cosine_similarity(*sets) for sets in _paired_groups(inputs, outputs, 0)]))

    def warn_if_few(self, only: str | None = None) -> None:
        for name in (space.frechet for space in self._spaces if only in (None, space.frechet)):
            if self._count < FRECHET_NEEDS[name]:
                outcome = "is far too high: compare it only at equal counts" if self._has_frechet else "is left out"
                log.warning(
                    "%d images are too few for a Fréchet distance: %s needs over %d, and %s.",
                    *(self._count, name, FRECHET_NEEDS[name] - 1, outcome),
                )


def _paired_groups(first: Sequence[Vectors], second: Sequence[Vectors], space: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Both sets' (images, width) features for each group of channels. The set with fewer groups reuses them."""
    sets = [np.stack([vectors[space] for vectors in images], axis=1) for images in (first, second)]
    return itertools.islice(zip(*map(itertools.cycle, sets), strict=False), max(map(len, sets)))
