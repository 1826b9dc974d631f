"""Unpaired images: two folders, shuffled and augmented independently."""

from data_loader._image_loader import ImageLoader
from data_loader._source import Source

__all__ = ["CycleGanDataLoader"]


class CycleGanDataLoader(ImageLoader):
    def _find_sources(self, split: str) -> dict[str, Source]:
        return {
            domain: Source(self.config.dataset, {domain: folder}, strict=split == "train")
            for domain, folder in self._domain_folders(split).items()
        }
