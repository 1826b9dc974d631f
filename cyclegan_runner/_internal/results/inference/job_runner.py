"""Reads, translates and writes files. A bad file is reported, and stops no other."""

import contextlib
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.results.inference.advice import for_translating
from cyclegan_runner._internal.results.inference.jobs import Job
from cyclegan_runner._internal.results.inference.order import Order
from cyclegan_runner._internal.results.inference.outputs import OutputFolder
from cyclegan_runner._internal.results.inference.restraint import Restraint
from cyclegan_runner._internal.results.inference.steps import Steps
from cyclegan_runner._internal.services.pictures.decoded import ImageError, decoding
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.reader import Picture

_THREADS = 3  # One small image does not keep the cores busy, and reading and writing take time too.
_MAX_HELD_BYTES = 2**26  # How much one thread holds while it fills a batch.
_FAULTS = (ImageError, OSError, ValueError, MemoryError)


class JobRunner:
    """Runs the jobs of `translate`, and writes their results to the output folder."""

    def __init__(self, chain: list[Steps], order: Order, out: OutputFolder) -> None:
        """Takes a `chain` of translators, all of whose results are written.

        Each translates the result of the one before. One that maps errors takes the original input instead.
        """
        self._chain, self._order, self._out = chain, order, out

    def run(self, jobs: list[Job]) -> list[Job]:
        """Runs the jobs, and returns those that have succeeded."""
        single = [job for job in jobs if job.reader is None or job.reader.is_plain]
        with contextlib.closing(self._pictures(single)) as results:
            done = list(with_progress(results, len(single), "Translating"))
        done += [self._in_parts(job) for job in jobs if job.reader and not job.reader.is_plain]
        return [job for job in done if job]

    def _pictures(self, jobs: list[Job]) -> Generator[Job | None, None, None]:
        """Translates single pictures, several at a time. Yields each job or, if it has failed, None. In any order."""
        size = self._chain[0].batch_size
        threads = ThreadPoolExecutor(_THREADS)
        try:
            for results in threads.map(self._some, (jobs[first : first + size] for first in range(0, len(jobs), size))):
                yield from results
        finally:
            threads.shutdown(cancel_futures=True)

    def _in_parts(self, job: Job) -> Job | None:
        """Translates a volume, video, scene or slide, and writes each part as it is made."""
        try:
            reader = job.opened()
            if isinstance(reader, Canvas):
                reader.refuse_if_too_wide()
            self._chain[0].check(reader, self._order.scale)
            with self._out.making(job) as outputs, decoding():
                for translator, paths, before in zip(self._chain, outputs, [None, *outputs], strict=False):
                    if translator.maps_errors:
                        reader = job.opened()
                    elif before:
                        own = reader.reading
                        reading = translator.reading(own.max_megapixels)
                        reading = replace(reading, slice_axis=own.slice_axis, keep_metadata=own.keep_metadata)
                        reader = next(iter(open_all(before, reading).values())) or open_file(before[0], reading)
                    slabs = translator.run(reader, self._order.scale, self._order.tile)
                    slabs = slabs if before else translator.held_back(slabs, reader, self._restraint(job))
                    translator.write(slabs, reader, paths)
        except _FAULTS as error:
            return _failed(job, error)
        return job

    def _some(self, jobs: list[Job]) -> list[Job | None]:
        results: list[Job | None] = []
        held: list[tuple[Job, Picture]] = []
        for job in jobs:
            try:
                picture = job.opened().picture()
                self._chain[0].check(picture, self._order.scale)
                held.append((job, picture))
            except _FAULTS as error:
                results.append(_failed(job, error))
            if held and (job is jobs[-1] or sum(picture.values.nbytes for _, picture in held) > _MAX_HELD_BYTES):
                results, held = results + self._together(held), []
        return results

    def _together(self, held: list[tuple[Job, Picture]]) -> list[Job | None]:
        chain = [translator.as_deep_as(held[0][1]) for translator in self._chain]
        if any(self._chain[0].as_deep_as(picture).target != chain[0].target for _, picture in held):
            return [self._together([one])[0] for one in held]
        stages = [[picture for _, picture in held]]
        try:
            for translator in chain:
                inputs = stages[0 if translator.maps_errors else -1]
                results, stage = translator.run_together(inputs, self._order.scale, self._order.tile), []
                for (job, _), picture, values in zip(held, inputs, results, strict=True):
                    if translator is chain[0]:
                        translator.check_result(picture, values, self._order.scale)
                        [values] = translator.held_back(iter([values]), picture, self._restraint(job))
                    stage.append(replace(picture, values=values))
                stages.append(stage)
        except _FAULTS as error:  # Try them one by one, to find the picture that has caused it.
            return [self._together([one])[0] for one in held] if len(held) > 1 else [_failed(held[0][0], error)]
        return [self._write(job, chain, images) for (job, _), *images in zip(held, *stages[1:], strict=True)]

    def _restraint(self, job: Job) -> Restraint:
        return replace(self._order.restraint, mask=job.mask)

    def _write(self, job: Job, chain: list[Steps], images: list[Picture]) -> Job | None:
        try:
            with self._out.making(job) as outputs:
                for translator, paths, image in zip(chain, outputs, images, strict=True):
                    translator.write(iter([image.values]), job.opened(), paths)
        except _FAULTS as error:
            return _failed(job, error)
        return job


def _failed(job: Job, error: Exception) -> Job | None:
    log.error("%s: %s", getattr(error, "file", None) or job.source, for_translating(error))
    return None
