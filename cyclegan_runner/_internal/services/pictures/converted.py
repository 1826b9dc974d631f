"""Writes a single picture's result in another format than its own: `translate --format`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cyclegan_runner._internal.services.pictures.decoded import Decoded
from cyclegan_runner._internal.services.pictures.formats.photo import Photo
from cyclegan_runner._internal.services.pictures.formats.photo_writer import write_image
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Derived, Reader, Slabs


class Converted(Derived):
    is_plain = True

    def __init__(self, source: Reader, suffix: str) -> None:
        super().__init__(source)
        self._suffix = suffix

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        return (Decoded(picture.values) for picture in self.source.pictures(numbers))

    def result_suffix(self, target: Intensity) -> str:
        return self._suffix

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        if isinstance(self.source, Photo) or self.source.result_suffix(target) == self._suffix:
            self.source.write(paths, slabs, target)  # It keeps the file's metadata.
        else:
            write_image(paths[0], next(slabs), data_channels=target.data_channels)
