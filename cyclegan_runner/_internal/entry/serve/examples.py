"""A few of the run's test images, for the page to offer."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from cyclegan_runner._internal.entry.serve.translation import MAX_MEGABYTES, MAX_MEGAPIXELS, open_upload, preview
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.inference.generator import Generator
from cyclegan_runner._internal.services.folders.listing import list_images
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.dicom import Dicom
from cyclegan_runner.data_loader.paired_dataloader import PairedDataLoader
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DatasetConfig

_COUNT, _THUMBNAIL_SIDE = 8, 160


class Example(NamedTuple):
    file: Path
    thumbnail: Image.Image


def find_examples(settings: DatasetConfig, domain: str, generator: Generator, scratch: Path) -> list[Example]:
    """DICOM files are left out, since a result would give the patient's details to whoever downloads it."""
    try:
        own = PairedDataLoader.test_folder(settings, domain)
        folder = own or (PairedDataLoader.test_folder(settings) if settings.data_loader.type == "paired" else None)
    except UsageError as error:
        log.warning("The page offers no test images: %s", error)
        return []
    if folder is None:
        return []
    names, examples = list_images(folder).images, []
    for name in names[:: max(1, len(names) // _COUNT)][:_COUNT]:
        with contextlib.suppress(ImageError, OSError):
            file = folder / name
            if not own:
                file = _half_of(file, settings.data_loader.pair_order.index(domain), scratch / domain)
            reader = open_upload(file, generator.reading(MAX_MEGAPIXELS))
            if not isinstance(reader, Dicom) and file.stat().st_size <= MAX_MEGABYTES * 1e6:
                thumbnail = preview(reader, generator)
                thumbnail.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
                examples.append(Example(file, thumbnail))
    return examples


def _half_of(pair: Path, side: int, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    with Image.open(pair) as image:
        left = (image.width - image.width // 2) * side
        image.crop((left, 0, left + image.width // 2, image.height)).save(half := folder / f"{pair.stem}.png")
    return half
