"""Animated GIF, PNG and WebP, through Pillow."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageSequence

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.pictures.decoded import Decoded, rescaled
from cyclegan_runner._internal.services.pictures.formats.frames import write_as_tiff
from cyclegan_runner._internal.services.pictures.formats.header import Header
from cyclegan_runner._internal.services.pictures.formats.original import Original
from cyclegan_runner._internal.services.pictures.formats.photo import Photo
from cyclegan_runner._internal.services.pictures.formats.photo_writer import (
    SOFTWARE,
    as_image,
    can_hold,
    is_picture,
    png_texts,
)
from cyclegan_runner._internal.services.pictures.formats.pillow import decode_pillow, open_any_size
from cyclegan_runner._internal.services.pictures.intensity import Intensity, as_rgb
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading, Slabs


class Animation(Photo):
    """Reads and writes a GIF, PNG or WebP of several frames."""

    axes, is_plain = "TYX", False

    def __init__(self, path: Path, reading: Reading, image: Any) -> None:
        super().__init__(path, reading, image)
        self.label = f"animated {self.codec}"
        self.stack, self.run_length = [("frame", image.n_frames)], image.n_frames
        reading.check_size(image.height, image.width, 4 * image.n_frames)  # Pillow holds all frames to write them.

    @classmethod
    def open(cls, header: Header, reading: Reading) -> Reader | None:
        return super().open(header, reading) if getattr(header.image, "n_frames", 1) > 1 else None

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        with self.path.open("rb") as file:
            image = open_any_size(file)
            for number in numbers:
                image.seek(number)
                yield decode_pillow(image)

    def result_suffix(self, target: Intensity) -> str:
        """Returns the file's own extension for pictures to look at, and otherwise one that keeps every value."""
        if is_picture(target):
            return f".{self.codec.lower()}"
        return ".png" if target.dtype == "uint8" and can_hold(".png", target) else ".tif"

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        if (suffix := self.result_suffix(target)) == ".tif":
            write_as_tiff(paths[0], self, slabs, target)
            return
        frames = [as_image(as_rgb(plane) if is_picture(target) else plane, target) for plane in slabs]
        original = Original.of(self)
        options: dict[str, Any] = {
            "exif": original.exif(paths[0], frames[0].height, frames[0].width, SOFTWARE),
            "xmp": original.xmp,
            "pnginfo": png_texts(original),
            "comment": original.texts.get("Comment"),
            "lossless": original.is_lossless,
        }
        alphas = self._alphas_for(target)
        if any(alpha is not None for alpha in alphas):
            for frame, alpha in zip(frames, alphas, strict=True):
                frame.putalpha(255 if alpha is None else Image.fromarray(rescaled(alpha[..., 0], "uint8")))
            if suffix == ".gif":
                options["disposal"] = 2  # Or each frame would show through the next.
        with self.path.open("rb") as file:
            image = open_any_size(file)
            if "loop" in image.info:
                options["loop"] = image.info["loop"]
            durations = [frame.copy().info.get("duration", 0) for frame in ImageSequence.Iterator(image)]
        with atomically(paths[0]) as partial:
            frames[0].save(partial, suffix[1:], save_all=True, append_images=frames[1:], duration=durations, **options)
