"""Unpaired images: two folders, shuffled and augmented independently."""

from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner.base.base_data_loader import Sample
from cyclegan_runner.data_loader._image_loader import ImageLoader
from cyclegan_runner.data_loader._layout import locate
from cyclegan_runner.data_loader._pairs import MatchedFolders
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.data_loader._splits import Record, Sources
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config, DatasetConfig, ModelConfig

__all__ = ["CycleGanDataLoader"]


class CycleGanDataLoader(ImageLoader):
    """Reads unpaired images from `trainA` and `trainB`.

    A sample is `{"a": image, "b": image}`, each (height, width, channels) in −1…1, with the depth first in 2.5-D and
    3-D. With `dataset.pairs_a` it also has one of those pairs, as `pair_a` and `pair_b`.
    """

    def __init__(self, config: Config) -> None:
        if config.model.structure == "cyclegan" and config.model.generator.pair_weight and not config.dataset.pairs_a:
            raise UsageError(
                "model.generator.pair_weight needs a few pairs, since unpaired scans do not say which tissue becomes "
                "which. Put them in pairsA and pairsB beside trainA, or set dataset.pairs_a and pairs_b."
            )
        super().__init__(config)
        self._pairs: Source | None = None
        if config.model.generator.pair_weight and config.dataset.pairs_a:
            settings = config.dataset.model_copy(update={"masks_a": None, "masks_b": None})
            locations = {domain: found for domain in "ab" if (found := locate(settings, "pairs", domain))}
            self._all_pairs = MatchedFolders(settings, locations, Cache(settings.cache_megabytes / 2), is_training=True)
            self._pairs = self._splits.without_held_out(self._all_pairs)

    def sample(self, index: int) -> Sample:
        """Reads an image of each domain, and returns a random crop of each, and of any mask and pair."""
        pair = self._crops(self._pairs, "pairs", index) if self._pairs else {}
        return super().sample(index) | {f"pair_{domain}": crop for domain, crop in pair.items()}

    def fingerprint(self) -> str:
        """A hash of the training files' names and sizes."""
        return super().fingerprint() + (self._pairs.fingerprint() if self._pairs else "")

    def keep_split(self, record: Record) -> None:
        """Holds out the training files that a stored `split_record` names, and no others."""
        is_other = record != self.split_record()
        super().keep_split(record)
        if is_other and self._pairs:
            self._pairs = self._splits.without_held_out(self._all_pairs)

    @classmethod
    def _find_sources(cls, settings: DatasetConfig, split: str, cache: Cache, model: ModelConfig) -> Sources:
        return {
            domain: Source(settings, {domain: location}, cache, is_training=split == "train")
            for domain, location in cls._locations(settings, split).items()
        }
