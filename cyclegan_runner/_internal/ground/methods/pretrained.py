"""How `extends: auto` sizes the networks on frozen features, for CycleGAN and pix2pix. See docs/looks.md."""

import math

from cyclegan_runner._internal.ground.methods.recipe import Keys, Situation, network_keys, usual_crop

PIXELS_TO_PAINT = 128  # Texture needs room. A smaller crop leaves a fine grid on flat areas.
_FILTERS = 16, 24, 32, 48, 64  # The generator's, by size. Each size makes a step about twice as dear.
_BATCH, _TINY_BATCH, _TINY = 2, 8, 64
_FIRST_CORE_MINUTES, _GROWTH = 10, 8  # The smallest size suits this much work, and each next one so many times more.


def is_chosen(situation: Situation) -> bool:
    """Whether the user or the survey has chosen the generator on frozen features."""
    return situation.config.model.generator.model == "pretrained"


def is_tiny(situation: Situation) -> bool:
    """Whether part of a picture would show too little. Such pictures are seen whole, and more of them at once.

    They get no jitter either: real ones may all be centred, and the discriminator would tell a result by its shift.
    """
    return min(situation.config.dataset.crop) < _TINY


def crop(situation: Situation) -> tuple[str, Keys]:
    """Chooses the usual crop, with room to paint if the generator does."""
    return usual_crop(situation, PIXELS_TO_PAINT if is_chosen(situation) else 0)


def recipe(situation: Situation, losses: Keys) -> Keys:
    """Returns the settings of both networks, sized for the work that the run can do. `losses` are the method's."""
    size = round(math.log(situation.core_minutes / _FIRST_CORE_MINUTES, _GROWTH))
    size = min(max(size, 0), len(_FILTERS) - 1)
    filters = _FILTERS[size]
    # A generator that trains on part of each picture cannot tell where in the picture it is, as a stamp needs to.
    side, is_whole = min(situation.config.dataset.crop), is_tiny(situation)
    window = side if is_whole else side * 3 // 4 // 16 * 16
    batch = _TINY_BATCH if is_whole else _BATCH
    rate = math.sqrt(_BATCH / batch) / filters  # The same for either batch, once `scale_lr` has been applied.
    has_room = all(each % 32 == 0 and each > 64 for each in (window, *situation.config.dataset.crop))
    are_rates_open = all(situation.is_open(f"model.{each}.lr") for each in ("generator", "discriminator"))
    # The frozen features are much alike, and Adam learns little but their strongest directions.
    # Adam still has the thin layers, where one large gradient moves a weight by up to about lr / √(1 − beta2).
    both = {"model": "pretrained", "stages": 4 if size and has_room else 3, "optimizer": "conv_muon", "beta2": 0.99}
    generator = both | {"filters": filters, "lr": 0.032 * rate, "clipnorm": 1, "jitter": not is_whole, **losses}
    return network_keys(generator, both | {"filters": 2 * filters, "lr": 0.0226 * rate}) | {
        "model.gan_loss": "cross_entropy",
        "dataset.data_loader.window": window,
        "trainer.batch_size": batch * situation.width,
        "trainer.scale_lr": "sqrt" if are_rates_open else "none",
        "trainer.average": "ema",
        "trainer.average_decay": 1 - 0.02 / 2**size,
    }
