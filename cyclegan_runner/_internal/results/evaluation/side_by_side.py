"""The same test images through each run's best model, for the page that compares runs."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.results.comparison.results import Result
from cyclegan_runner._internal.results.evaluation.saved_models import shown_columns
from cyclegan_runner._internal.services.pictures.intensity import as_rgb8
from cyclegan_runner._internal.services.pictures.tiles import padded
from cyclegan_runner._internal.services.pictures.view import flat
from cyclegan_runner._internal.services.runs.find_model import Source, find_models
from cyclegan_runner.utils.errors import UsageError

_IMAGES, _MAX_RUNS = 6, 50

Rows = list[tuple[str, Image.Image]]  # Each with its label.


def side_by_side(results: list[Result], connect: Callable[[], object]) -> dict[str, Rows]:
    """By direction: the inputs, and each run's outputs. The images are those of the first run whose data is there."""
    models = [(result, found) for result in results[:_MAX_RUNS] if (found := _generators(result))]
    inputs = _inputs([result for result, _ in models], connect)
    if not inputs:
        return {}
    connect()
    rows: dict[str, Rows] = {}
    for result, found in with_progress(models, len(models), "Translating"):
        for direction, source in found.items():
            try:
                epoch, outputs = _translated(source, direction, inputs[direction[0]])
            except UsageError as error:
                log.warning("%s has no %s pictures on the page: %s", result.label, direction, error)
                continue
            strips = rows.setdefault(direction, [("input", _strip(inputs[direction[0]]))])
            strips.append((f"{result.label} (epoch {epoch})", _strip(outputs)))
    return dict(sorted(rows.items()))


def _generators(result: Result) -> dict[str, Source]:
    try:
        return {name: source for name, source in find_models(str(result.run.path)).items() if name in ("a2b", "b2a")}
    except UsageError:  # It has saved nothing yet.
        return {}


def _inputs(results: list[Result], connect: Callable[[], object]) -> dict[str, np.ndarray]:
    problems = []
    for result in results:
        try:
            columns = shown_columns(result.config, connect, _IMAGES)
        except UsageError as error:
            problems.append(error)
        else:
            if columns.keys() >= {"a", "b"}:
                return {domain: np.stack(columns[domain]) for domain in "ab"}
    if problems:
        log.warning("The page has no test images, since the data cannot be read: %s", problems[0])
    return {}


def _translated(source: Source, direction: str, images: np.ndarray) -> tuple[int | None, np.ndarray]:
    from cyclegan_runner._internal.results.inference.geometry import Geometry
    from cyclegan_runner._internal.results.inference.saved import load_model

    saved = load_model(source, direction)
    _, *depth, height, width, channels = images.shape
    if saved.network.input_shape[-3:] != (None, None, channels) or saved.card.view.depth != sum(depth):
        raise UsageError("it takes images of another shape than the best run's.")
    rows, columns = padded((height, width), Geometry.of(saved.network).multiple)
    beyond = [*[(0, 0)] * (1 + len(depth)), (0, rows - height), (0, columns - width), (0, 0)]
    images = np.pad(images, beyond, mode="symmetric")
    outputs = [np.asarray(saved.network(image[None], training=False))[0] for image in images]
    return saved.card.epoch, np.stack(outputs)[..., :height, :width, :]


def _strip(images: np.ndarray) -> Image.Image:
    pixels = as_rgb8(flat(images))
    return Image.fromarray(np.hstack(list(np.pad(pixels, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=255))))
