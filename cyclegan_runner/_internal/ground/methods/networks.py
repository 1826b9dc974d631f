"""The built-in generators and discriminators, by the names that a config uses.

Their functions are given as `module:name`, so that reading a config does not load TensorFlow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cyclegan_runner._internal.ground.methods.method import Method
    from cyclegan_runner.utils.schema import Config, GeneratorConfig, NetworkConfig


def _resnet_defaults(crop: tuple[int, ...]) -> dict[str, Any]:
    return {"blocks": 9 if min(crop) >= 256 else 6}


@dataclass(frozen=True)
class NetworkKind:
    """All that the runner knows about one generator or discriminator."""

    build: str
    keys: tuple[str, ...] = ()
    """The keys of its section that it reads and that some other network does not."""
    defaults: Callable[[tuple[int, ...]], dict[str, Any]] = _resnet_defaults
    """A generator's settings that depend on the crop, or that differ from the schema's."""
    multiple: Callable[["GeneratorConfig"], int] = lambda _: 4
    """What a generator's crop must be a multiple of."""
    uses_frozen_features: bool = False
    only_for: str | None = None
    """The one built-in method that can train it."""
    has_3d_form: bool = False
    is_narrow: bool = False
    """Whether a generator's ops are too small to spread over cores, so that each core takes a share of the batch."""


def unet_halvings(crop: tuple[int, ...]) -> int:
    """Returns how many times all the crop's sides divide by 2, up to the 8 of the pix2pix paper."""
    return min(8, (math.gcd(*crop) & -math.gcd(*crop)).bit_length() - 1)


def _unet_defaults(crop: tuple[int, ...]) -> dict[str, Any]:
    return {"blocks": unet_halvings(crop), "upsample": "transpose", "downsample": "stride"}


_RESNET_KEYS = ("blocks", "dropout", "upsample", "downsample", "init")
GENERATORS = {
    "resnet": NetworkKind("models.networks:resnet", _RESNET_KEYS),
    "light": NetworkKind(
        "models.networks:light", _RESNET_KEYS, lambda crop: _resnet_defaults(crop) | {"upsample": "resize"}
    ),
    "unet": NetworkKind(
        "models.networks:unet", ("blocks", "dropout", "upsample", "init"), _unet_defaults, lambda g: 2**g.blocks
    ),
    "plain_unet": NetworkKind(
        "models.plain_unet:plain_unet",
        ("blocks", "depth_strides"),
        lambda crop: {"blocks": min(3, unet_halvings(crop)), "filters": 32},
        lambda g: 2**g.blocks,
        has_3d_form=True,
        is_narrow=True,
    ),
    "pretrained_unet": NetworkKind(
        "models._feature_generators:pretrained_unet",
        defaults=lambda _: {"filters": 16},
        multiple=lambda _: 16,
        uses_frozen_features=True,
        is_narrow=True,
    ),
    "pretrained": NetworkKind(
        "models._feature_generators:pretrained",
        ("stages", "noise", "redraws"),
        lambda _: {"filters": 16},
        lambda g: 2 ** (g.stages + 1),
        uses_frozen_features=True,
        is_narrow=True,
    ),
    "projected": NetworkKind(
        "models._feature_generators:generator",
        multiple=lambda _: 16,
        uses_frozen_features=True,
        is_narrow=True,
        only_for="projected",
    ),
    "painter": NetworkKind(
        "models._feature_generators:painter",
        ("brush", "stages"),
        multiple=lambda g: 2 ** (g.stages + 1),
        uses_frozen_features=True,
        is_narrow=True,
        only_for="painter",
    ),
}
DISCRIMINATORS = {
    "patchgan": NetworkKind(
        "models.networks:patchgan",
        ("layers", "spectral_norm", "downsample", "init", "depth_strides"),
        has_3d_form=True,
    ),
    "pretrained": NetworkKind(
        "models._feature_discriminators:pretrained_heads", ("stages", "spectral_norm"), uses_frozen_features=True
    ),
    "projected": NetworkKind("models._feature_discriminators:heads", uses_frozen_features=True),
    "painter": NetworkKind("models._feature_discriminators:painter_heads", ("stages",), uses_frozen_features=True),
}
NETWORKS = {"model.generator": GENERATORS, "model.discriminator": DISCRIMINATORS}


def generator_named(name: str) -> NetworkKind:
    """Returns a built-in generator's `NetworkKind`. A plugin gets one with all the defaults."""
    return GENERATORS.get(name, NetworkKind(name))


def frozen_stages(settings: "NetworkConfig", row: NetworkKind) -> int:
    """Returns how many stages of the frozen ResNet-18 a network with these settings sees."""
    return settings.stages if "stages" in row.keys else 3


def uses_frozen_features(config: "Config", method: "Method") -> bool:
    """Whether the method, a loss or a network needs `model.features`."""
    parts = method, GENERATORS.get(config.model.generator.model), DISCRIMINATORS.get(config.model.discriminator.model)
    has_a_loss_on_them = config.model.generator.perceptual_weight and "model.generator.perceptual_weight" in method.keys
    return bool(has_a_loss_on_them) or any(part and part.uses_frozen_features for part in parts)
