"""A small network that learns domain A's labels, so that a generator can be made to keep what they say."""

import math

from keras import ops

from cyclegan_runner._internal.services.dataset.annotations.annotations import LABELS
from cyclegan_runner._internal.training.labelling import (
    NAME,
    OPTIMIZER,
    balanced_mean,
    errors,
    labelling_network,
    varied,
)
from cyclegan_runner.base.base_model import BaseModel, Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._fields import blurred
from cyclegan_runner.utils.errors import UsageError

_BATCH = 8  # A smaller global batch is filled up with further views of its pictures.
# In updates. To turn light objects dark, a generator has to pass through results that show none. Under the loss it
# would keep ghosts of them instead, and invent dark ones elsewhere.
_OFF_UNTIL, _FULL_FROM = 300, 900
_TEXTURE = 2  # The largest factor on the texture of B that is laid over a view.
_LIKELY = math.log(2)  # The cross-entropy up to which the true class is surely the answer.


class Labeller:
    """Adds the network to a model, and trains it on A's own pictures before each step."""

    def __init__(self, model: BaseModel) -> None:
        dataset = model.config.dataset
        model.add_group(NAME, OPTIMIZER)
        network = labelling_network((*dataset.training_patch, dataset.channels_of("a")), len(dataset.classes))
        self._run = model.add_network(NAME, network, NAME)
        self._channels = dataset.channels_of("a")
        self._views = max(1, _BATCH // (model.config.trainer.batch_size * model.config.trainer.n_gpus))
        model.first_updates[NAME] = self._own_losses

    def _own_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        views = [self._view(batch, rng) for _ in range(self._views)]
        images, labels = (ops.concatenate(each) for each in zip(*views, strict=True))
        return {NAME: balanced_mean(errors(self._run(images), labels), labels)}, None

    def _view(self, batch: Batch, rng: Rng) -> tuple[Tensor, Tensor]:
        """Returns A's pictures jittered, under B's fine texture, and half of them as negatives.

        A network that minded either would hold the generator to A's look, or have it give each class its own texture.
        """
        images, labels = varied(batch["a"], labels_in(batch), rng)
        grey = ops.mean(batch["b"], axis=-1, keepdims=True)
        images += rng.uniform((1, 1, 1), -_TEXTURE, _TEXTURE) * (grey - blurred(blurred(grey)))
        return ops.where(rng.uniform((1, 1, 1)) < 0.5, -images, images), labels

    def loss(self, batch: Batch, translation: Tensor) -> Tensor:
        """Returns by how much the labels are harder to tell from the translation than from its input.

        Once the answer is right, making it surer earns nothing, or the generator would write it into the texture.
        """
        labels = labels_in(batch)
        if translation.shape[-1] != self._channels:
            translation = ops.repeat(ops.mean(translation, axis=-1, keepdims=True), self._channels, axis=-1)
        before, after = (errors(self._run(each), labels) for each in (batch["a"], translation))
        updates = ops.convert_to_tensor(batch.get(f"{NAME}_updates", _FULL_FROM), "float32")
        share = ops.clip((updates - _OFF_UNTIL) / (_FULL_FROM - _OFF_UNTIL), 0, 1)
        return share * balanced_mean(ops.relu(after - ops.stop_gradient(ops.maximum(before, _LIKELY))), labels)


def labels_in(batch: Batch) -> Tensor:
    if LABELS not in batch:
        raise UsageError(f"a loss needs labels, and the batch has no {LABELS}. Set dataset.annotations.")
    return batch[LABELS]
