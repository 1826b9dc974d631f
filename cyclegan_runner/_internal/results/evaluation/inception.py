"""Inception-v3 (Szegedy et al. 2016) as FID uses it, in Keras, with pytorch-fid's weights and resizing."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.inference.compiled import Compiled
from cyclegan_runner._internal.results.inference.passes import Images, in_batches
from cyclegan_runner._internal.results.inference.torch_file import read_state_dict
from cyclegan_runner._internal.services.downloads.hub import is_published_file
from cyclegan_runner._internal.services.pictures.intensity import Intensity, as_rgb
from cyclegan_runner._internal.services.rewrites.weights import folded_convolution
from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.utils.errors import UsageError

SIZE, WIDTH = 299, 2048


class InceptionFeatures:
    """Computes the Inception-v3 features that FID and KID compare."""

    def __init__(self, weights_file: Path, xla: bool = False) -> None:
        try:
            network = _Builder(read_state_dict(weights_file)).network()
        except (UsageError, KeyError, ValueError):
            raise UsageError(f"{weights_file} is damaged, or is not Inception-v3. Download it again.") from None
        if not is_published_file(weights_file):
            log.warning("%s is not pytorch-fid's published file, so fid and kid will not match papers'.", weights_file)
        self._compiled, self._batched = Compiled(network, xla), xla

    def __call__(self, images: Images) -> list[np.ndarray]:
        """Returns a (2048,) vector for each image, which is (height, width, channels) in −1…1.

        Images are rounded to 8 bits first, as in a saved file.
        """
        rounded = (Intensity().from_network(as_rgb(image)) for image in images)
        resized = [tf.image.resize(pixels, (SIZE, SIZE), antialias=False).numpy() / 127.5 - 1 for pixels in rounded]
        return in_batches(self._compiled, resized, self._batched)


class _Builder:
    """Builds the network. Widths and kernel sizes are read off the weights, whose names are torchvision's."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self._weights = weights

    def network(self) -> keras.Model:
        image = keras.Input((SIZE, SIZE, 3))
        x = self._conv(self._conv(image, "Conv2d_1a_3x3", "valid", stride=2), "Conv2d_2a_3x3", "valid")
        x = layers.MaxPooling2D(3, 2)(self._conv(x, "Conv2d_2b_3x3"))
        x = layers.MaxPooling2D(3, 2)(self._conv(self._conv(x, "Conv2d_3b_1x1"), "Conv2d_4a_3x3", "valid"))
        for block in ("5b", "5c", "5d"):
            x = self._mixed(x, block, ["1x1", "5x5", "3x3dbl"])
        x = self._halving(x, "6a", ["3x3", "3x3dbl"])
        for block in ("6b", "6c", "6d", "6e"):
            x = self._mixed(x, block, ["1x1", "7x7", "7x7dbl"])
        x = self._halving(x, "7a", ["3x3", "7x7x3"])
        x = self._mixed(x, "7b", ["1x1", "3x3", "3x3dbl"])
        x = self._mixed(x, "7c", ["1x1", "3x3", "3x3dbl"], layers.MaxPooling2D)  # As in the first FID's graph.
        return keras.Model(image, layers.GlobalAveragePooling2D()(x), name="inception_v3")

    def _mixed(
        self, x: Tensor, block: str, branches: list[str], pool: Callable[..., keras.Layer] = layers.AveragePooling2D
    ) -> Tensor:
        pooled = self._conv(pool(3, 1, "same")(x), f"Mixed_{block}.branch_pool")
        return layers.Concatenate()([*(self._branch(x, f"Mixed_{block}.branch{name}") for name in branches), pooled])

    def _halving(self, x: Tensor, block: str, branches: list[str]) -> Tensor:
        halved = [self._branch(x, f"Mixed_{block}.branch{name}", halves=True) for name in branches]
        return layers.Concatenate()([*halved, layers.MaxPooling2D(3, 2)(x)])

    def _branch(self, x: Tensor, name: str, halves: bool = False) -> Tensor:
        """Applies a chain of convolutions, `name_1`, `name_2` and so on.

        It may end in a fork, such as `_2a` and `_2b`.
        """
        present = [f"{name}{end}" for end in ("", "_1", "_2", "_3", "_4", "_5") if self._has(f"{name}{end}")]
        if not present:
            raise KeyError(name)
        for conv in present:
            x = self._conv(x, conv, "valid", stride=2) if halves and conv == present[-1] else self._conv(x, conv)
        fork = f"{name}_{len(present) + 1}"
        return layers.Concatenate()([self._conv(x, fork + side) for side in "ab"]) if self._has(f"{fork}a") else x

    def _has(self, name: str) -> bool:
        return f"{name}.conv.weight" in self._weights

    def _conv(self, x: Tensor, name: str, padding: str = "same", stride: int = 1) -> Tensor:
        kernel, bias = folded_convolution(self._weights, f"{name}.conv", f"{name}.bn", epsilon=1e-3)
        layer = layers.Conv2D(
            len(bias), kernel.shape[:2], stride, padding, activation="relu", kernel_initializer="zeros"
        )
        y = layer(x)
        layer.set_weights([kernel, bias])
        return y
