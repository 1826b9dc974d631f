"""A generator as a method calls it, if it has a second input or shares the frozen network's features."""

import keras
from keras import ops

from cyclegan_runner._internal.services.runs.model_file import HOLDER
from cyclegan_runner._internal.services.step.update import recall, remember, update
from cyclegan_runner._internal.training.second_input import SecondInput, opened
from cyclegan_runner.base.base_model import BaseModel, Tensor
from cyclegan_runner.models._feature_generators import DECODER
from cyclegan_runner.models._frozen import Features
from cyclegan_runner.models._layers import clipped
from cyclegan_runner.utils.errors import UsageError

_VARIETY = 0.4  # How far two variants should lie apart, as a share of how far each lies from its input.


class Generator:
    """Translates a batch of images. In training, noise is drawn for each call; elsewhere the model's own is used."""

    def __init__(self, model: BaseModel, network: keras.Model, features: Features | None) -> None:
        """With `features`, an update runs only the network's decoder, and so finds each image's features once."""
        self.second, self._features = SecondInput.of(network), features
        self._own_second = model.runnable(network.get_layer(HOLDER)) if self.second else None
        self._run = model.runnable(opened(network))
        self._decode = model.runnable(opened(network).get_layer(DECODER)) if features else self._run

    def __call__(self, images: Tensor, second: Tensor | None = None) -> Tensor:
        gets_own_second = self.second and second is None
        second = self._second_for(images) if gets_own_second else second
        inputs = [images] if second is None else [images, second]
        if self._features and update.rng:
            raw = self._decode([*inputs, *self._features(images)])
            remember(clipped, output := clipped(raw), raw)
        else:
            output = self._run(inputs)
        if gets_own_second:
            remember(another_variant, output, lambda: self(images))
        return output

    def _second_for(self, images: Tensor) -> Tensor:
        assert self.second
        assert self._own_second
        if update.rng is None:
            return self._own_second(images)
        if self.second.kind != "noise":
            raise UsageError(
                f'the generator takes a second input, "{self.second.kind}", and the method gives it none. '
                f"Use a method of your own that does, as in self.a2b(a, {self.second.kind})."
            )
        return update.rng.normal(self.second.shape)


def before_the_clip(translation: Tensor) -> Tensor | None:
    """Returns the values from which a `Generator` has clipped this translation in this update, if it has."""
    return recall(clipped, translation)


def another_variant(translation: Tensor) -> Tensor | None:
    """Translates the same images with new noise, if a `Generator` has drawn this translation's noise in this update."""
    translate_again = recall(another_variant, translation)
    return translate_again() if translate_again else None


def sameness(source: Tensor, variant: Tensor, other: Tensor) -> Tensor:
    """Returns by how much two translations of the same images are too alike. A generator ignores noise without this.

    The aim is a share of the change itself, so where little has to change, little has to vary. That one changes more
    than the other does not count, or some variants would be left half done.
    """
    start = source if source.shape == variant.shape else ops.mean(source, axis=-1, keepdims=True)
    other = ops.stop_gradient(other)
    change, others_change, apart = (
        ops.mean(ops.abs(x - y), axis=tuple(range(1, len(x.shape))))
        for x, y in ((variant, start), (other, start), (variant, other))
    )
    return ops.mean(ops.relu(_VARIETY * ops.stop_gradient(change) - apart + ops.abs(change - others_change)))
