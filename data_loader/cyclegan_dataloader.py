"""Unpaired images: two folders, shuffled and augmented independently."""

from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner.data_loader._image_loader import ImageLoader
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.utils.schema import DatasetConfig

__all__ = ["CycleGanDataLoader"]


class CycleGanDataLoader(ImageLoader):
    """Reads unpaired images from `trainA` and `trainB`.

    A sample is `{"a": image, "b": image}`, each (height, width, channels) in −1…1.
    """

    @classmethod
    def _find_sources(cls, settings: DatasetConfig, split: str, cache: Cache) -> dict[str, Source]:
        return {
            domain: Source(settings, {domain: location}, cache, is_training=split == "train")
            for domain, location in cls._locations(settings, split).items()
        }
