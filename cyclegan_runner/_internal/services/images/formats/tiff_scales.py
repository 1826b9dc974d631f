"""What a TIFF says of its pixels' size: in ImageJ's description, in OME-XML, or in its resolution tags."""

import re
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from cyclegan_runner._internal.services.images.formats.reader import PixelSize

_MICRONS = {"nm": 1e-3, "mm": 1e3, "cm": 1e4} | dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1.0)
_MICRONS_BY_TAG = {2: 25_400, 3: 10_000}  # An inch and a centimetre.
_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "spacing", "finterval", "tunit", "fps", "xorigin", "yorigin", "zorigin")


@dataclass(frozen=True)
class Scales:
    tags: dict[str, Any]  # As `tifffile.imwrite` takes them,
    metadata: dict[str, Any]  # and as its `metadata`.
    pixel_size: PixelSize | None

    @classmethod
    def of(cls, tiff: Any, is_slide: bool = False) -> "Scales":
        """The resolution tags alone are a size in print, unless the file `is_slide`."""
        page, metadata = tiff.series[0].keyframe, {}
        x, y = (page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution"))
        tags = {"resolution": (x, y), "resolutionunit": page.resolutionunit} if all((*x, *y)) else {}
        side = x[1] / x[0] if tags else 0
        microns = side * _MICRONS_BY_TAG.get(page.resolutionunit, 0) * is_slide
        if tiff.is_ome:
            pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
            stated = {} if pixels is None else pixels.attrib
            metadata = {
                key: value for key, value in stated.items() if key.startswith(("PhysicalSize", "TimeIncrement"))
            }
            unit = _MICRONS.get(stated.get("PhysicalSizeXUnit", "µm"), 0)
            microns = float(stated.get("PhysicalSizeX", 0)) * unit or microns
        elif tiff.is_imagej:
            metadata = {key: value for key, value in tiff.imagej_metadata.items() if key in _IMAGEJ_KEYS}
            # ImageJ's description is ASCII.
            metadata = {
                key: re.sub("[µμ]", "u", value) if isinstance(value, str) else value for key, value in metadata.items()
            }
            microns = side * _MICRONS.get(metadata.get("unit", ""), 0)
        return cls(tags, metadata, PixelSize(microns, "µm") if microns > 0 else None)
