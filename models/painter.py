"""The projected method with a generator that paints new texture, and a gate that learns where.

The discriminator would have every background look like B's too. So each kind of change has a price, and only the
changes that matter most pay for themselves.
"""

from keras import ops

from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._clipping import clipped, range_loss
from cyclegan_runner.models._projected_networks import DECODER, GATE
from cyclegan_runner.models.projected import Projected
from cyclegan_runner.models.translator import Parts, l1
from cyclegan_runner.utils.schema import Config

__all__ = ["Painter"]

_OPEN_ON_A, _OPEN_ON_B = 0.05, 0.2  # The prices of an open gate. What also occurs in B needs no translation.
_SATURATED, _SATURATION_WEIGHT = 5, 0.01  # Beyond this logit the gate would learn no more.
_PATCH, _FAINT = 4, 0.02  # Texture is what varies within a patch of this side. Below this size it hardly counts.


class Painter(Projected):
    """One generator from A to B: input + gate × (painting − input)."""

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        self._painting, self._gate = (self.runnable(self.networks["a2b"].get_layer(name)) for name in (DECODER, GATE))

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Batch]:
        """The adversarial loss and the prices, of which the batch's `price_share` is due; and what the judge needs."""
        a, weights = batch["a"], self.config.model.generator
        taps, real_taps = self._features(a), self._features(batch["b"])
        painting, logits = self._painting([a, *taps]), self._gate(taps[1:])
        opening = ops.sigmoid(logits)
        fake_b = a + opening * (clipped(painting) - a)
        fake_taps = self._features(fake_b)
        self.log_stat("gate", opening)
        prices = {
            "pixels": weights.pixel_weight * l1(fake_b, a),
            "texture": weights.texture_weight * _new_texture(a, fake_b),
            "gate": _OPEN_ON_A * ops.mean(opening) + _OPEN_ON_B * ops.mean(ops.softplus(self._gate(real_taps[1:]))),
        }
        losses = {
            "adversarial": self.fooling_loss(self.judge, fake_b, rng),
            "features": weights.feature_weight * _cosine_distance(fake_taps[-1], taps[-1]),
            "range": range_loss(painting) + _SATURATION_WEIGHT * ops.mean(ops.relu(ops.abs(logits) - _SATURATED)),
            **{name: batch.get("price_share", 1) * price for name, price in prices.items()},
        }
        losses |= self.keep_losses(batch, a=fake_b) | self.extra_losses((a, fake_b))
        return losses, {"fake_b": fake_b, "fake_taps": fake_taps, "real_taps": real_taps}


def _cosine_distance(x: Tensor, y: Tensor) -> Tensor:
    """Unlike a squared distance, it guards the weak features of a sky as much as the strong ones of an animal."""
    return 1 - ops.mean(ops.sum(ops.normalize(x) * ops.normalize(y), axis=3))


def _new_texture(image: Tensor, output: Tensor) -> Tensor:
    """The share of the fine texture that is new, averaged over the patches.

    A faint grid on a smooth area costs as much as bold stripes do, and recolouring costs almost nothing.
    """
    added, present = _texture(output - image), _texture(image)
    return ops.mean(added / (added + present + _FAINT**2))


def _texture(images: Tensor) -> Tensor:
    """For each patch, the mean square of the brightness's fine detail."""
    brightness = ops.mean(images, axis=3, keepdims=True)
    coarse = ops.image.resize(_patch_means(brightness), brightness.shape[1:3])
    return _patch_means(ops.square(brightness - coarse))


def _patch_means(x: Tensor) -> Tensor:
    return ops.average_pool(x, _PATCH)
