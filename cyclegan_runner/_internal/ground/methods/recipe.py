"""What a method's recipe for `extends: auto` is given, and the parts that recipes share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cyclegan_runner._internal.services.dataset.profile import Profile
    from cyclegan_runner.utils.schema import Config

Keys = Mapping[str, Any]  # Settings by dotted key.
SMALLEST_CROP = 32
_CORES_IN_A_GPU = 50  # A guess, on the low side.


@dataclass(frozen=True)
class Budget:
    """How large a run may be, on a device and in a time."""

    name: str
    crop: int
    width: int  # Multiplies each method's filters: 1 on a CPU, and 2 on a GPU.
    epochs: int  # The run's length without `trainer.minutes`. Each epoch has at least `steps` steps.
    steps: int
    scorings: int
    scored_images: int

    @property
    def usual_minutes(self) -> float:
        """About how long a run takes without `trainer.minutes`."""
        return 20 if self.width == 1 else 200


QUICK_CPU = Budget("a short run on the CPU", crop=64, width=1, epochs=20, steps=200, scorings=2, scored_images=32)
CPU = Budget("the CPU", crop=128, width=1, epochs=20, steps=200, scorings=3, scored_images=100)
SMALL_GPU = Budget("a small GPU or a short run", 128, width=2, epochs=100, steps=500, scorings=5, scored_images=200)
GPU = Budget("a GPU", crop=256, width=2, epochs=100, steps=500, scorings=10, scored_images=500)


@dataclass(frozen=True)
class Situation:
    """The device, the time and the data for which a `Method`'s `recipe` and `crop` choose settings.

    The runner makes one under `extends: auto`, and passes it to those functions.

    Example:
        def recipe(situation: Situation) -> dict[str, int]:
            return {"model.generator.filters": 16 * situation.width, "trainer.batch_size": 4}

    Attributes:
        config: The config, with all that has been chosen so far. For a `recipe`, that includes the crop.
        budget: How large the run may be on this device and in this time, such as its `crop` in pixels.
        a: What domain A's files hold, such as `is_photos` and a typical picture's `short_side` in pixels.
        b: The same for domain B.
        is_open: Takes a dotted key, and returns whether the user has left it to be chosen.
    """

    config: "Config"
    budget: Budget
    a: "Profile"
    b: "Profile"
    is_open: Callable[[str], bool]

    @property
    def width(self) -> int:
        """What to multiply the networks' filters by: 1 on a CPU, and 2 on a GPU."""
        return self.budget.width

    @property
    def core_minutes(self) -> float:
        """The work that the run can do, as minutes of a small CPU."""
        minutes = self.config.trainer.minutes or self.budget.usual_minutes
        return minutes * (1 if self.width == 1 else _CORES_IN_A_GPU)


def usual_crop(situation: Situation, wanted: int = 0) -> tuple[str, Keys]:
    """Chooses the budget's crop, or the `wanted` one if that is larger, as far as the pictures are large enough.

    Returns the reason, and the settings.
    """
    a, b = situation.a, situation.b
    side = max(SMALLEST_CROP, min(max(situation.budget.crop, wanted), largest_crop(a, b)))
    shortest = side if situation.is_open("dataset.image_size") else min(situation.config.dataset.crop)
    keys: dict[str, Any] = {"dataset.image_size": side}
    if a.is_photos and a.short_side < 1.2 * shortest:  # The usual zoom would enlarge them.
        keys["dataset.data_loader.random_fit_max_ratio"] = 1
    if not a.is_photos and a.typical_pixel and b.typical_pixel and a.short_side <= 8 * shortest:
        keys["dataset.data_loader.fit_resize"] = False
    return "The crop suits the pictures and the device", keys


def largest_crop(a: "Profile", b: "Profile") -> int:
    """Returns the largest power of two that a typical picture of each domain nearly holds, at the coarser scale."""
    pixel_a, pixel_b, sides = a.typical_pixel, b.typical_pixel, [a.short_side, b.short_side]
    if pixel_a and pixel_b and not a.is_photos:
        sides = [side * (pixel / max(pixel_a, pixel_b)) for side, pixel in zip(sides, (pixel_a, pixel_b), strict=True)]
    return int(2 ** int(math.log2(max(1, 1.15 * min(sides)))))


def network_keys(generator: Keys, discriminator: Keys) -> dict[str, Any]:
    """Gives both networks' settings their full, dotted names."""
    sections = {"generator": generator, "discriminator": discriminator}
    return {f"model.{section}.{key}": value for section, keys in sections.items() for key, value in keys.items()}


def gan_recipe(situation: Situation, generator: Keys, discriminator: Keys, batch: int) -> Keys:
    """Completes an adversarial method's recipe. Its results jump from step to step, so the weights are averaged."""
    dataset, width = situation.config.dataset, situation.width
    # Only this generator has a 3-D form. It can also invert a contrast, which a skip and instance norms resist.
    if dataset.is_3d or dataset.pairs_a:
        generator = {**generator, "model": "plain_unet", "filters": 16 * width, "blocks": 1 + width}
        generator["lr"] = 0.001 / width**2
    averaging = {"trainer.average": "ema", "trainer.average_decay": 0.98 if width == 1 else 0.995}
    return network_keys(generator, discriminator) | {"trainer.batch_size": batch} | averaging


def patchgan_layers(situation: Situation) -> int:
    """Returns how often a PatchGAN should halve the crop."""
    return 3 if min(situation.config.dataset.crop) > 64 else 2
