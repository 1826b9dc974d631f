"""Translates files into a folder: each variant of each input, and a labelled set's annotations along with them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cyclegan_runner._internal.ground.log.console import NewWarnings, log, with_progress
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.inference.job_runner import JobRunner
from cyclegan_runner._internal.results.inference.jobs import Job, fitting, plan_jobs
from cyclegan_runner._internal.results.inference.labelled_set import LabelledSet, Result
from cyclegan_runner._internal.results.inference.order import Order
from cyclegan_runner._internal.results.inference.outputs import OutputFolder
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.results.inference.restraint import masks_for
from cyclegan_runner._internal.results.inference.steps import Steps
from cyclegan_runner._internal.services.dataset.inputs import Inputs, readers_among
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.enlarged import Enlarged
from cyclegan_runner._internal.services.pictures.formats.photo import Converted
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner.utils.errors import UsageError

Chain = dict[str, Steps]  # One variant's translators, by the tags that their results get in their names.


class Outcome(NamedTuple):
    """The results' files, and how many inputs or annotation files have failed."""

    files: list[Path]
    failures: int


def translate_files(
    translator: Steps,
    given: list[Path],
    inputs: dict[Path, Path],
    record: Record,
    order: Order,
    further: Mapping[str, Steps] = {},
    skip_existing: bool = False,
) -> Outcome:
    """Translates all inputs. A bad one is named, and stops no other.

    Args:
        translator: The model.
        given: The files and folders that the user has named.
        inputs: What `find_inputs` has found in those.
        record: The output folder's.
        order: The user's options.
        further: The translators for the way back and for the uncertainty, by their tags.
        skip_existing: Leave out the results that are there already.
    """
    chains, folder = _chains(translator, order, further), record.file.parent
    labelled = _labelled_set(translator, given, inputs, record)
    audience = Audience([*inputs, *(labelled.texts if labelled else ())], folder)
    if labelled and further:
        raise UsageError(
            f"{flag('cycle')} and {flag('uncertainty')} would put pictures without labels into the labelled set. "
            "Give its folder of pictures alone."
        )
    inputs = _to_translate(inputs, translator, given, labelled, order)
    if not (cases := translator.open_files(inputs, order.reading)):
        raise UsageError(f"there are no images in {', '.join(map(str, given))}.")
    plans, done, wanted, there = _plans(chains, inputs, cases, record, order), 0, 0, list[Job]()
    options = order.for_the_record(translator.card.direction, translator.half)
    once = NewWarnings()  # Each variant checks the same inputs.
    for chain, jobs in zip(chains, plans, strict=True):
        digest = "+".join(each.sha256() for each in chain.values() if not each.maps_errors)
        with once, OutputFolder(record, audience, translator.model_path, digest, options) as out:
            todo = _not_yet_done(jobs, out) if skip_existing else jobs
            if chain is chains[0]:
                translator.warn_of_shrinking([job.reader for job in todo if job.reader], order.scale)
                times = f", in {len(chains)} variants" if len(chains) > 1 else ""
                log.info(
                    "Translating %d image(s) with %s of %s%s",
                    len(todo),
                    options["direction"],
                    translator.model_name,
                    times,
                )
            made = JobRunner(list(chain.values()), order, out).run(todo)
        failed = {job.source for job in todo} - {job.source for job in made}
        there += [job for job in jobs if job.source not in failed]
        done, wanted = done + len(made), wanted + len(todo)
    log.info("Wrote %d of %d to %s", done, wanted, folder)
    failures = wanted - done
    if labelled:
        with OutputFolder(record, audience, "", "", {}) as out:
            failures += labelled.carry_over(_results(there), out)
    return Outcome([folder / name for job in there for name in job.files], failures)


