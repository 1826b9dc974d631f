"""Compares two sets of images: by their textures and, if the config asks, on DINOv2's and Inception's features.

All take three channels. An image of more is cut into groups of three, and a score is the groups' mean.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.scores import Score, interval_key, scores_of
from cyclegan_runner._internal.results.evaluation import dinov2, inception
from cyclegan_runner._internal.results.evaluation.distances import Shares, with_interval
from cyclegan_runner._internal.results.evaluation.per_image import ImageFeatures, in_step
from cyclegan_runner._internal.results.evaluation.texture import texture_of
from cyclegan_runner._internal.results.inference.passes import Images
from cyclegan_runner._internal.services.downloads.hub import DINOV2, find_inception
from cyclegan_runner._internal.services.pictures.view import middle_slice
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import EvaluationConfig

Vectors = dict[str, np.ndarray]
Groups = Sequence[Sequence[Hashable] | None]  # For each of two sets: the case that each image is of.


class SetScores:
    """Computes the scores that compare two sets of images, such as KID and FID."""

    def __init__(self, settings: EvaluationConfig, xla: bool, count: int) -> None:
        """Loads the pretrained networks, and chooses the scores. `count` is the number of images in the smaller set."""
        if settings.inception and not settings.features:
            raise UsageError("evaluation.features is null, but these scores need DINOv2's features. Leave the key out.")
        self._inception = (
            inception.InceptionFeatures(find_inception(settings.inception), xla) if settings.inception else None
        )
        self._dinov2 = dinov2.Features(DINOV2.find(settings.features), xla) if settings.features else None
        self._count, self.has = count, {"texture": True, "dinov2": self._dinov2, "inception": self._inception}
        self._possible = [row for row in scores_of("set") if all(map(self.has.get, row.needs))]
        # Papers give FID on as few as 120 images, so whoever asks for Inception gets the Fréchet distances too.
        self.scores = [
            row
            for row in self._possible
            if count >= row.fewest_images or self._inception or row.name == settings.metric
        ]

    def features_of(self, images: Images, only_texture: bool = False) -> list[ImageFeatures]:
        """Describes images that have the same number of channels."""
        images = list(map(middle_slice, images))
        groups = [image[..., first : first + 3] for image in images for first in range(0, image.shape[2], 3)]
        shape = len(images), len(groups) // len(images), -1
        found: dict[str, Sequence[np.ndarray]] = {"texture": list(map(texture_of, groups))}
        layouts = np.zeros((len(images), 0))
        if self._dinov2 and not only_texture:
            found["dinov2"], each_layout = zip(*self._dinov2(groups), strict=True)
            layouts = np.reshape(each_layout, shape).mean(axis=1)
        if self._inception and not only_texture:
            found["inception"] = self._inception(groups)
        vectors = {network: np.reshape(each, shape) for network, each in found.items()}
        return [
            ImageFeatures({network: each[number] for network, each in vectors.items()}, layout)
            for number, layout in enumerate(layouts)
        ]

    def compare(
        self, fakes: Sequence[Vectors], reals: Sequence[Vectors], cases: Groups = (None, None)
    ) -> dict[str, float]:
        """Computes each score that the `fakes` have the `ImageFeatures.vectors` for."""
        values = {}
        for row in (row for row in self.scores if row.needs[0] in fakes[0]):
            if row.has_interval:
                values[row.name], values[interval_key(row.name)] = with_interval(shares_of(row, fakes, reals), cases)
            else:
                values[row.name] = float(np.mean([row.function(*group) for group in _by_group(row, fakes, reals)]))
        return values

    def warn_if_few(self, only: str | None = None) -> None:
        """Warns of each score that has too few images, or `only` of the one with that name."""
        for row in self._possible:
            if self._count < row.fewest_images and only in (None, row.name):
                outcome = "is far too high: compare it only at equal counts" if row in self.scores else "is left out"
                log.warning(
                    "%d images are too few for a Fréchet distance: %s needs over %d, and %s.",
                    *(self._count, row.name, row.fewest_images - 1, outcome),
                )


def shares_of(score: Score, fakes: Sequence[Vectors], reals: Sequence[Vectors]) -> Shares:
    """Returns each image's share of a score that has an interval."""
    of_fakes, of_reals = zip(*(score.function(*group) for group in _by_group(score, fakes, reals)), strict=True)
    return np.mean(of_fakes, axis=0), np.mean(of_reals, axis=0)


def _by_group(score: Score, *sets: Sequence[Vectors]) -> Iterator[tuple[np.ndarray, ...]]:
    return in_step(*(np.stack([vectors[score.needs[0]] for vectors in images], axis=1) for images in sets))
