"""Translate images, volumes, slides or video. Each result has its input's size, form and relative path."""

import argparse
import contextlib
import dataclasses
import math

from cyclegan_runner._internal.entry.commands.arguments import (
    add_model_arguments,
    add_variant_arguments,
    path,
    positive,
)
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.services.cluster.connect import connect_if_gpu
from cyclegan_runner._internal.services.pictures.formats.table import PHOTO_SUFFIXES, suffix_of, suffixes_of
from cyclegan_runner._internal.services.runs.find_model import find_model, find_way_back
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("inputs", nargs="+", type=path, metavar="INPUT", help="files, or folders to search")
    add("--out", required=True, type=path, metavar="DIR", help="where the results go")
    add(
        "--scale",
        type=_scale,
        default="full",
        help="full (default): the model's change on the input's detail; trained: without that detail; "
        "native: the network sees every pixel; 0.25: it sees the picture at that share of its size",
    )
    add("--strength", type=float, default=1, metavar="S", help="0 is the input, and 1 (default) the model's own result")
    add(
        "--mask",
        type=path,
        metavar="FILE_OR_FOLDER",
        help="change only what is white in this, or in each input's namesake",
    )
    add("--variants", type=positive, metavar="N", help="write N different results, <stem>_1 to <stem>_N")
    add_variant_arguments(parser)
    add("--format", choices=list(PHOTO_SUFFIXES), help="the format of photos' results (default: each input's own)")
    add("--keep-metadata", action="store_true", help="keep photos' and videos' positions, names and serial numbers")
    add("--seconds", nargs=2, type=float, metavar=("FROM", "TO"), help="of each video, translate only this part")
    add("--tile", type=positive, metavar="N", help="work in tiles of N pixels; large images are tiled anyway")
    add("--uncertainty", action="store_true", help="also write each pixel's expected error, to <stem>_uncertainty")
    add("--cycle", action="store_true", help="also translate back, to <stem>_cycle")
    add(
        "--max-megapixels",
        type=positive,
        default=MAX_MEGAPIXELS,
        metavar="N",
        help="the most to decode at once (default: %(default)s)",
    )
    add("--pages", choices=["channels", "slices"], help="what a TIFF's pages are (default: as in training)")
    add("--skip-existing", action="store_true", help="skip what this model has done already: continues a killed job")
    add("--half", action="store_true", help="compute in 16 bits: meant for a GPU, and slower on a CPU")
    add("--cpu", action="store_true", help="use no GPU")


def _scale(text: str) -> str | float:
    from cyclegan_runner._internal.results.inference.sizes import MAX_SCALE

    if text in ("full", "trained", "native"):
        return text
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= MAX_SCALE:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected full, trained, native or a number up to {MAX_SCALE}, not {text!r}")


def run(flags: argparse.Namespace) -> int:
    from cyclegan_runner._internal.results.inference.jobs import find_inputs

    source, direction = find_model(flags.model, flags.direction)
    way_back = find_way_back(source, direction) if flags.cycle else None
    if flags.cycle and way_back is None:
        raise UsageError(f"--cycle needs a {direction[::-1]} model too, and {flags.model} has none.")
    seconds = flags.seconds and tuple(flags.seconds)
    if seconds and not 0 <= seconds[0] < seconds[1] < math.inf:
        raise UsageError("--seconds takes a start of 0 or more and a later end, such as --seconds 10 25.5.")
    if flags.out.is_file():
        raise UsageError(f"--out {flags.out} is a file, and should be a folder.")
    record = Record(flags.out)
    inputs, unsupported = find_inputs(flags.inputs, record)
    if seconds and not any(suffix_of(file.name) in suffixes_of(lambda row: row.is_video) for file in inputs):
        raise UsageError("--seconds is for videos, and there is none among the inputs.")

    connect_if_gpu(flags.cpu)
    from cyclegan_runner._internal.results.inference.many import translate_files
    from cyclegan_runner._internal.results.inference.order import Order
    from cyclegan_runner._internal.results.inference.restraint import Restraint
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator
    from cyclegan_runner._internal.results.inference.variants import Variant

    translator = ImageTranslator.of(source, direction, half=flags.half)
    reading = translator.reading(flags.max_megapixels, flags.pages)
    reading = dataclasses.replace(reading, seconds=seconds, keep_metadata=flags.keep_metadata)
    variant, restraint = Variant(flags.seed, flags.domain, flags.reference), Restraint(flags.strength, flags.mask)
    order = Order(reading, flags.scale, flags.tile, variant, restraint, flags.variants, flags.format)
    further = {"_cycle": ImageTranslator.of(way_back, direction[::-1], half=flags.half)} if way_back else {}
    further |= {"_uncertainty": translator.for_errors()} if flags.uncertainty else {}
    outcome = translate_files(translator, flags.inputs, inputs, record, order, further, flags.skip_existing)
    translator.warn_if_worse()
    return int(bool(outcome.failures or unsupported))
