"""Translates a file for the page, through the same translator as the `translate` command."""

import logging
import logging.handlers
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import tifffile

from cyclegan_runner._internal.entry.serve.previews import Preview
from cyclegan_runner._internal.results.inference.names import name_results
from cyclegan_runner._internal.results.inference.order import Order, Scale
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.results.inference.restraint import Restraint
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.results.inference.variants import Variant
from cyclegan_runner._internal.services.pictures.decoded import ImageError, UnknownFormatError, decoding
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.formats.photo import in_the_form_of
from cyclegan_runner._internal.services.pictures.formats.table import (
    START_BYTES,
    formats_of,
    labels_of,
    suffix_of,
    suffixes_of,
)
from cyclegan_runner._internal.services.pictures.formats.text_header import TextHeader, has_text_header
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner._internal.services.pictures.window import Window

MAX_MEGABYTES, MAX_MEGAPIXELS = 30, 50
_MOST_WARNINGS = 100


@dataclass(frozen=True)
class Translation:
    """What the page shows of one translation, and the file that it offers to download."""

    before: Preview
    after: Preview
    shown: str  # Of a volume: which slice the pictures are.
    file: Path
    warnings: list[str]


@dataclass(frozen=True)
class Wishes:
    """What a visitor has chosen, besides the model."""

    uncertainty: bool = False
    variant: Variant = field(default_factory=Variant)
    restraint: Restraint = field(default_factory=Restraint)
    scale: Scale = "full"


def translate(files: list[Path], saved: Saved, out: Path, wishes: Wishes | None = None) -> Translation:
    """Translates the files of one case into the folder `out`: the result, or its uncertainty."""
    wishes = wishes or Wishes()
    # Warnings go to the visitor, and not to the terminal.
    log, lines = logging.Logger("page", logging.WARNING), logging.handlers.BufferingHandler(_MOST_WARNINGS)
    log.addHandler(lines)
    # A new translator each time: after many images a translator switches kernels, and rounds differently.
    translator = ImageTranslator(saved, log=log)
    translator = translator.for_errors(quiet=True) if wishes.uncertainty else translator
    for file in filter(None, [wishes.variant.reference, wishes.restraint.mask]):
        _refuse_if_not_for_the_page(file)
    translator = translator.given(wishes.variant)
    reader = open_upload(files, translator)
    translator.check_order(order := Order(reader.reading, wishes.scale, restraint=wishes.restraint))
    if not isinstance(wishes.scale, str) and _megapixels(reader) * wishes.scale**2 > MAX_MEGAPIXELS:
        raise ImageError(
            f"at this scale it has over {MAX_MEGAPIXELS} megapixels. Lower it, or use the translate command"
        )
    before = preview(reader, translator)
    translator.warn_of_shrinking([reader], wishes.scale)
    reader = in_the_form_of(translator.target, reader)
    names = {file: Path(file.name) for file in files}
    [[name]] = name_results({reader.path: reader}, names, {"": translator.target}, Record(out))[reader.path]
    translator.translate_into([out / name], reader, order)
    result = open_file(out / name, replace(reader.reading, channels=translator.target.channels))
    number, shown = reader.middle()
    plane = min(number, result.plane_count - 1)
    if wishes.uncertainty:
        after = _preview_of_errors(result, plane, reader, translator.target)
    else:
        after = Preview.of(result.picture(plane), translator.target)
    caveat = translator.caveat()
    warnings = [*([caveat] if caveat else []), *(record.getMessage() for record in lines.buffer)]
    return Translation(before, after, shown, result.path, warnings)


def open_upload(files: list[Path], translator: ImageTranslator) -> Reader:
    """Opens a visitor's files as one case. It refuses what is too large, or would give several files."""
    for file in files:
        _refuse_if_not_for_the_page(file)
    patterns = translator.patterns
    if len(files) > 1 and not (patterns and patterns.stacks):
        raise ImageError("this model takes one file at a time. A series is for the translate command")
    if len(files) > 1 and patterns and not all(map(patterns.hit_anywhere, files)):  # A browser keeps no order.
        raise ImageError(f"the files' names do not tell their channels apart. This model takes {patterns}")
    try:
        reader = translator.open_case(files, translator.reading(MAX_MEGAPIXELS))
    except UnknownFormatError:
        raise ImageError(f"is damaged, or is not one of {labels_of(lambda row: row.can_be_uploaded)}") from None
    if _megapixels(reader) > MAX_MEGAPIXELS:
        raise ImageError(f"it has over {MAX_MEGAPIXELS} megapixels. Shrink it, or use the translate command")
    return reader


def _megapixels(reader: Reader) -> float:
    return reader.plane_count * math.prod(reader.plane_shape) / 1e6


def _refuse_if_not_for_the_page(file: Path) -> None:
    """Refuses the formats that take long, and files that could make the server read other files."""
    with decoding(), file.open("rb") as opened:
        formats = formats_of(opened.read(START_BYTES), suffix := suffix_of(file.name))
        if suffix in suffixes_of(lambda row: not row.can_be_uploaded):
            raise ImageError("videos and slides are for the translate command")
        if suffix in (".mhd", ".nhdr") or (has_text_header(file.name) and TextHeader(file).data_file is not None):
            raise ImageError("it is a header for another file. Use the translate command")
        if "tiff" in formats and "dicom" not in formats:
            with tifffile.TiffFile(file) as tiff:
                if any(series.is_multifile for series in tiff.series):
                    raise ImageError("it is one of several files. Use the translate command")


def preview(reader: Reader, translator: ImageTranslator) -> Preview:
    """Returns the input as the page shows it: of a volume, the middle slice."""
    return Preview.of(reader.picture(reader.middle()[0]), translator.source)


def _preview_of_errors(result: Reader, plane: int, source: Reader, target: Intensity) -> Preview:
    """Shows the largest error among each pixel's channels, in a window that suits the pixels that can be seen."""
    picture = result.picture(plane)
    errors = picture.values[..., : 3 if target.is_colour(True) else None].max(axis=2, keepdims=True)
    is_visible = np.ones(errors.shape, bool)
    if source.format.is_photo and not source.has_data_channels and source.plane_shape == result.plane_shape:
        alpha = source.with_channels(4).picture(plane).values[..., 3:]
        is_visible = alpha == alpha.max()  # Elsewhere the file's transparency has been filled with white.
    white = float(f"{np.percentile(errors[is_visible], 99.5) or 1:.2g}")
    return Preview.of(replace(picture, values=errors * is_visible), target, Window((0,), (white,), target.unit))
