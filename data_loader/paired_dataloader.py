"""Paired images: side by side in `train/`, or of the same name in two folders. Both get the same crop and flip."""

from cyclegan_runner.data_loader._image_loader import ImageLoader

__all__ = ["PairedDataLoader"]


class PairedDataLoader(ImageLoader):
    """Reads pairs of images, in which `b` is the true translation of `a`.

    A sample is `{"a": image, "b": image}`, each (height, width, channels) in −1…1, with the depth first in 2.5-D and
    3-D. For `regression`, and with `dataset.regions`, it also has `mask_loss`: 1 where a loss should count.
    """

    paired = True
