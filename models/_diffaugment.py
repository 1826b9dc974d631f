"""Differentiable augmentation of what a discriminator sees (Zhao et al. 2020), with the paper's strengths."""

from collections.abc import Sequence

from keras import ops

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.base.rng import Rng


def diffaugment(images: Tensor, kinds: Sequence[str], rng: Rng) -> Tensor:
    for kind in kinds:
        images = {"color": _color, "translation": _translation, "cutout": _cutout}[kind](images, rng)
    return images


def _color(images: Tensor, rng: Rng) -> Tensor:
    """Brightness ±0.5, saturation × 0…2, contrast × 0.5…1.5."""
    images = images + rng.uniform((1, 1, 1), -0.5, 0.5)
    grey = ops.mean(images, axis=3, keepdims=True)
    images = grey + (images - grey) * rng.uniform((1, 1, 1), 0, 2)
    mean = ops.mean(images, axis=(1, 2, 3), keepdims=True)
    return mean + (images - mean) * rng.uniform((1, 1, 1), 0.5, 1.5)


def _translation(images: Tensor, rng: Rng) -> Tensor:
    """Shifts by up to an eighth of each side, filling with zeros."""

    def shift(size: int) -> Tensor:
        reach = round(size / 8)
        return ops.one_hot(ops.arange(size) + rng.integers(2 * reach + 1, (1,)) - reach, size)

    rows_moved = ops.einsum("bih,bhwc->biwc", shift(images.shape[1]), images)
    return ops.einsum("bjw,biwc->bijc", shift(images.shape[2]), rows_moved)


def _cutout(images: Tensor, rng: Rng) -> Tensor:
    """Zeroes a box of half the height and width, which may hang over the edge."""

    def band(size: int) -> Tensor:
        offset = ops.arange(size) - rng.integers(size, (1,)) + size // 4
        return ops.cast((offset >= 0) & (offset < size // 2), "float32")

    return images * (1 - band(images.shape[1])[:, :, None, None] * band(images.shape[2])[:, None, :, None])
