"""Paired images: side by side in `train/`, or of the same name in two folders. Both get the same crop and flip."""

from data_loader._image_loader import ImageLoader
from data_loader._layout import find_folder
from data_loader._source import MatchedFolders, SideBySide, Source

__all__ = ["PairedDataLoader"]


class PairedDataLoader(ImageLoader):
    paired = True

    def _find_sources(self, split: str) -> dict[str, Source]:
        settings, strict = self.config.dataset, split == "train"
        if find_folder(settings, split, "a") is None and (folder := find_folder(settings, split)):
            return {"ab": SideBySide(settings, folder, strict)}
        folders = self._domain_folders(split)
        return {"ab": MatchedFolders(settings, folders, strict)} if folders else {}
