"""Differentiable changes to what a discriminator sees: DiffAugment (Zhao et al. 2020), and a jitter."""

import itertools
from collections.abc import Sequence

from keras import ops

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.base.rng import Rng

_REACH = 2  # The largest shift of `jittered`, in pixels.


def diffaugment(images: Tensor, kinds: Sequence[str], rng: Rng) -> Tensor:
    """Applies the augmentations that `model.diffaugment` names, in order, with other draws for each image."""
    for kind in kinds:
        images = {"color": _color, "translation": _translation, "cutout": _cutout}[kind](images, rng)
    return images


def _color(images: Tensor, rng: Rng) -> Tensor:
    """Changes the brightness by up to ±0.5, and multiplies the saturation by 0…2 and the contrast by 0.5…1.5."""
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


def jittered(images: Tensor, rng: Rng, mirrors: bool = True) -> Tensor:
    """Shifts each image by up to two pixels each way, and with `mirrors` flips it half of the time.

    This moves a generated image off the frozen network's grid. A generator that knows where its pixels fall on that
    grid fools the network with patterns that fool nobody else.
    """
    rim = [(0, 0), (_REACH, _REACH), (_REACH, _REACH), (0, 0)]
    inside = ops.pad(images, rim)
    # The reflection passes no gradient. The edges would count twice, and the generator would paint a frame.
    padded = inside + ops.stop_gradient(ops.pad(images, rim, "reflect") - inside)
    rows, columns = (_window(side, rng) for side in images.shape[1:3])
    columns = ops.where(rng.uniform((1, 1)) < 0.5 * mirrors, ops.flip(columns, axis=1), columns)
    return ops.einsum("bjw,biwc->bijc", columns, ops.einsum("bih,bhwc->biwc", rows, padded))


def jittered_alike(batches: Sequence[Tensor], rng: Rng, mirrors: bool = True) -> list[Tensor]:
    """Moves the images of several batches as `jittered` does, those at one place in each batch in the same way."""
    ends = list(itertools.accumulate(batch.shape[-1] for batch in batches))
    return list(ops.split(jittered(ops.concatenate(list(batches), axis=-1), rng, mirrors), ends[:-1], axis=-1))


def _window(side: int, rng: Rng) -> Tensor:
    """Returns a matrix for each image, which picks `side` adjacent rows or columns of the padded image at random."""
    return ops.one_hot(ops.arange(side) + rng.integers(2 * _REACH + 1, (1,)), side + 2 * _REACH)
