"""The discriminators that work on a frozen network's feature maps."""

from collections.abc import Callable

import keras
from keras import layers, ops

from cyclegan_runner._internal.services.step.update import recall, remember
from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.models._feature_blocks import conv, feature_inputs, leaky
from cyclegan_runner.models._frozen import Features
from cyclegan_runner.models._layers import SpectralConv2D
from cyclegan_runner.utils.schema import DiscriminatorConfig

HEADS = "projected_heads"


def heads(settings: DiscriminatorConfig, channels: int) -> keras.Model:
    """Builds a small discriminator for each feature map, and one for the pixels if there are over three channels."""
    return _heads(settings, channels, [(1, 2)] * 4, SpectralConv2D)


def painter_heads(settings: DiscriminatorConfig, channels: int) -> keras.Model:
    """Builds heads as `heads` does, but wider and finer on the deep feature maps, whose few pixels make that cheap."""
    return _heads(settings, channels, _wide_shapes(settings), SpectralConv2D)


def pretrained_heads(settings: DiscriminatorConfig, channels: int) -> keras.Model:
    """Builds heads as wide as the painter's. The first one's scores count twice in the mean over all heads.

    The deep features hardly mind colour, so with equal shares a result keeps patches of its input's colour.
    """
    kind = SpectralConv2D if settings.spectral_norm else layers.Conv2D
    return _heads(settings, channels, _wide_shapes(settings), kind, first_counts=2)


def _wide_shapes(settings: DiscriminatorConfig) -> list[tuple[int, int]]:
    return [(1, 2), (2, 2), *[(4, 1)] * (settings.stages - 1)]


def _heads(
    settings: DiscriminatorConfig,
    channels: int,
    shapes: list[tuple[int, int]],
    kind: type[layers.Conv2D],
    first_counts: int = 1,
) -> keras.Model:
    """Builds the heads as one model. For each feature map, `shapes` has a multiple of the filters, and a stride."""
    inputs = [*feature_inputs(len(shapes) - 1), *([keras.Input((None, None, channels))] if channels > 3 else [])]
    scores = []
    for x, (factor, stride) in zip(inputs, [*shapes, shapes[0]], strict=False):
        x = leaky(conv(x, factor * settings.filters, 1, kind))
        x = leaky(conv(x, max(2, factor) * settings.filters, 3, kind, stride))
        scores.append(conv(x, 1, 1, kind))
    return keras.Model(inputs, scores[:1] * first_counts + scores[1:], name=HEADS)


class ProjectedDiscriminator:
    """Passes images through the frozen network and the heads, and returns each head's scores."""

    def __init__(
        self, model: keras.Model, run: Callable[[list[Tensor]], Tensor], features: Features, shown: int
    ) -> None:
        """Joins the frozen network to `model`, the heads, which `run` calls.

        The frozen network gets the last `shown` channels. Of an input and its output together, those are the output.
        """
        self.model, self._run, self._features, self._shown = model, run, features, shown

    def __call__(self, images: Tensor) -> Tensor:
        shown = images if images.shape[-1] == self._shown else recall(stacked, images)
        feature_maps = self._features(images[..., -self._shown :] if shown is None else shown)
        pixels = [images] if images.shape[-1] > 3 else []
        return self._run([*feature_maps[: len(self.model.inputs) - len(pixels)], *pixels])


def stacked(source: Tensor, target: Tensor) -> Tensor:
    """Stacks an input and its output along the channels. A `ProjectedDiscriminator` reuses the output's features."""
    both = ops.concatenate([source, target], axis=-1)
    remember(stacked, both, target)
    return both
