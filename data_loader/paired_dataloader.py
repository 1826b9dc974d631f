"""Paired images: side by side in `train/`, or of the same name in two folders. Both get the same crop and flip."""

from collections.abc import Iterator, Sequence

from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner.data_loader._files import Files
from cyclegan_runner.data_loader._image_loader import ImageLoader
from cyclegan_runner.data_loader._items import Pictures
from cyclegan_runner.data_loader._layout import Location, side_by_side_folder
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.utils.errors import UsageError, some_of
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
        if folder := side_by_side_folder(settings, split):
            return {"ab": _SideBySide(settings, {"ab": Location(folder)}, cache, is_training)}
        locations = cls._locations(settings, split)
        return {"ab": _MatchedFolders(settings, locations, cache, is_training)} if locations else {}


class _MatchedFolders(Source):
    """Pairs, as files of the same name in two folders. The extensions may differ."""

    def _match(self) -> None:
        by_stem = {domain: {files.stem(name): name for name in files.names} for domain, files in self.files.items()}
        alone = [
            self.files[domain].path(file)
            for domain, other in ("ab", "ba")
            for file, name in enumerate(self.files[domain].names)
            if (stem := self.files[domain].stem(name)) not in by_stem[other] or by_stem[domain][stem] != name
        ]
        if alone:
            raise UsageError(f"{len(alone)} image(s) have no partner of the same name: {some_of(alone)}.")
        for domain, names in by_stem.items():
            self.files[domain].names = [names[stem] for stem in sorted(names)]


class _SideBySide(Source):
    """Pairs, as the two halves of one image. Its one folder is under the key "ab"."""

    def _find_files(self) -> dict[str, Files]:
        counts = {domain: self.settings.channels_of(domain) for domain in "ab"}
        exact = bool(self.settings.labels)
        files = {count: Files(self._locations["ab"], self._reading(count, exact, 2)) for count in set(counts.values())}
        return {domain: files[count] for domain, count in counts.items()}

    def _is_windowed(self, file: int) -> bool:
        return False

    def _planes(self, file: int, planes: Sequence[int]) -> Iterator[Pictures]:
        for pictures in super()._planes(file, planes):
            for side, domain in enumerate(self.settings.data_loader.pair_order[:2]):
                whole = pictures[domain]
                if not (half := whole.values.shape[1] // 2):
                    raise ImageError(f"{whole.reader.path}: is too narrow to hold two images")
                pixels = whole.values[:, -half:] if side else whole.values[:, :half]
                grid = whole.grid.part(Region.of((whole.grid.shape[0], whole.grid.shape[1] // 2)))
                pictures[domain] = Picture(pixels, grid, whole.reader)
            yield pictures
