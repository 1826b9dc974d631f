"""A few of the run's test images, for the page to offer."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from cyclegan_runner._internal.entry.serve.translation import MAX_MEGABYTES, open_upload, preview
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.photo_writer import write_image
from cyclegan_runner._internal.services.pictures.halves import Half
from cyclegan_runner.utils.errors import UsageError

_COUNT, _THUMBNAIL_SIDE = 8, 160


class Example(NamedTuple):
    """A test image that the page offers."""

    file: Path
    thumbnail: Image.Image


def find_examples(dataset: Dataset, domain: str, translator: ImageTranslator, scratch: Path) -> list[Example]:
    """Picks test images that are one file each. A half of a pair side by side is saved in `scratch`."""
    try:
        cases = next((each for key, each in dataset.cases("test").items() if domain in key), None)
    except UsageError as error:
        log.warning("The page offers no test images: %s", error)
        return []
    examples = []
    for case in spread_over(cases.at_full_size() if cases else [], _COUNT):
        with contextlib.suppress(ImageError, OSError):
            reader = case.readers[domain]
            # A result would give a patient's details to whoever downloads it.
            if reader.format.names_patient or len(reader.files) > 1 or reader.other_files:
                continue
            file = _saved_half(reader, scratch / domain) if isinstance(reader, Half) else reader.path
            if file.stat().st_size <= MAX_MEGABYTES * 1e6:
                thumbnail = preview(open_upload([file], translator), translator).image()
                thumbnail.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
                examples.append(Example(file, thumbnail))
    return examples


def _saved_half(half: Half, folder: Path) -> Path:
    write_image(file := folder / f"{half.path.stem}.png", half.picture().values)
    return file
