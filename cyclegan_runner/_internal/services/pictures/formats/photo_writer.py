"""Writes a single picture, as PNG or TIFF."""

import struct
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL.PngImagePlugin import putchunk

from cyclegan_runner._internal.ground.system.atomic import atomically

SOFTWARE = "cyclegan-runner"
_PNG_HEADER_BYTES = 33  # The signature and the first chunk, which no other may precede.


def write_image(
    path: Path,
    pixels: np.ndarray,
    dpi: tuple[float, float] | None = None,
    data_channels: bool = False,
    has_alpha: bool = False,
) -> None:
    """Writes a TIFF or a PNG, by the suffix."""
    pixels, count = np.ascontiguousarray(pixels), pixels.shape[2]
    dpi = (float(dpi[0]), float(dpi[1])) if dpi and all(0 < value < 1e7 for value in dpi) else None
    with atomically(path) as partial:
        if path.suffix == ".tif":
            layout: dict[str, Any] = {"photometric": "rgb" if count in (3, 4) and not data_channels else "minisblack"}
            if count > 1:
                layout["planarconfig"] = "contig"
            if has_alpha:
                layout["extrasamples"] = ["unassalpha"]
            image = pixels[..., 0] if count == 1 else pixels
            tifffile.imwrite(partial, image, compression="zlib", software=SOFTWARE, resolution=dpi, **layout)
        else:
            # Pillow cannot encode 16-bit colour, so it only adds the metadata.
            png = imagecodecs.png_encode(pixels, level=3)
            with partial.open("wb") as file:
                file.write(png[:_PNG_HEADER_BYTES])
                putchunk(file, b"tEXt", f"Software\0{SOFTWARE}".encode())
                if dpi:
                    putchunk(file, b"pHYs", struct.pack(">IIB", *(round(value / 0.0254) for value in dpi), 1))
                file.write(png[_PNG_HEADER_BYTES:])
