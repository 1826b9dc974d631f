"""Paired images: side by side in `train/`, or of the same name in two folders. Both get the same crop and flip."""

from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner.data_loader._image_loader import ImageLoader
from cyclegan_runner.data_loader._layout import find_folder
from cyclegan_runner.data_loader._pairs import MatchedFolders, SideBySide
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.utils.schema import DatasetConfig

__all__ = ["PairedDataLoader"]


class PairedDataLoader(ImageLoader):
    """Reads pairs of images, in which `b` is the true translation of `a`.

    A sample is `{"a": image, "b": image}`, each (height, width, channels) in −1…1.
    """

    paired = True

    @classmethod
    def _find_sources(cls, settings: DatasetConfig, split: str, cache: Cache) -> dict[str, Source]:
        is_training = split == "train"
        if find_folder(settings, split, "a") is None and (folder := find_folder(settings, split)):
            return {"ab": SideBySide(settings, {"ab": folder}, cache, is_training)}
        folders = cls._domain_folders(settings, split)
        return {"ab": MatchedFolders(settings, folders, cache, is_training)} if folders else {}
