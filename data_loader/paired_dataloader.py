"""Paired images: side by side in `train/`, or of the same name in two folders. Both get the same crop and flip."""

from cyclegan_runner.data_loader._image_loader import ImageLoader

__all__ = ["PairedDataLoader"]


class PairedDataLoader(ImageLoader):
    """Reads pairs of images, in which `b` is the true translation of `a`.

    A sample is `{"a": image, "b": image}`, each float32 of (height, width, channels) in −1…1, with the depth first in
    2.5-D and 3-D. For a method that predicts values, such as `regression`, and with `dataset.regions`, it also has
    `mask_loss`, of one channel: 1 where a loss should count. With `dataset.masks_a` it has `mask_a` too. For a method
    that predicts values, the brightest spots of `b` may exceed 1.

    It takes the same arguments as `CycleGanDataLoader`.
    """

    paired = True
