"""Moves a generated image off the frozen network's grid.

A generator that knows where its pixels fall on that grid fools the network with patterns that fool nobody else.
"""

from keras import ops

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.base.rng import Rng

_REACH = 2


def jittered(images: Tensor, rng: Rng) -> Tensor:
    """Shifts each image by up to two pixels each way, and mirrors it half of the time."""
    rim = [(0, 0), (_REACH, _REACH), (_REACH, _REACH), (0, 0)]
    inside = ops.pad(images, rim)
    # The reflection passes no gradient. The edges would count twice, and the generator would paint a frame.
    padded = inside + ops.stop_gradient(ops.pad(images, rim, "reflect") - inside)
    rows, columns = (_window(side, rng) for side in images.shape[1:3])
    columns = ops.where(rng.uniform((1, 1)) < 0.5, ops.flip(columns, axis=1), columns)
    return ops.einsum("bjw,biwc->bijc", columns, ops.einsum("bih,bhwc->biwc", rows, padded))


def _window(side: int, rng: Rng) -> Tensor:
    """A matrix for each image, which picks a run of the padded rows or columns."""
    return ops.one_hot(ops.arange(side) + rng.integers(2 * _REACH + 1, (1,)), side + 2 * _REACH)
