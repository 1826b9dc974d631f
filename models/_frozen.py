"""The frozen network of projected GANs (Sauer et al. 2021): the stem and three or four stages of a ResNet-18.

It is built empty. A fresh run fills it, and a resume takes it from the checkpoint, and so needs no download.
"""

from collections.abc import Iterable

import keras
import numpy as np
from keras import layers

from cyclegan_runner._internal.ground.methods.networks import DISCRIMINATORS, NetworkKind, frozen_stages
from cyclegan_runner._internal.services.step.update import recall, remember
from cyclegan_runner._internal.training.frozen_weights import NAME, as_rgb, frozen_in, rgb_mixture
from cyclegan_runner.base.base_model import BaseModel, Tensor
from cyclegan_runner.models._layers import fixed_mix

# The channels of each feature map: the stem's, at half of the image's size, and each stage's, at half of the last.
FEATURE_WIDTHS = (64, 64, 128, 256, 512)
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class Features:
    """Computes a batch's feature maps: the outputs of the frozen network's stages. One update caches them."""

    def __init__(self, model: BaseModel) -> None:
        """Uses the generator's frozen network, if that has one, so that a checkpoint holds it once."""
        network = frozen_in(model.networks.values())
        if network is None:
            settings = model.config.model.discriminator
            row = DISCRIMINATORS.get(settings.model, NetworkKind(settings.model))
            network = model.networks["features"] = _resnet18(frozen_stages(settings, row))
        self._run = model.runnable(network)

    def __call__(self, images: Tensor) -> list[Tensor]:
        feature_maps: list[Tensor] = recall(self, images) or self._run(as_rgb(images))
        remember(self, images, feature_maps)
        return feature_maps


def with_shared_features(network: keras.Model, others: Iterable[keras.Model]) -> keras.Model:
    """Swaps the network's frozen part for that of the others, if both have one, so that all see the same features."""
    shared = frozen_in(others)
    if shared is None or not any(layer.name == NAME for layer in network.layers):
        return network
    return keras.models.clone_model(network, network.input, lambda layer: shared if layer.name == NAME else layer)


def new_feature_maps(image: Tensor, stages: int = 3) -> list[Tensor]:
    """Builds a frozen network on a symbolic image of any number of channels, and returns its feature maps."""
    return list(_resnet18(stages)(image if image.shape[-1] == 3 else fixed_mix(image, rgb_mixture(image.shape[-1]))))


def _resnet18(stages: int) -> keras.Model:
    """Builds the network from RGB in −1…1 to standardised feature maps.

    Its batch norms are folded into the convolutions, whose names are timm's.
    """
    image = keras.Input((None, None, 3))
    x = layers.Rescaling((0.5 / _DEVIATION).tolist(), ((0.5 - _MEAN) / _DEVIATION).tolist())(image)
    feature_maps = [layers.ReLU()(_conv(x, FEATURE_WIDTHS[0], 7, 2, "conv1"))]
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(feature_maps[0]))  # Padding with zeros is safe after a ReLU.
    for stage, width in enumerate(FEATURE_WIDTHS[1 : stages + 1], start=1):
        x = _block(_block(x, width, f"layer{stage}_0"), width, f"layer{stage}_1")
        feature_maps.append(x)
    standard = [
        layers.BatchNormalization(epsilon=1e-8, center=False, scale=False, name=f"tap{number}")(feature_map)
        for number, feature_map in enumerate(feature_maps)
    ]
    network = keras.Model(image, standard, name=NAME)
    network.trainable = False
    return network


def _block(x: Tensor, width: int, name: str) -> Tensor:
    stride = 1 if x.shape[-1] == width else 2
    y = _conv(layers.ReLU()(_conv(x, width, 3, stride, f"{name}_conv1")), width, 3, 1, f"{name}_conv2")
    return layers.ReLU()(layers.Add()([y, x if stride == 1 else _conv(x, width, 1, 2, f"{name}_downsample_0")]))


def _conv(x: Tensor, width: int, size: int, stride: int, name: str) -> Tensor:
    padded = layers.ZeroPadding2D(size // 2)(x) if size > 1 else x
    return layers.Conv2D(width, size, stride, kernel_initializer="zeros", name=name)(padded)
