"""The projected method with a generator that paints new texture, and a gate that learns where.

The discriminator would have every background look like B's too. So each kind of change has a penalty, which is highest
on backgrounds, and only the changes that matter most outweigh it.
"""

from keras import ops

from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._augment import jittered
from cyclegan_runner.models._feature_generators import DECODER, GATE, gate_opening
from cyclegan_runner.models._layers import clipped, range_loss
from cyclegan_runner.models._texture import new_texture
from cyclegan_runner.models.projected import Projected
from cyclegan_runner.models.translator import Parts, l1
from cyclegan_runner.utils.schema import Config, GeneratorConfig

__all__ = ["Painter"]

_OPEN_ON_B = 0.2  # The penalty for an open gate on B's own images: what occurs there needs no translation.
_ON_OBJECTS = 0.2  # The gate's penalty on objects. With none, it would open around them too, and leave a halo.
_ALL_OVER = -0.2  # The least that the gate's penalty is multiplied by.
_AJAR = 1  # Added to the logit in the penalty, so that a gate that is barely open pays much of it.
_LEAK = 0.25  # The share of the gradient that a shut gate passes on. With all of it, blobs appear in skies.
_SATURATED, _SATURATION_WEIGHT = 5, 0.01  # Beyond this logit the gate would learn no more.
_OF_OBJECTS = 3  # The feature map that tells objects from backgrounds. A deeper one is too coarse for outlines.


class Painter(Projected):
    """One generator from A to B, whose output is input + gate × (painting − input).

    It needs `model.generator.model: painter`, and equally many channels in both domains. `PainterTrainer` trains it.
    See `Translator` for the arguments and the batch.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        self._decode = self.runnable(self.networks["a2b"].get_layer(DECODER))
        self._gate = self.runnable(self.networks["a2b"].get_layer(GATE))

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, Batch]:
        """Computes the adversarial loss, and the penalties for changing the input.

        Args:
            batch: `a` and `b`. `PainterTrainer` adds two scalars in 0…1, which are 1 if missing: `penalty_share`
                scales the losses `pixels`, `texture` and `gate`, and `gate_share` scales the gate's gradient.
            rng: The update's random numbers.

        Returns:
            The losses, and `fake_b` with the feature maps of it and of `b`, for the discriminator.
        """
        a, settings = batch["a"], self.config.model.generator
        feature_maps = self._features(a)
        painting, logits = self._decode([a, *feature_maps]), self._logits(feature_maps, batch)
        opening = _leaky_opening(ops.sigmoid(logits), settings)
        fake_b = a + opening * (clipped(painting) - a)
        self.log_stat("gate", opening)
        shown = jittered(fake_b, rng, self.config.dataset.data_loader.random_flip)
        real_features = self._features(batch["b"])
        penalties = {
            "pixels": settings.pixel_weight * l1(fake_b, a),
            "texture": settings.texture_weight * new_texture(a, fake_b),
            "gate": settings.gate_weight * _gate_penalty(logits, feature_maps[_OF_OBJECTS])
            + _OPEN_ON_B * ops.mean(ops.softplus(self._logits(real_features, batch))),
        }
        losses = {
            # With the cross-entropy, a score is the log of how much likelier a place is in B: the penalties' unit.
            "adversarial": -self._mean_score(self.discriminator, shown, rng),
            "range": range_loss(painting) + _SATURATION_WEIGHT * ops.mean(ops.relu(ops.abs(logits) - _SATURATED)),
            **{name: batch.get("penalty_share", 1) * penalty for name, penalty in penalties.items()},
        }
        if settings.feature_weight:
            losses["features"] = settings.feature_weight * _cosine_distance(
                self._features(fake_b)[-1], feature_maps[-1]
            )
        losses |= self.keep_losses(batch, a=fake_b) | self.extra_losses((a, fake_b), batch=batch)
        return losses, {"fake_b": shown} | self._features_to_hand_on(fake_b=shown, b=batch["b"])

    def _logits(self, feature_maps: list[Tensor], batch: Batch) -> Tensor:
        """Returns the gate's logits, which pass on the batch's `gate_share` of their gradient."""
        logits = self._gate(feature_maps[1:])
        fixed = ops.stop_gradient(logits)
        return fixed + batch.get("gate_share", 1) * (logits - fixed)


def _leaky_opening(sigmoid: Tensor, settings: GeneratorConfig) -> Tensor:
    """Returns the gate's opening, with a little gradient where it is shut. Otherwise it could never open again."""
    return gate_opening(sigmoid, settings) + _LEAK * (sigmoid - ops.stop_gradient(sigmoid))


def _gate_penalty(logits: Tensor, feature_map: Tensor) -> Tensor:
    """Returns the penalty for an open gate, which is highest on backgrounds.

    It becomes a small reward where most of the picture changes, so that a change such as dusk does not come in patches.
    """
    share = ops.stop_gradient(ops.mean(ops.sigmoid(logits), axis=(1, 2, 3), keepdims=True))
    rate = ops.maximum(1 - 2 * share, _ALL_OVER) * (_ON_OBJECTS + _background(feature_map, logits.shape[1:3]))
    return ops.mean(rate * ops.sigmoid(logits + _AJAR))


def _background(feature_map: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Returns a background mask: near 0 on objects, whose features are stronger than average, and near 1 elsewhere."""
    energy = ops.image.resize(ops.mean(ops.square(feature_map), axis=3, keepdims=True), shape)  # Its average is 1.
    return 1 / (1 + energy**4)


def _cosine_distance(x: Tensor, y: Tensor) -> Tensor:
    """Returns the mean cosine distance between two feature maps.

    Unlike a squared distance, it guards the weak features of a sky as much as the strong ones of an animal.
    """
    return 1 - ops.mean(ops.sum(ops.normalize(x) * ops.normalize(y), axis=3))
