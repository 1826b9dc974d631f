"""Not a GAN at all: tells domain A's images from domain B's.

Horovod, exact resume, validation, best and final models, weight averaging, mixed precision, TensorBoard and
notifications all come from the runner.

    python main.py --config examples/classifier.yml
"""

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner.base.base_data_loader import BaseDataLoader, Columns, Sample
from cyclegan_runner.base.base_model import BaseModel, Batch, Losses, Tensor
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.data_loader.cyclegan_dataloader import CycleGanDataLoader
from cyclegan_runner.utils.schema import Config, OptimizerConfig


class Labelled(BaseDataLoader):
    """Takes an image from each domain in turn, labelled 0 and 1."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.images = CycleGanDataLoader(config)

    @property
    def epoch_size(self) -> int:
        return 2 * self.images.epoch_size

    def sample(self, index: int) -> Sample:
        position, label = divmod(index, 2)
        return {"image": self.images.sample(position)["ab"[label]], "label": np.array(label, np.int32)}

    def held_out(self, split: str) -> Columns:
        domains = self.images.held_out(split).values()
        pairs = [(image, np.array(label, np.int32)) for label, images in enumerate(domains) for image in images]
        return {"image": [image for image, _ in pairs], "label": [label for _, label in pairs]} if pairs else {}


class Classifier(BaseModel):
    def __init__(self, config: Config, widths: list[int], lr: float) -> None:
        super().__init__(config)
        x = image = keras.Input((None, None, config.dataset.channels_of("a")))
        for width in widths:
            x = layers.Conv2D(width, 3, strides=2, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
        logits = layers.Dense(2)(layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x)))
        self.add_group("classifier", OptimizerConfig(lr=lr, beta1=0.9))
        self.classify = self.add_network("classifier", keras.Model(image, logits), "classifier", export=True)

    def losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        errors = ops.sparse_categorical_crossentropy(batch["label"], self.classify(batch["image"]), from_logits=True)
        return {"cross_entropy": ops.mean(errors)}, None

    def validate(self, batch: Batch) -> dict[str, Tensor]:
        guesses = ops.argmax(self.classify(batch["image"]), axis=1)
        return {"accuracy": ops.cast(ops.equal(guesses, batch["label"]), "float32")}


class ClassifierTrainer(BaseTrainer[Classifier]):
    def step(self, batch: Batch, rng: Rng) -> None:
        self.update("classifier", self.model.losses, batch, rng)


def build(config: Config, data_loader: BaseDataLoader) -> tuple[Classifier, type[ClassifierTrainer]]:
    return Classifier(config, **config.model.options), ClassifierTrainer
