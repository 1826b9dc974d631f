"""Reads, translates and writes files. A bad file is reported, and stops no other."""

import itertools
from collections.abc import Generator as Stream
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.log.progress_lines import with_progress
from cyclegan_runner._internal.results.inference.bands import translated_bands
from cyclegan_runner._internal.results.inference.cautions import RangeWatch
from cyclegan_runner._internal.results.inference.generator import Generator, Scale
from cyclegan_runner._internal.results.inference.jobs import Job
from cyclegan_runner._internal.results.inference.outputs import OutputFolder
from cyclegan_runner._internal.services.images.decoded import ImageError, decoding
from cyclegan_runner._internal.services.images.formats.canvas import Canvas
from cyclegan_runner._internal.services.images.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.images.formats.reader import Reader

_THREADS = 3  # One small image does not keep the cores busy, and reading and writing take time too.
_MAX_HELD_BYTES = 2**26  # Of a thread's images that wait for their batch to fill.
_FAULTS = (ImageError, OSError, ValueError, MemoryError)


class FileTranslator:
    def __init__(self, chain: list[Generator], scale: Scale, tile: int | None, out: OutputFolder) -> None:
        """Each of `chain` takes the result of the one before, and writes one of a job's outputs."""
        self._chain, self._scale, self._tile, self._out = chain, scale, tile, out
        self._ranges = RangeWatch(chain[0].source)

    def pictures(self, jobs: list[Job]) -> Stream[bool, None, None]:
        """Translates single pictures, several at a time. Yields, once for each job, whether one succeeded."""
        size = self._chain[0].batch_size
        threads = ThreadPoolExecutor(_THREADS)
        try:
            for results in threads.map(self._some, (jobs[first : first + size] for first in range(0, len(jobs), size))):
                yield from results
        finally:
            threads.shutdown(cancel_futures=True)

    def in_parts(self, job: Job) -> bool:
        """Translates a volume, video, scene or slide, and writes each part as it is made."""
        try:
            reader = job.opened()
            if isinstance(reader, Canvas):
                reader.refuse_if_too_wide()
            self._ranges.look_at(reader)
            with self._out.making(job) as outputs, decoding():
                for generator, paths, before in zip(self._chain, outputs, [None, *outputs], strict=False):
                    if before:
                        reading = generator.reading(reader.reading.max_megapixels)
                        reader = next(iter(open_all(before, reading).values())) or open_file(before[0], reading)
                    reader.write(paths, self._parts(reader, generator), generator.target)
        except _FAULTS as error:
            return _failed(job, error)
        return True

    def _parts(self, reader: Reader, generator: Generator) -> Iterator[np.ndarray]:
        if isinstance(reader, Canvas):
            yield from translated_bands(reader, generator, self._scale, self._tile)
            return
        planes = with_progress(reader.planes(), reader.count, reader.path.name)
        while batch := list(itertools.islice(planes, generator.batch_size)):
            yield from generator.many(batch, self._scale, self._tile, [reader] * len(batch))

    def _some(self, jobs: list[Job]) -> list[bool]:
        results: list[bool] = []
        held: list[tuple[Job, np.ndarray]] = []
        for job in jobs:
            try:
                self._ranges.look_at(job.opened(), pixels := job.opened().plane())
                held.append((job, pixels))
            except _FAULTS as error:
                results.append(_failed(job, error))
            if held and (job is jobs[-1] or sum(pixels.nbytes for _, pixels in held) > _MAX_HELD_BYTES):
                results, held = results + self._together(held), []
        return results

    def _together(self, held: list[tuple[Job, np.ndarray]]) -> list[bool]:
        stages = [[pixels for _, pixels in held]]
        try:
            for generator in self._chain:
                stages.append(generator.many(stages[-1], self._scale, self._tile, [job.reader for job, _ in held]))
        except _FAULTS as error:  # One by one, to find whose fault it is.
            return [self._together([one])[0] for one in held] if len(held) > 1 else [_failed(held[0][0], error)]
        return [self._write(job, images) for (job, _), *images in zip(held, *stages[1:], strict=True)]

    def _write(self, job: Job, images: list[np.ndarray]) -> bool:
        try:
            with self._out.making(job) as outputs:
                for generator, paths, pixels in zip(self._chain, outputs, images, strict=True):
                    job.opened().write(paths, iter([pixels]), generator.target)
        except _FAULTS as error:
            return _failed(job, error)
        return True


def _failed(job: Job, error: Exception) -> bool:
    log.error("%s: %s", getattr(error, "file", None) or job.source, error)
    return False
