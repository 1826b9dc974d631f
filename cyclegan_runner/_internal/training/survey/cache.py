"""Makes room for decoded volumes. One that is not in memory is read, and aligned, anew for each sample."""

import math
from pathlib import Path

from cyclegan_runner._internal.ground.config.limits import machine_memory
from cyclegan_runner._internal.services.cluster.launcher import find_place
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.training.survey.choices import Choices


def choose_cache(choices: Choices, a: Profile, b: Profile) -> None:
    wanted = math.ceil(1.3 * (_bytes_of(a) + _bytes_of(b)) / 1e6)  # With room for masks.
    if wanted <= (given := choices.config.dataset.cache_megabytes):
        return
    if choices.config.exp.auto:
        # Each rank has a cache of its own, and each of the other GPUs may be running another job.
        processes = max(2, find_place().local_size, len(list(Path("/dev").glob("nvidia[0-9]*"))))
        room = max(given, machine_memory() // 2 // processes // 10**6)
        choices.choose("The volumes are kept in memory", {"dataset.cache_megabytes": min(wanted, room)})
    if wanted > choices.config.dataset.cache_megabytes:
        choices.note(f"Not all volumes fit in the cache, which is slow. They need dataset.cache_megabytes={wanted}")


def _bytes_of(domain: Profile) -> int:
    volumes = [reader for reader in domain.readers if len(reader.grid.shape) == 3]
    values = sum(reader.plane_count * math.prod(reader.plane_shape) * reader.channels for reader in volumes)
    return values and values * max((sample.values.itemsize for sample in domain.samples), default=0)
