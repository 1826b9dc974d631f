"""Animated GIF, PNG and WebP, through Pillow."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image, ImageSequence

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.images.decoded import Decoded
from cyclegan_runner._internal.services.images.formats.photo import Photo, decode_pillow, open_any_size
from cyclegan_runner._internal.services.images.formats.reader import Planes, Reader
from cyclegan_runner._internal.services.images.pixels import PixelFormat


class Animation(Reader):
    axes = "TYX"

    def __init__(self, first: Photo) -> None:
        super().__init__(first.path, first.reading)
        self.kind, self._format = f"animated {first.kind}", first.kind
        self.size, self.channels = first.size, first.channels
        self.count = self.run_length = first.frames
        self.reading.check_size(*self.size, 4 * self.count)  # Pillow holds all frames while it writes them.

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        with self.path.open("rb") as file:
            image = open_any_size(file)
            for number in numbers:
                image.seek(number)
                yield decode_pillow(image)

    def result_suffix(self, target: PixelFormat) -> str:
        return f".{self._format.lower()}"

    def write(self, paths: list[Path], planes: Planes, target: PixelFormat) -> None:
        first, *others = (Image.fromarray(target.for_display(plane)) for plane in planes)
        with self.path.open("rb") as file:
            image = open_any_size(file)
            loop = {"loop": image.info["loop"]} if "loop" in image.info else {}
            durations = [frame.copy().info.get("duration", 0) for frame in ImageSequence.Iterator(image)]
        with atomically(paths[0]) as partial:
            first.save(partial, self._format, save_all=True, append_images=others, duration=durations, **loop)
