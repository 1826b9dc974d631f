"""Loads the frozen ResNet-18 of the projected networks, and converts images to the three channels that it takes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cyclegan_runner._internal.services.rewrites.rewrite import all_layers
from cyclegan_runner._internal.services.rewrites.weights import folded_convolution
from cyclegan_runner.utils.errors import UsageError

NAME = "frozen_resnet18"


def frozen_in(networks: Iterable[keras.Model]) -> keras.Model | None:
    """Finds the frozen ResNet-18 inside these networks. Returns None if they have none."""
    return next((layer for layer in all_layers(networks) if layer.name == NAME), None)


def fill(network: keras.Model, find_file: Callable[[], Path], batches: Iterable[np.ndarray]) -> None:
    """Loads the pretrained weights into an empty network, and scales its outputs to unit variance on these images."""
    if np.any(network.get_layer("conv1").kernel):
        return
    _load(network, find_file())
    moments = [[_moments(feature_map) for feature_map in network(as_rgb(batch))] for batch in batches]
    for number, of_map in enumerate(zip(*moments, strict=True)):
        mean, square = np.mean(of_map, axis=0)
        variance = np.maximum(square - mean**2, 0)
        # The floor keeps a channel that these images hardly excite from being blown up.
        network.get_layer(f"tap{number}").set_weights([mean, variance + 0.01 * variance.mean()])


def _moments(x: Any) -> np.ndarray:
    return np.array([np.mean(values, axis=(0, 1, 2), dtype=np.float64) for values in (x, np.square(x))])


def _load(network: keras.Model, file: Path) -> None:
    try:
        weights = load_file(file)
        if "layer1.2.conv1.weight" in weights:  # A deeper ResNet. Its first blocks would load without an error.
            raise ValueError
        for layer in (layer for layer in network.layers if isinstance(layer, layers.Conv2D)):
            conv = layer.name.replace("_", ".")
            norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
            layer.set_weights(list(folded_convolution(weights, conv, norm, epsilon=1e-5)))
    except (SafetensorError, KeyError, ValueError):
        raise UsageError(
            f"model.features: {file} is damaged, or is not a ResNet-18 with timm's or torchvision's names."
        ) from None


def as_rgb(images: Any) -> Any:
    """Mixes images of any number of channels into three."""
    return images if images.shape[-1] == 3 else ops.matmul(images, rgb_mixture(images.shape[-1]))


def rgb_mixture(channels: int) -> np.ndarray:
    """Returns the (channels, 3) matrix that mixes channels into RGB.

    Fewer than three channels are repeated; more go to the colours in turn, and are averaged.
    """
    turns = np.arange(max(channels, 3))
    shares = np.zeros((channels, 3), np.float32)
    shares[turns % channels, turns % 3] = 1
    return np.asarray(shares / shares.sum(axis=0))
