"""Unpaired images: two folders, shuffled and augmented independently."""

from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.training.plugins.loading import method_of
from cyclegan_runner.base.base_data_loader import Sample
from cyclegan_runner.data_loader._image_loader import ImageLoader
from cyclegan_runner.data_loader._sampler import Sampler
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

__all__ = ["CycleGanDataLoader"]


class CycleGanDataLoader(ImageLoader):
    """Reads unpaired images from `trainA` and `trainB`.

    A sample is `{"a": image, "b": image}`, each float32 of (height, width, channels) in −1…1, with the depth first in
    2.5-D and 3-D. With `dataset.masks_a` or `masks_b` it also has `mask_a` or `mask_b`, of one channel in 0…1. With
    `dataset.pairs_a` and `model.generator.pair_weight` it also has one of those pairs, as `pair_a` and `pair_b`. With
    `dataset.annotations` it has `labels_a`: each pixel's place in `dataset.classes` or −1, as int32 of one channel.

    Args:
        config: The run's config, whose `dataset` keys say where the images are and how they are augmented.
        dataset: For the runner, which has listed the files already. Leave it out.

    Raises:
        UsageError: The data is missing or unreadable, or does not suit the config.

    Example:
        loader = CycleGanDataLoader(typed(process_config("mine.yml")))
        image = loader.sample(0)["a"]
    """

    def __init__(self, config: Config, dataset: Dataset | None = None) -> None:
        wants_pairs = config.model.generator.pair_weight and "dataset.pairs_a" in method_of(config).keys
        if wants_pairs and not config.dataset.pairs_a:
            raise UsageError(
                "model.generator.pair_weight needs a few pairs, since unpaired scans do not say which tissue becomes "
                "which. Put them in pairsA and pairsB beside trainA, or set dataset.pairs_a and pairs_b."
            )
        if config.model.generator.label_weight and not config.dataset.annotations:
            raise UsageError("model.generator.label_weight needs labels, and none were found. Set dataset.annotations.")
        self._pairs: Sampler | None = None
        super().__init__(config, dataset)

    def sample(self, index: int) -> Sample:
        """Reads an image of each domain, and returns a random crop of each, and of any mask and pair."""
        pair = self._crops(self._pairs, "pairs", index) if self._pairs else {}
        return super().sample(index) | {f"pair_{domain}": crop for domain, crop in pair.items()}

    def fingerprint(self) -> str:
        """Returns a hash of the training files' names and sizes."""
        return super().fingerprint() + (self._pairs.fingerprint() if self._pairs else "")

    def _take_split(self) -> None:
        super()._take_split()
        if self.config.model.generator.pair_weight and self.config.dataset.pairs_a:
            pairs = self._splits.without_held_out(self._dataset.extra_pairs())
            self._pairs = Sampler(pairs, self._dataset.cache)
