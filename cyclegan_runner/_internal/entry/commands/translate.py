"""Translate images, volumes, slides or video. Each result has its input's size, form and relative path."""

import argparse
import contextlib
import dataclasses
import math
import os

from cyclegan_runner._internal.entry.commands.arguments import add_model_arguments, path, positive
from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.services.cluster.connect import connect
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

    translator = ImageTranslator.of(source, direction, half=flags.half)
    chain = {"": translator}  # By the tag that each one's results get in their names.
    if way_back:
        chain["_cycle"] = ImageTranslator.of(way_back, direction[::-1], half=flags.half)
    digest = "+".join(each.saved.sha256() for each in chain.values())
    if flags.uncertainty:
        chain["_uncertainty"] = translator.for_errors()
    for each in chain.values():
        each.check_tile(flags.tile)
    if translator.patterns:
        inputs = fitting(inputs, flags.inputs, translator.patterns, translator.card)
    reading = translator.reading(flags.max_megapixels, flags.pages)
    reading = dataclasses.replace(reading, seconds=seconds, keep_metadata=flags.keep_metadata)
    options = options_of(direction, flags.scale, flags.tile, flags.half, reading)
    with OutputFolder(record, Audience(inputs, flags.out), os.path.abspath(source.path), digest, options) as out:
        targets = {tag: each.target for tag, each in chain.items()}
        cases = translator.open_files(inputs, reading)
        jobs = plan_jobs(inputs, cases, record, targets, PHOTO_SUFFIXES.get(flags.format))
        if not jobs:
            raise UsageError(f"there are no images in {', '.join(map(str, flags.inputs))}.")
        if flags.skip_existing:
            before, jobs = len(jobs), [job for job in with_progress(jobs, len(jobs), "Checking") if not out.has(job)]
            log.info("Skipping %d that are there already.", before - len(jobs))
        translator.warn_of_shrinking([job.reader for job in jobs if job.reader], flags.scale)
        log.info("Translating %d image(s) with %s of %s", len(jobs), direction, source)
        single = [job for job in jobs if job.reader is None or job.reader.is_plain]
        files = JobRunner(list(chain.values()), flags.scale, flags.tile, out)
        with contextlib.closing(files.pictures(single)) as results:
            done = sum(with_progress(results, len(single), "Translating"))
        done += sum(files.in_parts(job) for job in jobs if job.reader and not job.reader.is_plain)
    log.info("Wrote %d of %d to %s", done, len(jobs) + unsupported, flags.out)
    translator.warn_if_worse()
    return int(done < len(jobs) + unsupported)
