"""Finds the classes of a domain of label maps."""

import contextlib
from collections.abc import Iterator

import numpy as np

from cyclegan_runner._internal.ground.log.console import with_progress
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.utils.errors import UsageError

_MAX_CLASSES = 256
_MAX_WINDOWS = 256  # Of one scene or slide.


def classes_of(source: Source, domain: str) -> tuple[tuple[float, ...], ...]:
    """It reads every map, since a rare class that was missed could never be a result."""
    classes: set[tuple[float, ...]] = set()
    for items in with_progress(files := source.by_file(), len(files), "Finding classes"):
        for picture in _pictures(source, items, domain):
            pixels = picture.values.reshape(-1, picture.values.shape[2])
            changes = np.append(True, (pixels[1:] != pixels[:-1]).any(axis=1))  # Only these need sorting.
            classes.update(map(tuple, np.unique(pixels[changes], axis=0).tolist()))
            if len(classes) > _MAX_CLASSES:
                raise UsageError(
                    f"dataset.labels names {domain}, but {picture.reader.path} brings it to over {_MAX_CLASSES} "
                    "values. JPEG and smooth resizing blend labels: save the maps as PNG, or leave dataset.labels out."
                )
    return tuple(sorted(classes))


def _pictures(source: Source, items: range, domain: str) -> Iterator[Picture]:
    with contextlib.suppress(ImageError):  # Training will report the bad file when it reads it.
        yield from (pictures[domain] for pictures in source.read_through(items, _MAX_WINDOWS))
