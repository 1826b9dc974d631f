"""What Pillow misses in HEIC and AVIF, which share the HEIF container: truncation, precision and colour tags."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image

from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError, cast
from cyclegan_runner._internal.services.pictures.formats.colour_tags import tagged
from cyclegan_runner._internal.services.pictures.formats.pillow import decode_pillow, with_metadata

_GREY, _SUBSAMPLED, _FULL_COLOUR = 0, 1, 3  # As HEVC numbers them.


def refuse_if_truncated(file: BinaryIO) -> None:
    """Raises an ImageError if a picture's data lies beyond the file's end. A decoder would paint that part green."""
    size = file.seek(0, io.SEEK_END)
    if any(end > size for end in _data_ends(_meta(_content_of(file)).get(b"iloc", b""))):
        raise ImageError("the file is truncated")


def precision_of(file: BinaryIO) -> tuple[bool, int]:
    """Returns whether the picture may be lossless, and its bits per value.

    The container does not say whether it is. But a picture whose colours are subsampled never is.
    """
    content = _content_of(file)
    every = list(_boxes(dict(_boxes(_meta(content).get(b"iprp", content[:0]))).get(b"ipco", content[:0])))
    # A picture that is made of tiles has no codec's settings of its own.
    codings = list(_codings(_properties(content))) or list(_codings(every))
    chromas = {chroma for chroma, _ in codings}
    return _FULL_COLOUR in chromas or chromas == {_GREY}, max((bits for _, bits in codings), default=8)


def decode_heic(file: BinaryIO, image: Image.Image) -> Decoded:
    if (bits := image.info["bit_depth"]) <= 8:
        return decode_pillow(image)
    heif = need("pillow_heif", "heic", "Reading HEIC").open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    decoded = _deep(np.asarray(heif), bits, image)
    return decoded._replace(alpha="premultiplied") if heif.premultiplied_alpha else decoded


def decode_avif(file: BinaryIO, image: Image.Image) -> Decoded:
    file.seek(0)
    content, bits, tags = file.read(), 8, (0, 0)
    for kind, body in _properties(memoryview(content)):
        if kind == b"pixi":
            bits = body[5]
        elif kind == b"av1C":
            [(_, bits)] = _codings([(kind, body)])
        elif kind == b"colr" and body[:4] == b"nclx":
            tags = struct.unpack_from(">HH", body, 4)
    # imagecodecs overruns its memory when asked for one frame of a sequence, so sequences are left to Pillow.
    is_deep = bits > 8 and getattr(image, "n_frames", 1) == 1
    return tagged(_deep(imagecodecs.avif_decode(content), bits, image) if is_deep else decode_pillow(image), *tags)


def _deep(levels: np.ndarray, bits: int, image: Image.Image) -> Decoded:
    """Scales levels of over 8 bits to 16, so that the file's white becomes 65535."""
    table = cast(np.linspace(0, 65535, 2**bits), "uint16")
    return with_metadata(np.atleast_3d(table[levels]), image)


def _content_of(file: BinaryIO) -> memoryview:
    file.seek(0)
    return memoryview(file.read())


def _meta(content: memoryview) -> dict[bytes, memoryview]:
    """Returns the boxes that describe the file's pictures, by their kinds."""
    return dict(_boxes(dict(_boxes(content)).get(b"meta", content[:0])[4:]))


def _codings(properties: list[tuple[bytes, memoryview]]) -> Iterator[tuple[int, int]]:
    """Yields the chroma format and the bits per value from each codec's settings among the properties."""
    for kind, body in properties:
        if kind == b"av1C":
            chroma = _GREY if body[2] & 0x10 else _SUBSAMPLED if body[2] & 0x0C else _FULL_COLOUR
            yield chroma, 12 if body[2] & 0x20 else 10 if body[2] & 0x40 else 8
        elif kind == b"hvcC":
            yield body[16] & 3, 8 + (body[17] & 7)


def _data_ends(locations: bytes | memoryview) -> Iterator[int]:
    """Yields where in the file each piece of data ends, by the `iloc` box."""
    fields = io.BytesIO(locations)

    def number(width: int) -> int:
        return int.from_bytes(fields.read(width))

    version = number(4) >> 24
    (start_width, length_width), (base_width, index_width) = divmod(number(1), 16), divmod(number(1), 16)
    item_width = 4 if version == 2 else 2
    for _ in range(min(number(item_width), len(locations))):
        number(item_width)
        is_in_the_file = not (version and number(2) % 16)  # Or else it is inside another box.
        number(2)
        base = number(base_width)
        for _ in range(min(number(2), len(locations) - fields.tell())):
            number(index_width if version else 0)
            end = base + number(start_width) + number(length_width)
            if is_in_the_file:
                yield end


def _properties(content: memoryview) -> list[tuple[bytes, memoryview]]:
    """Returns the property boxes of the main picture. A thumbnail, an alpha plane or a gain map has its own."""
    meta = _meta(content)
    if b"pitm" not in meta:  # A sequence need not have a main picture.
        return []
    parts = dict(_boxes(meta[b"iprp"]))
    properties, links = list(_boxes(parts[b"ipco"])), io.BytesIO(parts[b"ipma"])

    def number(width: int) -> int:
        return int.from_bytes(links.read(width))

    item_width, link_width = 4 if number(1) else 2, 1 + number(3) % 2
    for _ in range(number(4)):
        item = number(item_width)
        # A link counts from 1, and its top bit is a flag.
        own = [number(link_width) % 2 ** (8 * link_width - 1) for _ in range(number(1))]
        if item == int.from_bytes(meta[b"pitm"][4:]):
            return [properties[link - 1] for link in own if link]
    return []


def _boxes(content: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yields the kind and the body of each box in a row of them."""
    while len(content) >= 8:
        length, start = int.from_bytes(content[:4]) or len(content), 8
        if length == 1:
            length, start = int.from_bytes(content[8:16]), 16
        yield bytes(content[4:8]), content[start:length]
        content = content[max(start, length) :]
