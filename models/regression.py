"""Plain regression: paired images, one network, and no discriminator. It aims to be right, and not to look real."""

from dataclasses import replace

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner._internal.services.pictures.scans import CT_WINDOW
from cyclegan_runner._internal.training.expected_error import hiding_second_half, surprise, with_expected_error
from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.translator import Parts, Translator, paired_l1
from cyclegan_runner.utils.schema import Config

__all__ = ["Regression"]

_BONE_HU, _BONE_SOFTNESS_HU = 150, 40  # Low enough for thin bone, which shares its voxels with soft tissue.


class Regression(Translator):
    """One generator from A to B, which learns the median of what the target could be, and how far off that will be.

    It predicts its error only with `model.generator.uncertainty_weight`. `RegressionTrainer` trains it. See
    `Translator` for the arguments and the batch, whose `b` must be the truth for `a`.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        self._weight = config.model.generator.uncertainty_weight

        def generator(a: int, b: int) -> keras.Model:
            network = parts.generator(a, 2 * b if self._weight else b)
            network = _adding_its_input(network) if config.model.generator.adds_input else network
            return hiding_second_half(network) if self._weight else network

        super().__init__(config, replace(parts, generator=generator))
        del self.optimizer_groups["discriminator"]
        self.a2b = self.add_generator("a2b")
        self._with_error = self.runnable(with_expected_error(self.networks["a2b"])) if self._weight else None

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        """Returns the `l1`, `bone` and `uncertainty` losses, counted inside the batch's `mask_loss`, and no outputs."""
        fake_b, expected = self._translate(batch["a"])
        losses = {"l1": paired_l1(fake_b, batch)}  # ‖m ⊙ (y − G(x))‖₁
        if weight := self.config.model.generator.bone_weight:
            is_bone = self._share_of_bone(batch["b"]) * batch.get("mask_loss", 1)
            losses["bone"] = weight * paired_l1(fake_b, batch | {"mask_loss": is_bone})
        if expected is not None:
            surprises = batch.get("mask_loss", 1) * surprise(fake_b - batch["b"], expected)
            losses["uncertainty"] = self._weight * ops.mean(surprises)
        return losses | self.keep_losses(batch, a=fake_b) | self.extra_losses((batch["a"], fake_b)), None

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """Returns an input, its translation, the true image, and the expected error."""
        fake_b, expected = self._translate(batch["a"])
        rows = {"A": batch["a"], "A to B": fake_b, "true B": batch["b"]}
        return rows if expected is None else rows | {"uncertainty": 2 * ops.max(expected, -1, keepdims=True) - 1}

    def _share_of_bone(self, b: Tensor) -> Tensor:
        low, high = np.array(self.config.dataset.range_of("b") or CT_WINDOW, "float32")
        return ops.sigmoid((low + (b + 1) / 2 * (high - low) - _BONE_HU) / _BONE_SOFTNESS_HU)

    def _translate(self, a: Tensor) -> tuple[Tensor, Tensor | None]:
        return self._with_error(a) if self._with_error else (self.a2b(a), None)


def _adding_its_input(network: keras.Model) -> keras.Model:
    """Wraps a network so that its result is added to its input. Further channels, for the error, stay as they are."""
    image = network.input
    if network.output_shape[-1] > network.input_shape[-1]:
        image = layers.Concatenate()([image, layers.Rescaling(0)(image)])
    return keras.Model(network.input, layers.Add()([network.output, image]), name=network.name)
