"""Translate images, volumes, slides or video. Each result has its input's size, form and relative path."""

import argparse
import contextlib
import dataclasses
import math
import os
from typing import TYPE_CHECKING

from cyclegan_runner._internal.entry.commands.arguments import (
    add_model_arguments,
    add_variant_arguments,
    path,
    positive,
)
from cyclegan_runner._internal.ground.log.console import NewWarnings, log, with_progress
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner._internal.services.pictures.formats.table import PHOTO_SUFFIXES, suffix_of, suffixes_of
from cyclegan_runner._internal.services.runs.find_model import find_model, find_way_back
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.inference.jobs import Job
    from cyclegan_runner._internal.results.inference.outputs import OutputFolder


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
    from cyclegan_runner._internal.results.inference.jobs import find_inputs, fitting, plan_jobs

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

    connect(False, 1, flags.cpu)
    from cyclegan_runner._internal.results.inference.job_runner import JobRunner
    from cyclegan_runner._internal.results.inference.outputs import OutputFolder, options_of
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator
    from cyclegan_runner._internal.results.inference.variants import Variant

    translator = ImageTranslator.of(source, direction, half=flags.half)
    variants = Variant(flags.seed, flags.domain, flags.reference).several(flags.variants, translator.saved)
    back = {"_cycle": ImageTranslator.of(way_back, direction[::-1], half=flags.half)} if way_back else {}
    errors = {"_uncertainty": translator.for_errors()} if flags.uncertainty else {}
    chains = [  # For each variant: its translators, by the tags that their results get in their names.
        {tag: translator.given(variant)}
        | {tag + ending: each for ending, each in back.items()}
        | {tag + ending: each.given(variant) for ending, each in errors.items()}
        for tag, variant in variants.items()
    ]
    for each in chains[0].values():
        each.check_tile(flags.tile)
    if translator.patterns:
        inputs = fitting(inputs, flags.inputs, translator.patterns, translator.card)
    reading = translator.reading(flags.max_megapixels, flags.pages)
    reading = dataclasses.replace(reading, seconds=seconds, keep_metadata=flags.keep_metadata)
    options = options_of(direction, flags.scale, flags.tile, flags.half, reading)
    cases, suffix = translator.open_files(inputs, reading), PHOTO_SUFFIXES.get(flags.format)
    if not cases:
        raise UsageError(f"there are no images in {', '.join(map(str, flags.inputs))}.")
    plans = [
        plan_jobs(inputs, cases, record, {tag: each.target for tag, each in chain.items()}, suffix) for chain in chains
    ]
    once = NewWarnings()  # Each variant checks the same inputs.
    done, wanted, audience = 0, unsupported, Audience(inputs, flags.out)
    for chain, jobs in zip(chains, plans, strict=True):
        digest = "+".join(each.sha256() for each in chain.values() if not each.maps_errors)
        with once, OutputFolder(record, audience, os.path.abspath(source.path), digest, options) as out:
            todo = _not_yet_done(jobs, out) if flags.skip_existing else jobs
            if chain is chains[0]:
                translator.warn_of_shrinking([job.reader for job in todo if job.reader], flags.scale)
                times = f", in {len(chains)} variants" if len(chains) > 1 else ""
                log.info("Translating %d image(s) with %s of %s%s", len(todo), direction, source, times)
            done += JobRunner(list(chain.values()), flags.scale, flags.tile, out).run(todo)
            wanted += len(todo)
    log.info("Wrote %d of %d to %s", done, wanted, flags.out)
    translator.warn_if_worse()
    return int(done < wanted)


def _not_yet_done(jobs: list["Job"], out: "OutputFolder") -> list["Job"]:
    left = [job for job in with_progress(jobs, len(jobs), "Checking") if not out.has(job)]
    log.info("Skipping %d that are there already.", len(jobs) - len(left))
    return left
