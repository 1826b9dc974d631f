"""The scores of one translated crop that need no truth. Images are (height, width, channels) in −1…1."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cyclegan_runner._internal.ground.scores import Score
from cyclegan_runner._internal.results.evaluation.distances import cosine_similarity, structure_distance


class ImageFeatures(NamedTuple):
    """What the set scores make of one image."""

    vectors: dict[str, np.ndarray]
    """The features by their kind, "texture", "dinov2" or "inception", each as (groups of three channels, width)."""
    layout: np.ndarray
    """How alike each pair of patches is: DINOv2's `Seen.layout`."""


class Translated(NamedTuple):
    """What a score of one image is given. A field is None unless some score's `needs` ask for it."""

    source: np.ndarray
    result: np.ndarray
    back: Any = None
    """The result, translated back."""
    truth: Any = None
    source_features: Any = None
    result_features: Any = None


def content(image: Translated) -> float:
    """Returns the mean cosine between the DINOv2 features of input and result."""
    groups = in_step(image.source_features.vectors["dinov2"], image.result_features.vectors["dinov2"])
    return float(np.mean([cosine_similarity(before[None], after[None]) for before, after in groups]))


def structure(image: Translated) -> float:
    """Returns how far the layout has moved: the distance between the self-similarities of input and result."""
    return structure_distance(image.source_features.layout, image.result_features.layout)


def cycle_l1(image: Translated) -> float:
    """Returns the mean error after translating there and back, as a share of the range."""
    return float(np.abs(image.back - image.source).mean() / 2)


def users_score(name: str, function: Callable[..., float]) -> Score:
    """Makes a `Score` of one of `evaluation.metrics`. It needs the truth if it has a parameter of that name."""
    if "truth" in inspect.signature(function).parameters:
        return Score(name, lambda image: function(image.source, image.result, truth=image.truth), needs=("truth",))
    return Score(name, lambda image: function(image.source, image.result))


def in_step(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Pairs up two images' or sets' groups of channels. The one with fewer groups reuses them."""
    return itertools.islice(zip(itertools.cycle(first), itertools.cycle(second)), max(len(first), len(second)))
