"""Refuses settings that would exhaust the machine. These checks never keep a stored run from being opened."""

import contextlib
import math
import operator
import os
import sys
from collections.abc import Container
from pathlib import Path

import psutil

from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.methods.method import Method
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

_MOST = {
    "model.generator.filters": 4096,
    "model.discriminator.filters": 4096,
    "model.generator.blocks": 200,
    "model.discriminator.layers": 20,
    "trainer.gen_steps": 100,
    "trainer.dis_steps": 100,
    "trainer.batch_size": 65_536,
    "dataset.data_loader.num_proc": 1024,
}
_MOST_DEVICES = 64
_CGROUPS = Path("/sys/fs/cgroup")


def refuse_absurd_counts(config: Config, changed: Container[str] | None = None) -> None:
    """Raises a UsageError if a count, such as of filters or devices, is far beyond any real use.

    A resume passes the keys that have `changed`, so that values which the run has trained with are not refused.
    """
    for key, most in _MOST.items():
        value = operator.attrgetter(key)(config)
        if value != "auto" and value > most and (changed is None or key in changed):
            raise UsageError(f"{key} is {value}, over the limit of {most}. Lower it.")
    if not config.trainer.use_horovod and config.trainer.n_gpus > _MOST_DEVICES:
        raise UsageError(f"{flag('gpus')} is {config.trainer.n_gpus}, over the limit of {_MOST_DEVICES}. Lower it.")


def refuse_if_images_are_too_large(config: Config, method: Method) -> None:
    """Raises a UsageError if the batches that are read ahead, or the image pool, would not fit in memory.

    Their sizes can be known before TensorFlow loads.
    """
    sample = 4 * math.prod(config.dataset.patch) * sum(map(config.dataset.channels_of, "ab"))
    sizes = "dataset.image_size", "dataset.channels"
    if not is_plugin(config.dataset.data_loader.type):
        batches = 3 * config.trainer.batch_size * sample
        refuse_if_over_memory(config, "the images of a step", batches, "trainer.batch_size", *sizes)
    if "trainer.fake_pool_size" in method.keys:
        pool = config.trainer.fake_pool_size * sample
        refuse_if_over_memory(config, "the image pool", pool, "trainer.fake_pool_size", *sizes)


def refuse_if_over_memory(config: Config, what: str, least_bytes: int, *keys: str) -> None:
    """Raises a UsageError that names the `keys` to lower, if `what` needs more memory than the machine has.

    Only the host's memory counts: a GPU that is too small fails at once, and harms nothing else.
    """
    if least_bytes > (memory := machine_memory()):
        values = ", ".join(f"{key} ({operator.attrgetter(key)(config)})" for key in keys)
        raise UsageError(
            f"{what} would take over {least_bytes // 10**9:,} GB of memory, and this machine has "
            f"{memory / 1e9:.0f} GB. Lower {'one of ' if len(keys) > 1 else ''}{values}."
        )


def machine_memory() -> int:
    """Returns this machine's memory in bytes, or the limit of a container or of a scheduler's job, plus swap."""
    sizes = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):
        groups = os.fsdecode(Path("/proc/self/cgroup").read_bytes()).splitlines()
        own = [Path(line.split(":", 2)[2].lstrip("/")) for line in groups]
        for group in (each for path in own for each in (path, *path.parents)):
            for file in (_CGROUPS / group / "memory.max", _CGROUPS / "memory" / group / "memory.limit_in_bytes"):
                with contextlib.suppress(OSError, ValueError):
                    sizes.append(int(file.read_text()))
    return min(min(sizes) + psutil.swap_memory().total, _slurm_memory() or sys.maxsize)


def _slurm_memory() -> int:
    """Returns the bytes that a SLURM job has on this node, or 0. Some sites enforce that without a cgroup."""
    texts = (os.environ.get(f"SLURM_{name}", "") for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"))
    for_node, for_cpu, cpus = (int(text) if text.isdecimal() else 0 for text in texts)
    return (for_node or for_cpu * cpus) * 2**20
