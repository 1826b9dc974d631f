"""A pydicom plugin that decodes with imagecodecs. Of pydicom's own, only one under the GPL reads 12-bit JPEG."""

from typing import Any

import imagecodecs
from pydicom import pixels, uid

_PLUGIN = "cyclegan-runner"
_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_HTJ2K = (uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL)
_SYNTAXES = (*_JPEG, *_HTJ2K, *uid.JPEGLSTransferSyntaxes)


def plugin_for(syntax: str) -> str:
    """Returns the name of the plugin that decodes this transfer syntax, or "" if pydicom should choose."""
    return _PLUGIN if syntax in _SYNTAXES else ""


def is_available(syntax: str) -> bool:
    """Whether this plugin decodes the transfer syntax. pydicom asks this of each plugin."""
    return syntax in _SYNTAXES


def decode(frame: bytes, runner: Any) -> bytes:
    if b"\xff\xd9" not in frame:  # The end marker. Some decoders would make up the rest.
        raise ValueError("the frame is truncated")
    # A frame that claims more room than its header gives is an error.
    room: Any = bytearray(runner.frame_length(unit="pixels") * runner.pixel_dtype.itemsize)
    if runner.transfer_syntax in _JPEG:
        space = "RGB" if runner.samples_per_pixel == 3 else None  # No conversion: pydicom does it, by the header.
        values = imagecodecs.jpeg_decode(frame, colorspace=space, outcolorspace=space, out=room)
    elif runner.transfer_syntax in _HTJ2K:
        values = imagecodecs.jpeg2k_decode(frame, out=room)
    else:
        values = imagecodecs.jpegls_decode(frame, out=room)
    runner.set_option("planar_configuration", 0)
    return bytes(values.astype(runner.pixel_dtype).tobytes())


for _syntax in _SYNTAXES:
    pixels.get_decoder(_syntax).add_plugin(_PLUGIN, (__name__, "decode"))
