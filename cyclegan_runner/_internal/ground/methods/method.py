"""The `Method` record, which built-in methods and plugins both fill in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.keys import Section
from cyclegan_runner._internal.ground.methods.recipe import Keys, Situation, usual_crop

if TYPE_CHECKING:
    from cyclegan_runner.utils.schema import Config


def _no_keys(_: object) -> Keys:
    """Sets nothing."""
    return {}


def _no_check(_: object) -> None:
    """Refuses nothing."""


@dataclass(frozen=True)
class Method:
    """Describes an image-to-image method: its classes, keys, defaults, abilities, checks and `auto` recipe.

    Name one in the config as `model.structure: file.py:NAME`. Settings are given by dotted key.

    Example:
        EDGES = Method(EdgeKeeper, defaults={"model.options.edge_weight": 5, "trainer.batch_size": 4})

    Attributes:
        model: A `Translator` subclass, which is made with `(config, parts)`. Built-in methods give `module:name`.
        trainer: A `BaseTrainer` subclass. The default updates the discriminator, and then the generator.
        defaults: Its settings, where they differ from the usual ones. A plugin's own keys are in `model.options`,
            and each needs a default here.
        keys: The built-in keys that it reads and that some other method does not, such as `model.generator.l1_weight`.
            Setting one for a method that does not list it gives a warning.
        derived_defaults: Takes the config, and returns the defaults that depend on other keys.
        check: Takes the final config, and raises a `UsageError` if the method cannot work with it.
        recipe: For `extends: auto`: takes a `Situation`, and returns the settings that suit it.
        crop: For `extends: auto`: takes a `Situation`, and returns a reason and the settings for the crop. It is
            called before `recipe`.
        constant_lr_share: The share of the epochs before the learning rate starts to fall, unless the config says.
        needs_pairs: Whether it trains on pairs, and so gets the paired loader.
        takes_slabs: Whether it works in 2.5-D and 3-D.
        is_adversarial: Whether it has a discriminator.
        predicts_values: Whether its results are read as measurements. If so, its batches have `mask_loss`, its targets'
            brightest spots are not clipped, and `mae` or `correlation` picks its best model.
        has_way_back: Whether it trains `b2a` too.
        uses_frozen_features: Whether its losses use `model.features`.
        parallel_passes: How many passes of its step do not wait for each other, so that cores can share them out.
    """

    model: Any
    trainer: Any = "trainers.one_way_trainer:OneWayTrainer"
    defaults: Keys = field(default_factory=dict)
    keys: tuple[str, ...] = ()
    derived_defaults: Callable[["Config"], Keys] = _no_keys
    check: Callable[["Config"], None] = _no_check
    recipe: Callable[[Situation], Keys] = _no_keys
    crop: Callable[[Situation], tuple[str, Keys]] = usual_crop
    constant_lr_share: float = 0.5
    needs_pairs: bool = False
    takes_slabs: bool = False
    is_adversarial: bool = True
    predicts_values: bool = False
    has_way_back: bool = False
    uses_frozen_features: bool = False
    parallel_passes: int = 1


class OpaqueMethod(Method):
    """Stands for a plugin that is not a `Method`, or has not been loaded. It may read any key, and work on any data."""


class MethodKeys(Section):
    """The base of a built-in method's own keys, which become part of `model.generator`."""

    @classmethod
    def dotted(cls) -> tuple[str, ...]:
        """Returns the keys' full names, for `Method.keys`."""
        return tuple(f"model.generator.{name}" for name in cls.model_fields)