def translate_case(translator: Steps, paths: Sequence[Path], record: Record, order: Order) -> list[Path]:
    """Translates the files of one case, and returns its results' files. A bad input raises an ImageError."""
    chains, folder = _chains(translator, order, {}), record.file.parent
    reader, inputs = translator.open_case(paths, order.reading), {path: Path(path.name) for path in paths}
    if order.reading.seconds and not reader.format.is_video:
        raise ImageError("is no video, so it has no seconds")
    options, written = order.for_the_record(translator.card.direction, translator.half), []
    plans, audience = _plans(chains, inputs, {reader.path: reader}, record, order), Audience(paths, folder)
    with NewWarnings():
        for chain, [job] in zip(chains, plans, strict=True):
            [one], own = chain.values(), replace(order, restraint=replace(order.restraint, mask=job.mask))
            with (
                OutputFolder(record, audience, one.model_path, one.sha256(), options) as out,
                out.making(job) as [places],
            ):
                one.translate_into(places, job.opened(), own)
            written += [folder / name for name in job.files]
    return written


def _chains(translator: Steps, order: Order, further: Mapping[str, Steps]) -> list[Chain]:
    for each in (translator, *further.values()):
        each.check_order(order)
    return [
        {tag: translator.given(variant)}
        | {tag + ending: each.given(variant) if each.maps_errors else each for ending, each in further.items()}
        for tag, variant in order.variant.several(order.variants, translator.saved).items()
    ]


def _labelled_set(translator: Steps, given: list[Path], inputs: dict[Path, Path], record: Record) -> LabelledSet | None:
    """Returns the given folder as a labelled set, if it is one. For some models, masks are the very inputs."""
    if translator.patterns or translator.source.is_labels:
        return None
    for folder in filter(Path.is_dir, given):
        if found := LabelledSet(folder, [path for path, name in inputs.items() if path == folder / name], record):
            if len(given) > 1 or folder.resolve() == record.file.parent.resolve():
                raise UsageError(
                    f"{folder} is a labelled set. Give it as the only input, with another folder as {flag('out')}."
                )
            found.name_faults()
            return found
    return None


def _to_translate(
    inputs: dict[Path, Path], translator: Steps, given: list[Path], labelled: LabelledSet | None, order: Order
) -> dict[Path, Path]:
    """Leaves out the masks, and the files whose names do not fit the model."""
    if labelled:
        inputs = {path: inputs[path] for path in labelled.pictures}
    if order.restraint.mask:
        masks = Path(order.restraint.mask).expanduser().resolve()
        inputs = {path: name for path, name in inputs.items() if not path.resolve().is_relative_to(masks)} or inputs
    return fitting(inputs, given, translator.patterns, translator.card) if translator.patterns else inputs


def _plans(
    chains: list[Chain], inputs: dict[Path, Path], cases: Inputs, record: Record, order: Order
) -> list[list[Job]]:
    """Returns each variant's jobs."""
    mask, names = order.restraint.mask, {path: inputs[path] for path in readers_among(cases)}
    masks = masks_for(names, Path(mask).expanduser()) if mask else {}
    targets = ({tag: each.target for tag, each in chain.items()} for chain in chains)
    plans = (plan_jobs(inputs, cases, record, each, order.suffix) for each in targets)
    return [[replace(job, mask=masks.get(job.source)) for job in jobs] for jobs in plans]


def _not_yet_done(jobs: list[Job], out: OutputFolder) -> list[Job]:
    left = [job for job in with_progress(jobs, len(jobs), "Checking") if not out.has(job)]
    log.info("Skipping %d that are there already.", len(jobs) - len(left))
    return left


def _results(jobs: list[Job]) -> dict[Path, Result]:
    results: dict[Path, Result] = {}
    for job in jobs:
        reader = job.opened()
        empty = Result([], _as_stored(reader).plane_shape, reader.plane_shape)
        results.setdefault(job.source, empty).names.append(os.path.basename(job.files[0]))
    return results


def _as_stored(reader: Reader) -> Reader:
    """Returns the reader without the enlargement that the model may need."""
    if isinstance(reader, Enlarged):
        return reader.source
    return _as_stored(reader.source) if isinstance(reader, Converted) else reader
