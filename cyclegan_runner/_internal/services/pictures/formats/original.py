"""What a photo's result takes over from its input, apart from the pixels: its precision, and its metadata.

Metadata passes by an allow-list, since any other tag may hold a name, a place or a serial number.
"""

import os
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO
from xml.dom import minidom
from xml.parsers.expat import ExpatError

import tifffile
from PIL import ExifTags, Image

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.pictures.decoded import decoding
from cyclegan_runner._internal.services.pictures.formats.heif import precision_of
from cyclegan_runner._internal.services.pictures.formats.pillow import open_any_size
from cyclegan_runner._internal.services.pictures.formats.table import FORMATS
from cyclegan_runner._internal.services.pictures.reader import Reader

_Tag, _IFD = ExifTags.Base, ExifTags.IFD


def _tags(names: str) -> frozenset[int]:
    return frozenset(_Tag[name] for name in names.split())


# When, and with what kind of camera and settings, the photo was taken.
_ALLOWED_TAGS = _tags(
    "Make Model LensMake LensModel DateTime DateTimeOriginal DateTimeDigitized ExposureTime FNumber ExposureProgram "
    "ISOSpeedRatings ShutterSpeedValue ApertureValue ExposureBiasValue MeteringMode Flash FocalLength WhiteBalance "
    "FocalLengthIn35mmFilm ExifVersion ColorSpace XResolution YResolution ResolutionUnit ImageWidth ImageLength "
    "ExifImageWidth ExifImageHeight"
)
# These describe the input's pixels, or lead to other parts of its file.
_STALE_TAGS = _tags(
    "Orientation Gamma InterColorProfile XMLPacket ImageResources ExifOffset GPSInfo ExifInteroperabilityOffset"
)
# Of a TIFF's own tags, those that do not say how its pixels are stored.
_TIFF_TAGS = _tags("Make Model DateTime Artist Copyright ImageDescription DocumentName HostComputer IPTCNAA")

_RDF, _GPANO = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://ns.google.com/photos/1.0/panorama/"
_ALLOWED_PANORAMA = re.compile(
    r"ProjectionType|UsePanoramaViewer|(CroppedArea|FullPano)\w+Pixels|(Pose|Initial)\w+Degrees", re.ASCII
)
# XMP that would turn the result, or is about parts that only the input has: previews, gain maps, depth and motion.
_STALE_XMP = re.compile(r"/tiff/1.0/Orientation|/Thumbnails|hdr-?gain-?map|/photos/1.0/(?!panorama)|/xmp/note/", re.I)
_STALE_TEXTS = re.compile(r"Software|XML:com.adobe.xmp|Raw profile type (exif|APP1|xmp|icc|icm)")
_IPTC = 0x404  # Its number among a JPEG's Photoshop resources.


@dataclass(frozen=True)
class Original:
    """A photo's precision, and the metadata that its result may have."""

    codec: str = ""  # Pillow's name for the format.
    is_lossless: bool = False  # Of WebP, AVIF and HEIC, which can be either.
    bits: int = 8  # Of AVIF and HEIC.
    dpi: tuple[float, float] | None = None
    stored_exif: bytes = b""
    xmp: bytes = b""
    iptc: bytes = b""
    texts: Mapping[str, str] = field(default_factory=dict)  # A PNG's texts, or another format's comment.
    panorama: Mapping[str, str] = field(default_factory=dict)
    keeps_all: bool = False

    @classmethod
    def of(cls, reader: Reader | None) -> "Original":
        """Reads the header of the reader's file. The result is empty if that is no photo."""
        if not reader or not reader.path.name or not (reader.format.is_photo or reader.format == FORMATS["animation"]):
            return cls()
        keeps_all = reader.reading.keep_metadata
        with decoding(), reader.path.open("rb") as file:
            found = (_of_tiff if reader.format == FORMATS["tiff"] else _of_picture)(file, keeps_all)
        try:
            packet = minidom.parseString(found.xmp.strip(b"\0 \n"))  # It keeps the prefixes, which viewers look for.
        except (ExpatError, ValueError, LookupError):  # There is none, or it is damaged.
            return replace(found, xmp=b"")
        panorama = _panorama_in(packet)
        xmp = _without_stale_parts(packet) if keeps_all else _packet_of(panorama)
        return replace(found, xmp=xmp, panorama=panorama)

    @property
    def needs_metadata(self) -> bool:
        """Whether a result must have the metadata: the user has asked for it, or it says how to show a panorama."""
        return bool(self.xmp or self.iptc or self.texts or (self.keeps_all and self.stored_exif))

    @property
    def wraps_around(self) -> bool:
        """Whether it is a panorama of 360°, whose left and right edges meet."""
        widths = {self.panorama.get(name) for name in ("CroppedAreaImageWidthPixels", "FullPanoWidthPixels")} - {None}
        return self.panorama.get("ProjectionType") in ("equirectangular", "cylindrical") and len(widths) < 2

    def exif(self, result: Path, height: int, width: int, software: str, offset: int = 8) -> bytes:
        """Returns the EXIF for a result, which is upright and in sRGB. The input's thumbnail is left out.

        `offset` is where its tags will lie, counted from the TIFF header.
        """
        if not self.stored_exif:
            return b""
        now = {_Tag.ImageWidth: width, _Tag.ImageLength: height, _Tag.ColorSpace: 1}
        now |= {_Tag.ExifImageWidth: width, _Tag.ExifImageHeight: height}

        def kept(tags: Mapping[int, Any]) -> dict[int, Any]:
            wanted = tags.keys() - _STALE_TAGS if self.keeps_all else tags.keys() & _ALLOWED_TAGS
            return {tag: now.get(tag, tags[tag]) for tag in wanted}  # type: ignore[call-overload]

        try:
            stored, exif = Image.Exif(), Image.Exif()
            stored.load(self.stored_exif)
            place = stored.get_ifd(_IFD.GPSInfo) if self.keeps_all else {}
            parts = {_IFD.Exif: kept(stored.get_ifd(_IFD.Exif)), _IFD.GPSInfo: place}
            exif.update(kept(stored))
            exif.update({tag: part for tag, part in parts.items() if part})
            exif[_Tag.Software] = software
            exif.endian = "<" if result.suffix == ".tif" else stored.endian  # A maker's note is in the file's order.
            return exif.tobytes(offset)
        except Exception:  # Pillow raises all sorts of errors for a malformed tag.
            log.warning("%s gets no EXIF, since its input's is damaged.", result.name)
            return b""


