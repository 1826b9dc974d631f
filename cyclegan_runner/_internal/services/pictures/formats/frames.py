"""Writes the frames of a video or an animation whose own format could not hold their values."""

from pathlib import Path

import tifffile

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.pictures.formats.photo_writer import SOFTWARE, has_own_alpha
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader, Slabs


def write_as_tiff(path: Path, like: Reader, frames: Slabs, target: Intensity) -> None:
    """Writes a TIFF with a page for each frame."""
    shape, is_flat = (like.plane_count, *like.plane_shape, target.channels), target.channels == 1
    with atomically(path) as partial:
        tifffile.imwrite(
            partial,
            (frame[..., 0] if is_flat else frame for frame in frames),
            shape=shape[:3] if is_flat else shape,
            dtype=target.dtype,
            bigtiff=True,
            photometric="rgb" if target.is_colour(has_own_alpha(target)) else "minisblack",
            planarconfig=None if is_flat else "contig",
            compression="zlib",
            metadata={"axes": "TYX" if is_flat else "TYXS"},
            software=SOFTWARE,
        )
