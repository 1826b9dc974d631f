"""The rules of `extends: auto`. docs/auto.md has them as tables."""

import contextlib
import math
import os
import subprocess
from dataclasses import dataclass
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.methods import unet_halvings
from cyclegan_runner._internal.services.downloads.hub import DINOV2, RESNET18, HubModel
from cyclegan_runner._internal.training.survey.choices import Choices
from cyclegan_runner._internal.training.survey.domain import Domain
from cyclegan_runner._internal.training.survey.pairing import contents_match, names_match
from cyclegan_runner._internal.training.survey.regression import choose_patch, regression_recipe
from cyclegan_runner._internal.training.survey.scale import typical_pixel
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config


@dataclass(frozen=True)
class Size:
    """How large a recipe may be, on a device and in a time."""

    name: str
    crop: int
    width: int  # Multiplies each method's filters.
    epochs: int  # Without `trainer.minutes`, a run has so many, each of at least `steps`.
    steps: int
    scorings: int
    scored_images: int


QUICK_CPU = Size("a short run on the CPU", crop=64, width=1, epochs=20, steps=200, scorings=2, scored_images=32)
CPU = Size("the CPU", crop=128, width=1, epochs=20, steps=200, scorings=3, scored_images=100)
SMALL_GPU = Size("a small GPU or a short run", crop=128, width=2, epochs=100, steps=500, scorings=5, scored_images=200)
GPU = Size("a GPU", crop=256, width=2, epochs=100, steps=500, scorings=10, scored_images=500)
# Texture needs room and time. With less, the painter translates no better, and leaves a fine grid on flat areas.
_PIXELS_TO_PAINT, _MINUTES_TO_PAINT = 128, 10
_SCORING_SHARE, _FEWEST_SCORED = 0.05, 32
_DINOV2_SECONDS = {1: 0.19, 2: 0.02}  # For an image, by `Size.width`: measured on one core, and guessed for a GPU.


def choose_method(choices: Choices, a: Domain, b: Domain) -> None:
    if not choices.is_open("model.structure"):
        return
    settings, is_told = choices.config.dataset, not choices.is_open("dataset.match")
    is_colour_photos = a.is_photos and b.is_photos and settings.channels == 3
    is_measured = "b" not in settings.labels and bool(settings.range_choice("b") or not b.is_photos)
    for_pairs = {"model.structure": "regression" if is_measured else "pix2pix"}
    if settings.data_loader.type == "paired":
        choices.choose("Each image is a pair", for_pairs)
    elif settings.pairs_a:
        choices.note("Only some files are paired, so the method is cyclegan")
    elif names_match(a, b) and choices.is_open("dataset.data_loader.type") and (is_told or contents_match(a, b)):
        choices.choose("Files of the same name show the same thing", for_pairs)
    elif is_colour_photos and _can_get(choices, RESNET18, choices.config.model.features):
        has_time = (choices.config.trainer.minutes or math.inf) >= _MINUTES_TO_PAINT
        method = "painter" if has_time and _largest_crop(a, b) >= _PIXELS_TO_PAINT else "projected"
        choices.choose("The photos are not paired", {"model.structure": method})
    else:
        choices.note("The files are not paired, so the method is cyclegan")
        if a.is_scans and b.is_scans:
            choices.note(
                "It keeps bright tissue bright. For T1 → T2 and the like, put a few pairs in pairsA and pairsB"
            )


def choose_size(choices: Choices, a: Domain, b: Domain, cpu: bool) -> Size:
    config, gpu = choices.config, None if cpu else _weakest_gpu()
    minutes = config.trainer.minutes or math.inf
    if gpu is None:
        size = QUICK_CPU if minutes < 20 else CPU
    else:
        size = SMALL_GPU if gpu.gigabytes < 8 or minutes < 20 else GPU
    if gpu and gpu.has_bfloat16:
        choices.choose("The GPU has fast 16-bit arithmetic", {"trainer.precision": "mixed_bfloat16"})
    if config.model.structure == "regression":
        # In the time that a CPU has, many small crops teach more than a few large ones.
        room = _largest_crop(a, a) // (2 if size.width == 1 else 1)
        choose_patch(choices, a, b, max(32, min(size.crop, room)), affords_3d=size is GPU)
        choices.choose(f"The network is sized for {size.name}", regression_recipe(choices, size.width))
        return size
    largest = max(size.crop, _PIXELS_TO_PAINT) if config.model.structure == "painter" else size.crop
    side = max(32, min(largest, _largest_crop(a, b)))
    crop = (side, side) if choices.is_open("dataset.image_size") else config.dataset.crop
    values = {"dataset.image_size": side, **_networks(config, size, crop)}
    if a.is_photos and a.short_side < 1.2 * min(crop):
        values["dataset.data_loader.random_fit_max_ratio"] = 1
    if not a.is_photos and typical_pixel(a) and typical_pixel(b) and a.short_side <= 8 * min(crop):
        values["dataset.data_loader.fit_resize"] = False
    choices.choose(f"The networks and the crop are sized for {size.name}", values)
    return size


def _largest_crop(a: Domain, b: Domain) -> int:
    """The largest power of two that a typical picture of each domain nearly holds, at the coarser one's scale."""
    sides, pixels = np.array([a.short_side, b.short_side]), [typical_pixel(a) or 0, typical_pixel(b) or 0]
    if all(pixels) and not a.is_photos:
        sides *= np.divide(pixels, max(pixels))
    return int(2 ** int(math.log2(max(1, 1.15 * sides.min()))))


