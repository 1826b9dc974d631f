"""Refuses a launch that could only eat the machine. Opening a stored run never comes here.

The sizes are lower bounds, so nothing that would fit is refused.
"""

import contextlib
import math
import operator
from collections.abc import Container
from pathlib import Path

import psutil

from cyclegan_runner._internal.ground.config.methods import METHODS
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config, DiscriminatorConfig, GeneratorConfig

# Each of these costs layers, threads or copies of the graph, however small the tensors are.
_MOST = {
    "model.generator.blocks": 200,
    "model.discriminator.layers": 20,
    "trainer.gen_steps": 100,
    "trainer.dis_steps": 100,
    "trainer.batch_size": 65_536,
    "dataset.data_loader.num_proc": 1024,
}
_MOST_DEVICES = 64
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def refuse_absurd_counts(config: Config, changed: Container[str] | None = None) -> None:
    """A resume passes the keys that have `changed`: what a run has trained with stands."""
    for key, most in _MOST.items():
        value = operator.attrgetter(key)(config)
        if value != "auto" and value > most and (changed is None or key in changed):
            raise UsageError(f"{key} is {value}, over the limit of {most}. Lower it.")
    if not config.trainer.use_horovod and config.trainer.n_gpus > _MOST_DEVICES:
        raise UsageError(f"--gpus is {config.trainer.n_gpus}, over the limit of {_MOST_DEVICES}. Lower it.")


def refuse_if_over_memory(config: Config, on_cpu: bool = False) -> None:
    """Counts host memory alone: a GPU that is too small fails at once, and harms nothing else."""
    needs, memory = _least_bytes(config, on_cpu), machine_memory()
    if sum(needs.values()) > memory:
        what, keys = max(needs, key=needs.__getitem__)
        values = ", ".join(f"{key} ({operator.attrgetter(key)(config)})" for key in keys)
        raise UsageError(
            f"{what} would take over {sum(needs.values()) // 10**9:,} GB of memory, and this machine has "
            f"{memory / 1e9:.0f} GB. Lower {'one of ' * (len(keys) > 1)}{values}."
        )


def machine_memory() -> int:
    """In bytes, with swap; or a container's limit."""
    sizes = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_text()))
    return min(sizes) + psutil.swap_memory().total


def generator_parameters(settings: GeneratorConfig) -> int:
    """The weights of a built-in generator's inner convolutions."""
    if settings.model == "unet":
        return 2 * _of_4x4_convolutions(settings.filters, settings.blocks)
    if settings.model == "projected":
        return 9 * settings.filters**2 * (16 + 16 + 9 + 4)
    return 9 * settings.filters**2 * (20 + 32 * settings.blocks)


def discriminator_parameters(settings: DiscriminatorConfig) -> int:
    """The weights of a built-in discriminator's inner convolutions."""
    if settings.model == "projected":
        return 4 * 9 * 2 * settings.filters**2
    return _of_4x4_convolutions(settings.filters, settings.layers + 1)


def _of_4x4_convolutions(filters: int, levels: int) -> int:
    return sum(16 * filters**2 * min(2**level, 8) * min(2 ** (level + 1), 8) for level in range(levels - 1))


def _least_bytes(config: Config, on_cpu: bool) -> dict[tuple[str, tuple[str, ...]], int]:
    """By what needs them, and the keys that decide how many."""
    dataset, model, trainer = config.dataset, config.model, config.trainer
    pixels, channels = math.prod(dataset.crop), sum(map(dataset.channels_of, "ab"))
    sizes = ("dataset.image_size", "trainer.batch_size")
    needs: dict[tuple[str, tuple[str, ...]], int] = {}
    keys: tuple[str, ...]
    if not is_plugin(dataset.data_loader.type):  # Three batches are read ahead.
        needs["the images of a step", (*sizes, "dataset.channels")] = 3 * 4 * trainer.batch_size * pixels * channels
    if model.structure not in METHODS:
        return needs
    directions = passes = 1
    if model.structure == "cyclegan":
        directions, passes = 2, 4 if model.generator.recons_weight else 2
        keys = ("trainer.fake_pool_size", "dataset.image_size", "dataset.channels")
        needs["the image pool", keys] = 4 * trainer.fake_pool_size * pixels * channels
    per_weight = directions * 4 * (4 if on_cpu else 1)  # With its gradient and the optimizer's two moments.
    if not is_plugin(model.generator.model):
        keys = ("model.generator.filters", "model.generator.blocks")
        needs["the generator", keys] = per_weight * generator_parameters(model.generator)
        if on_cpu:
            kept = 4 if trainer.recompute else passes * (4 + model.generator.blocks // 2)
            maps = (
                1 if model.generator.model in ("unet", "projected") else kept
            )  # In units of the first layer's output.
            activations = 4 * trainer.batch_size * pixels * model.generator.filters * maps
            needs["a step on the CPU", (*sizes, "model.generator.filters")] = activations
    if not is_plugin(model.discriminator.model):
        weights = discriminator_parameters(model.discriminator)
        needs["the discriminator", ("model.discriminator.filters",)] = per_weight * weights
    return needs
