"""DINOv2-small (Oquab et al. 2023) in Keras, as a feature extractor."""

from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers, ops
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cyclegan_runner._internal.results.inference.compiled import Compiled
from cyclegan_runner._internal.results.inference.passes import Images, in_batches
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import as_rgb
from cyclegan_runner._internal.services.pictures.resampling import resample
from cyclegan_runner.utils.errors import UsageError

SIZE, PATCH, WIDTH, HEADS, DEPTH = 224, 14, 384, 6, 12
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)

Weights = dict[str, np.ndarray]


class Seen(NamedTuple):
    """DINOv2's features of one image."""

    summary: np.ndarray  # The class token, (384,).
    layout: np.ndarray  # For each pair of patches, how alike they are: the cosine of their keys in the last block.


class Features:
    """Computes DINOv2's features of images."""

    def __init__(self, weights_file: Path, xla: bool = False) -> None:
        try:
            self.network = _build(load_file(weights_file))
        except (SafetensorError, KeyError, ValueError):
            raise UsageError(f"{weights_file} is damaged, or is not DINOv2-small. Download it again.") from None
        self._compiled, self._batched = Compiled(self.network, xla), xla

    def __call__(self, images: Images) -> list[Seen]:
        """Returns the features of each image, which is (height, width, channels) in −1…1.

        The whole image is resized, and none of it cropped.
        """
        scaled = (
            np.clip(resample(as_rgb(image), Region.of(image.shape[:2]), (SIZE, SIZE)), -1, 1) / 2 + 0.5
            for image in images
        )
        outputs = in_batches(self._compiled, [(pixels - _MEAN) / _DEVIATION for pixels in scaled], self._batched)
        return [Seen(rows[0].copy(), _self_similarity(rows[1:])) for rows in outputs]


def _self_similarity(keys: np.ndarray) -> np.ndarray:
    """Returns the cosine between each pair of keys, as the matrix's upper triangle.

    It is in 16 bits to save memory, since one is kept for each held-out image.
    """
    unit = keys / np.linalg.norm(keys, axis=1, keepdims=True)
    return np.asarray((unit @ unit.T)[np.triu_indices(len(keys), 1)], np.float16)


def _build(weights: Weights) -> keras.Model:
    """Builds the network, which takes normalised images of (batch, 224, 224, 3).

    Its output is the class token after the last norm, followed by the last block's keys.
    """

    def loaded(layer: keras.Layer, x: keras.KerasTensor, name: str) -> keras.KerasTensor:
        y = layer(x)
        weight = weights[f"{name}.weight"]  # PyTorch puts the output axis first.
        layer.set_weights([weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T, weights[f"{name}.bias"]])
        return y

    def dense(x: keras.KerasTensor, name: str, width: int = WIDTH) -> keras.KerasTensor:
        return loaded(layers.Dense(width, kernel_initializer="zeros"), x, name)

    def norm(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
        return loaded(layers.LayerNormalization(epsilon=1e-6), x, name)

    def attention(x: keras.KerasTensor, name: str) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        parts = [dense(x, f"{name}.attention.{part}") for part in ("query", "key", "value")]
        query, key, value = (
            ops.transpose(layers.Reshape((-1, HEADS, WIDTH // HEADS))(part), (0, 2, 1, 3)) for part in parts
        )
        mixed = ops.softmax(ops.matmul(query, ops.swapaxes(key, 2, 3)) / (WIDTH // HEADS) ** 0.5) @ value
        return dense(layers.Reshape((-1, WIDTH))(ops.transpose(mixed, (0, 2, 1, 3))), f"{name}.output.dense"), parts[1]

    image = keras.Input((SIZE, SIZE, 3))
    x = loaded(layers.Conv2D(WIDTH, PATCH, PATCH), image, "embeddings.patch_embeddings.projection")
    x = layers.ZeroPadding1D((1, 0))(layers.Reshape((-1, WIDTH))(x)) + _class_token_and_positions(weights)
    for name in (f"encoder.layer.{number}" for number in range(DEPTH)):
        attended, keys = attention(norm(x, f"{name}.norm1"), f"{name}.attention")
        x += attended * weights[f"{name}.layer_scale1.lambda1"]
        hidden = ops.gelu(dense(norm(x, f"{name}.norm2"), f"{name}.mlp.fc1", 4 * WIDTH), approximate=False)
        x += dense(hidden, f"{name}.mlp.fc2") * weights[f"{name}.layer_scale2.lambda1"]
    return keras.Model(image, ops.concatenate([norm(x[:, :1], "layernorm"), keys], axis=1), name="dinov2_small")


def _class_token_and_positions(weights: Weights) -> np.ndarray:
    """Returns what is added to the patch embeddings: the class token, and the position embeddings.

    Those were trained on a 37×37 grid of patches, and are resampled to our 16×16.
    """
    first, *grid = weights["embeddings.position_embeddings"][0]
    side = round(len(grid) ** 0.5)
    resample = _bicubic_matrix(side, SIZE // PATCH)
    positions = np.einsum("ih,jw,hwc->ijc", resample, resample, np.reshape(grid, (side, side, WIDTH)), optimize=True)
    return np.vstack([first + weights["embeddings.cls_token"][0], positions.reshape(-1, WIDTH)], dtype=np.float32)[None]


def _bicubic_matrix(old: int, new: int, a: float = -0.75) -> np.ndarray:
    """Returns the (new, old) matrix of PyTorch's bicubic resampling, which the reference code uses.

    TensorFlow's and Pillow's have a = −0.5.
    """
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    sources = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(centres - sources)
    shares = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    return np.asarray((np.eye(old)[np.clip(sources, 0, old - 1)] * shares[..., None]).sum(axis=1))
