"""The count of steps, images and epochs, from which every schedule is computed."""

import dataclasses
import math
from dataclasses import dataclass

__all__ = ["Progress"]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How far a run has come. It counts images, so that it means the same on any number of devices."""

    epoch_size: int
    """The number of samples in one epoch."""
    step: int = 0
    """Steps done."""
    images_seen: int = 0
    """Samples trained on, over all devices and launches. It is also the next sample's index."""
    epoch: int = 1
    """The epoch that the last step belongs to, from 1."""
    images_in_epoch: int = 0
    """Samples trained on in that epoch."""

    @property
    def epoch_ended(self) -> bool:
        """Whether the last step completed its epoch."""
        return self.images_in_epoch >= self.epoch_size

    @property
    def epochs_done(self) -> float:
        """The number of epochs done, with the fraction of the current one."""
        return self.epoch - 1 + min(1, self.images_in_epoch / self.epoch_size)

    def advanced(self, images: int) -> "Progress":
        """Returns the progress after one more step, on that many images."""
        return Progress(
            epoch_size=self.epoch_size,
            step=self.step + 1,
            images_seen=self.images_seen + images,
            epoch=self.epoch + self.epoch_ended,
            images_in_epoch=images + (0 if self.epoch_ended else self.images_in_epoch),
        )

    def resized(self, epoch_size: int) -> "Progress":
        """Returns the same fraction of the same epoch, for a run whose epochs now hold another number of images."""
        images_in_epoch = self.images_in_epoch * epoch_size // self.epoch_size
        return dataclasses.replace(self, epoch_size=epoch_size, images_in_epoch=images_in_epoch)

    def steps_left(self, num_epochs: int, batch: int) -> int:
        """Returns the number of steps until the end of epoch `num_epochs`, at that global batch size."""
        in_this_epoch = math.ceil(max(0, self.epoch_size - self.images_in_epoch) / batch)
        return max(0, in_this_epoch + (num_epochs - self.epoch) * math.ceil(self.epoch_size / batch))
