"""The parsed header of a file that is being opened, shared by the readers that are tried on it."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tifffile
from PIL import Image

from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.pillow import open_any_size


class Header(ExitStack):
    """Parses a file's header at most once, however many readers ask. Leaving the `with` block closes the file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        # Not `cached_property`, whose lock in Python 3.11 would let only one thread at a time open a file.
        self._tiff: Any = None
        self._image: Image.Image | None = None

    @property
    def tiff(self) -> Any:
        if self._tiff is None:
            self._tiff = self.enter_context(tifffile.TiffFile(self.path))
        if not self._tiff.series:
            raise ImageError("the file is truncated")
        return self._tiff

    @property
    def image(self) -> Image.Image:
        self._image = self._image or open_any_size(self.enter_context(self.path.open("rb")))
        return self._image
