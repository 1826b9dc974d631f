"""What the page does with a file. It goes the way of the `translate` command."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.results.inference.cautions import warn_of_shrinking
from cyclegan_runner._internal.results.inference.files import FileTranslator
from cyclegan_runner._internal.results.inference.generator import Generator
from cyclegan_runner._internal.results.inference.jobs import plan_jobs
from cyclegan_runner._internal.results.inference.outputs import OutputFolder
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.services.images import kinds
from cyclegan_runner._internal.services.images.decoded import ImageError, decoding
from cyclegan_runner._internal.services.images.formats.opening import open_file
from cyclegan_runner._internal.services.images.formats.reader import Reader, Reading
from cyclegan_runner._internal.services.images.pixels import PixelFormat, as_rgb, resize

MAX_MEGABYTES, MAX_MEGAPIXELS = 30, 50
_PREVIEW_SIDE = 1024
_FORMATS = "PNG, JPEG, TIFF, BMP, WebP, GIF, PNM, HEIC, AVIF, DICOM or NIfTI"


@dataclass(frozen=True)
class Translation:
    before: Image.Image
    after: Image.Image
    shown: str  # Of a volume: which slice the pictures are.
    file: Path
    warnings: list[str]


def translate(file: Path, saved: Saved, out: Path) -> Translation:
    """Writes the result into the folder `out`. Call it for one file at a time."""
    generator = Generator(saved)  # One that has seen other images may round differently.
    reading = generator.reading(MAX_MEGAPIXELS)
    reader, record = open_upload(file, reading), Record(out)
    before = preview(reader, generator)
    with _log_diverted() as lines, OutputFolder(record, Audience([], out), "", "", {}) as folder:
        warn_of_shrinking([reader], generator)
        [job] = plan_jobs({file: Path(file.name)}, record, {"": generator.target}, reading)
        files = FileTranslator([generator], "trained", None, folder)
        if not (all(files.pictures([job])) if reader.is_plain else files.in_parts(job)):
            raise ImageError(lines[-1].removeprefix(f"{file}: "))
    result = open_file(out / job.files[0], replace(reading, channels=generator.target.channels))
    number, shown = reader.middle()
    after = _picture(result.plane(min(number, result.count - 1)), generator.target)
    warnings = [line.replace(f"{file.parent}/", "") for line in lines]
    return Translation(before, after, shown, result.path, warnings)


def open_upload(file: Path, reading: Reading) -> Reader:
    """Refuses what is too large, and the kinds of file that can refer to other files."""
    with decoding(), file.open("rb") as opened:
        suffix = kinds.split_suffix(file.name)[1].lower()
        kind = kinds.kind_of(opened.read(kinds.START_BYTES), suffix)
        if kind == "video" or suffix in kinds.SLIDE_SUFFIXES:
            raise ImageError("videos and slides are for the translate command")
        if kind == "tiff":
            with tifffile.TiffFile(file) as tiff:
                if any(series.is_multifile for series in tiff.series):
                    raise ImageError("it is one of several files. Use the translate command")
    try:
        reader = open_file(file, reading)
    except ImageError as error:  # These two messages are worded for the command.
        cause = str(error).replace(f"one of {kinds.FORMATS}", _FORMATS)
        raise ImageError(cause.partition(" (raise dataset.")[0]) from None
    if reader.count * reader.size[0] * reader.size[1] > MAX_MEGAPIXELS * 1e6:
        raise ImageError(f"it has over {MAX_MEGAPIXELS} megapixels. Shrink it, or use the translate command")
    return reader


def preview(reader: Reader, generator: Generator) -> Image.Image:
    pixels = reader.plane(reader.middle()[0])
    return _picture(pixels, generator.format_of(pixels, reader))


def _picture(pixels: np.ndarray, pixel_format: PixelFormat) -> Image.Image:
    """As the network sees it: any range and number of channels, in 8-bit RGB."""
    scale = min(1, _PREVIEW_SIDE / max(pixels.shape[:2]))
    smaller = resize(pixels, (max(1, round(pixels.shape[0] * scale)), max(1, round(pixels.shape[1] * scale))))
    return Image.fromarray(PixelFormat().from_network(as_rgb(pixel_format.to_network(smaller, pixels.dtype))))


@contextlib.contextmanager
def _log_diverted() -> Iterator[list[str]]:
    """Yields the warnings and errors that are logged in the block. They are the visitor's, and not the terminal's."""
    lines: list[str] = []

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            lines.append(record.getMessage())
        return False

    log.addFilter(divert)
    try:
        yield lines
    finally:
        log.removeFilter(divert)
