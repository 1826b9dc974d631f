"""Opens pictures with Pillow, under our size limit in place of Pillow's."""

from typing import BinaryIO

from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin, PpmImagePlugin, WebPImagePlugin

_FORMATS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    WebPImagePlugin.WebPImageFile,
    GifImagePlugin.GifImageFile,
    PpmImagePlugin.PpmImageFile,
)


def open_any_size(file: BinaryIO) -> Image.Image:
    """Reads a picture's header, and leaves checking its size to the caller.

    `Image.open` refuses over 179 megapixels, and the only way to raise that would lift the guard for the whole process.
    """
    file.seek(0)
    start = file.read(16)
    for kind in _FORMATS:
        factory, accepts = Image.OPEN[str(kind.format)]
        if accepts and accepts(start) is True:
            file.seek(0)
            try:
                return factory(file, "")
            except SyntaxError:  # Pillow's word for a damaged header.
                break
    raise Image.UnidentifiedImageError
