"""Measures the fine texture that a translation has added, for the losses that keep smooth areas calm."""

from keras import ops

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.models._fields import smooth_field

_PATCH, _FAINT = 4, 0.02  # Texture is what varies within a patch of this side. Below this contrast it hardly counts.


def new_texture(image: Tensor, output: Tensor) -> Tensor:
    """Returns the share of the brightness's fine texture that is new, averaged over the patches.

    A faint grid on a smooth area costs as much as bold stripes do, and recolouring costs almost nothing.
    """
    image, output = (ops.mean(each, axis=3, keepdims=True) for each in (image, output))
    added, present = _texture(output - image), _texture(image)
    return ops.mean(added / (added + present + _FAINT**2))


def _texture(images: Tensor) -> Tensor:
    """Returns the mean square of the fine detail, for each patch."""
    coarse = smooth_field(ops.average_pool(images, _PATCH), images.shape)
    return ops.average_pool(ops.square(images - coarse), _PATCH)