def _networks(config: Config, size: Size, crop: tuple[int, int]) -> dict[str, Any]:
    wide, layers = size.width, 3 if min(crop) > 64 else 2
    stages = 3 if size is QUICK_CPU else 4  # The fourth pays only after some 3,000 steps.
    recipes: dict[str, tuple[dict[str, Any], dict[str, Any], int]] = {  # The generator, the discriminator, the batch.
        "projected": (
            {"filters": 16 * wide, "lr": 0.002 / wide},
            {"filters": 32 * wide, "lr": 0.002 / wide},
            8 if wide > 1 or min(crop) <= 64 else 4,
        ),
        "painter": (
            {"filters": 16 * wide, "lr": 0.002 / wide, "stages": stages},
            {"filters": 32 * wide, "lr": 0.002 / wide, "stages": stages},
            8 if wide > 1 else 2,
        ),
        "pix2pix": (
            {"filters": 16 * wide**2, "lr": 0.0008 / wide**2, "dropout": False}
            | ({"blocks": max(2, unet_halvings(crop) - 2)} if wide == 1 else {}),
            {"filters": 16 * wide**2, "layers": layers},
            4,
        ),
        "cyclegan": (
            {
                "model": "light",
                "filters": 24 * wide,
                "blocks": 2 if wide == 1 else 6,
                "lr": 0.0006 / wide,
                "recons_weight": 5,
                "identity_weight": 0,
            },
            {"filters": 24 * wide, "layers": layers, "lr": 0.0006 / wide},
            1,
        ),
    }
    if config.model.structure not in recipes:  # The user has chosen it, and it keeps its own defaults.
        return {}
    generator, discriminator, batch = recipes[config.model.structure]
    # Only this generator has a 3-D form. It also turns a contrast round, which a skip and instance norms resist.
    if config.dataset.is_3d or config.dataset.pairs_a:
        generator |= {"model": "plain_unet", "filters": 16 * wide, "blocks": 1 + wide, "lr": 0.001 / wide**2}
    trainer = {"batch_size": batch, "average": "ema", "average_decay": 0.98 if wide == 1 else 0.995}
    return tree.flatten({"model": {"generator": generator, "discriminator": discriminator}, "trainer": trainer})


def choose_length(choices: Choices, size: Size, a: Domain, b: Domain) -> None:
    config = choices.config
    if config.trainer.minutes or not choices.is_open("trainer.num_epochs"):
        return
    images = max(len(each.files.names) + sum(r.plane_count - 1 for r in each.readers) for each in (a, b))
    is_short = images * config.dataset.crops_per_image < size.steps * config.trainer.batch_size
    steps = {"trainer.steps_per_epoch": size.steps} if is_short or a.is_scenes or b.is_scenes else {}
    choices.choose("No --minutes are given", {"trainer.num_epochs": size.epochs, **steps})


def choose_scoring(choices: Choices, size: Size, b: Domain, has_held_out: bool) -> None:
    config, is_open = choices.config, choices.is_open
    is_asked_for, is_paired = not is_open("evaluation.freq"), config.dataset.data_loader.type == "paired"
    if is_asked_for and not config.evaluation.freq:
        return
    if not (is_asked_for or has_held_out):
        choices.note("There are too few cases to hold any out, so there are no scores")
        return
    schedule = {
        "evaluation.freq": math.ceil(config.trainer.num_epochs / size.scorings),
        "evaluation.max_images": size.scored_images,
    }
    affordable = _affordable_images(config, size)
    has_time = affordable >= _FEWEST_SCORED
    if not all(is_open(f"evaluation.{key}") for key in ("metric", "features", "inception")):
        choices.choose("Held-out images are scored", schedule)
    elif is_paired and not config.evaluation.features:
        choices.choose("Whole held-out cases are scored against their truth", schedule | {"evaluation.max_images": 200})
    elif (b.is_photos or not is_paired) and (has_time or is_asked_for) and _can_get(choices, DINOV2, DINOV2.default):
        fewer = {"evaluation.max_images": max(_FEWEST_SCORED, min(size.scored_images, affordable))}
        choices.choose("Held-out images are scored by their features", schedule | fewer)
    elif is_paired:
        by_pixels = {"evaluation.metric": "mae", "evaluation.features": None, "evaluation.max_images": 200}
        choices.choose("Held-out pairs are scored against their true images", schedule | by_pixels)
    elif not has_time:
        choices.note("Scores would take too much of the time, so they are left to `evaluate`")


def _affordable_images(config: Config, size: Size) -> int:
    """DINOv2 sees both domains' real images once, and each direction's results at each scoring."""
    passes = 2 + size.scorings * (2 if config.model.structure == "cyclegan" else 1)
    minutes = config.trainer.minutes or (20 if size is CPU else 200)
    return int(_SCORING_SHARE * 60 * minutes / _DINOV2_SECONDS[size.width] / passes)


def _can_get(choices: Choices, weights: HubModel, where: str) -> bool:
    try:
        weights.find(where)
    except UsageError:
        if not choices.is_open(weights.key):
            raise
        choices.note(f"{where} cannot be downloaded, so this run does without it (`download {weights.name}` gets it)")
        return False
    return True


@dataclass(frozen=True)
class _Gpu:
    gigabytes: float
    has_bfloat16: bool


def _weakest_gpu() -> _Gpu | None:
    """It asks nvidia-smi, since CUDA must not start before a launch has chosen its devices."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    command = ["nvidia-smi", "--query-gpu=memory.total,compute_cap", "--format=csv,noheader,nounits"]
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError):
        rows = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
        megabytes, generation = np.min([list(map(float, row.split(","))) for row in rows], axis=0)
        return _Gpu(megabytes / 1000, generation >= 8)
    return None
