"""Using a trained model from Python."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.config.files import read_override_dict
from cyclegan_runner._internal.results.evaluation.saved_models import evaluate_model
from cyclegan_runner._internal.services.cluster.connect import connect_if_free
from cyclegan_runner._internal.services.runs.find_model import find_model

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.inference.translate import ImageTranslator


def load(model: str | os.PathLike[str], direction: str | None = None, *, half: bool = False) -> "ImageTranslator":
    """Opens a trained generator, to be called on images.

    Args:
        model: A `Run`, a run folder, a checkpoint folder or a `.keras` file. A run gives its best, else its newest.
        direction: "a2b" or "b2a". By default a2b, or the only model there is.
        half: Compute convolutions in 16 bits, which is meant for a GPU.
    """
    source, name = find_model(os.fspath(model), direction)
    connect_if_free()
    from cyclegan_runner._internal.results.inference.saved import load_model
    from cyclegan_runner._internal.results.inference.translate import ImageTranslator

    return ImageTranslator(load_model(source, name), half)


def evaluate(
    model: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
) -> dict[str, dict[str, Any]]:
    """Scores a model on the test images, and returns what `evaluate --json` prints: `{"a2b": {"kid_dinov2": …}, …}`.

    Args:
        model: As for `load`.
        overrides: Values by dotted key, such as `{"evaluation.max_images": 100}`.
        config: A file, a shipped name or a dict that says where the test images are. By default the run's own config.
    """
    return evaluate_model(os.fspath(model), config, read_override_dict(overrides), connect_if_free)
