"""Compares two sets of images, on DINOv2's features and, if the config asks, on Inception's.

Both networks take three channels. An image of more is cut into groups of three, and a score is the groups' mean.
"""

from collections.abc import Sequence

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.scores import interval_key, scores_of
from cyclegan_runner._internal.results.evaluation import dinov2, inception
from cyclegan_runner._internal.results.evaluation.per_image import ImageFeatures, in_step
from cyclegan_runner._internal.results.inference.passes import Images
from cyclegan_runner._internal.services.downloads.hub import DINOV2, find_inception
from cyclegan_runner._internal.services.pictures.view import middle_slice
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import EvaluationConfig

Vectors = dict[str, np.ndarray]


class SetScores:
    """Computes the scores that compare two sets of images, such as KID and FID."""

    def __init__(self, settings: EvaluationConfig, xla: bool, count: int) -> None:
        """Loads the pretrained networks, and chooses the scores. `count` is the number of images in the smaller set."""
        if not settings.features:
            raise UsageError("evaluation.features is null, but these scores need DINOv2's features. Leave the key out.")
        self._inception = (
            inception.InceptionFeatures(find_inception(settings.inception), xla) if settings.inception else None
        )
        self._dinov2, self._count = dinov2.Features(DINOV2.find(settings.features), xla), count
        self._possible = [row for row in scores_of("set") if self._inception or "inception" not in row.needs]
        # Papers give FID on as few as 120 images, so whoever asks for Inception gets the Fréchet distances too.
        self.scores = [
            row
            for row in self._possible
            if count >= row.fewest_images or self._inception or row.name == settings.metric
        ]

    @property
    def names(self) -> list[str]:
        """The keys of what `compare` returns."""
        return [key for row in self.scores for key in (row.name, interval_key(row.name))[: 1 + row.has_interval]]

    def features_of(self, images: Images) -> list[ImageFeatures]:
        """Runs the pretrained networks on images that have the same number of channels."""
        images = list(map(middle_slice, images))
        groups = [image[..., first : first + 3] for image in images for first in range(0, image.shape[2], 3)]
        summaries, layouts = zip(*self._dinov2(groups), strict=True)
        found = {"dinov2": summaries, **({"inception": self._inception(groups)} if self._inception else {})}
        shape = len(images), len(groups) // len(images), -1
        vectors = {network: np.reshape(each, shape) for network, each in found.items()}
        return [
            ImageFeatures({network: each[number] for network, each in vectors.items()}, layout)
            for number, layout in enumerate(np.reshape(layouts, shape).mean(axis=1))
        ]

    def compare(self, fakes: Sequence[Vectors], reals: Sequence[Vectors]) -> dict[str, float]:
        """Computes each score between two sets, given each image's `ImageFeatures.vectors`."""
        values = []
        for row in self.scores:
            network = "inception" if "inception" in row.needs else "dinov2"
            sets = (np.stack([vectors[network] for vectors in images], axis=1) for images in (fakes, reals))
            values += np.atleast_1d(np.mean([row.function(*group) for group in in_step(*sets)], axis=0)).tolist()
        return dict(zip(self.names, values, strict=True))

    def warn_if_few(self, only: str | None = None) -> None:
        """Warns of each score that has too few images, or `only` of the one with that name."""
        for row in self._possible:
            if self._count < row.fewest_images and only in (None, row.name):
                outcome = "is far too high: compare it only at equal counts" if row in self.scores else "is left out"
                log.warning(
                    "%d images are too few for a Fréchet distance: %s needs over %d, and %s.",
                    *(self._count, row.name, row.fewest_images - 1, outcome),
                )