def _of_picture(file: BinaryIO, keeps_all: bool) -> Original:
    image: Any = open_any_size(file)
    texts = dict(image.text) if keeps_all and image.format == "PNG" else {}  # This reads on past the pixels.
    info, exif = image.info, image.info.get("exif") or b""
    found = Original(image.format, dpi=info.get("dpi"), stored_exif=exif, xmp=info.get("xmp") or b"")
    if keeps_all:
        texts |= {"Comment": text.decode(errors="replace")} if isinstance(text := info.get("comment"), bytes) else {}
        texts = {key: text for key, text in texts.items() if not _STALE_TEXTS.fullmatch(key)}
        found = replace(found, texts=texts, iptc=info.get("photoshop", {}).get(_IPTC, b""), keeps_all=True)
    if image.format in ("AVIF", "HEIF"):
        is_lossless, bits = precision_of(file)
        return replace(found, is_lossless=is_lossless, bits=bits)
    return replace(found, is_lossless=image.format == "WEBP" and _is_lossless_webp(file))


def _of_tiff(file: BinaryIO, keeps_all: bool) -> Original:
    with tifffile.TiffFile(file) as tiff:
        xmp, has_exif = tiff.pages.first.tags.valueof(_Tag.XMLPacket, b""), keeps_all and not tiff.is_bigtiff
    stored, exif = Image.Exif(), Image.Exif()
    if has_exif:
        file.seek(0)
        stored.load_from_fp(file)
        exif.update({tag: stored[tag] for tag in stored.keys() & _TIFF_TAGS})
        exif.update({tag: stored.get_ifd(tag) for tag in (_IFD.Exif, _IFD.GPSInfo) if tag in stored})
    xmp = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
    return Original("TIFF", stored_exif=exif.tobytes() if exif else b"", xmp=xmp, keeps_all=keeps_all)


def _is_lossless_webp(file: BinaryIO) -> bool:
    """Whether the picture, or any frame, is in a `VP8L` chunk."""
    file.seek(12)
    while len(start := file.read(8)) == 8:
        kind, size = struct.unpack("<4sI", start)
        if kind == b"VP8L":
            return True
        file.seek(16 if kind == b"ANMF" else size + size % 2, os.SEEK_CUR)  # A frame has a header, and then chunks.
    return False


def _properties(packet: minidom.Document) -> Iterator[tuple[str, str, Any]]:
    """Yields each XMP property's full name, text and node. A property may be an attribute or an element."""
    for element in packet.getElementsByTagName("*"):
        yield f"{element.namespaceURI}{element.localName}", getattr(element.firstChild, "data", "").strip(), element
        for attribute in list(element.attributes.values()):
            yield f"{attribute.namespaceURI}{attribute.localName}", attribute.value.strip(), attribute


def _panorama_in(packet: minidom.Document) -> dict[str, str]:
    found = {name.removeprefix(_GPANO): text for name, text, _ in _properties(packet) if name.startswith(_GPANO)}
    return {name: text for name, text in found.items() if _ALLOWED_PANORAMA.fullmatch(name) and _is_plain(text)}


def _is_plain(value: str) -> bool:
    return bool(re.fullmatch(r"[-+.\w]{1,24}", value, re.ASCII))


def _packet_of(panorama: Mapping[str, str]) -> bytes:
    if not panorama:
        return b""
    properties = " ".join(f'GPano:{name}="{value}"' for name, value in panorama.items())
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}">'
        f'<rdf:Description rdf:about="" xmlns:GPano="{_GPANO}" {properties}/></rdf:RDF></x:xmpmeta>'
    ).encode()


def _without_stale_parts(packet: minidom.Document) -> bytes:
    for name, _, node in list(_properties(packet)):
        if _STALE_XMP.search(name) and isinstance(node, minidom.Attr) and node.ownerElement:
            node.ownerElement.removeAttributeNode(node)
        elif _STALE_XMP.search(name):
            node.parentNode.removeChild(node)
    return "".join(node.toxml() for node in packet.childNodes).encode()
