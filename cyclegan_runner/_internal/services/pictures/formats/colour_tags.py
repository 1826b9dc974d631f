"""Interprets the colour tags of video, HEIC and AVIF: ITU-T H.273's numbers for the primaries and the transfer curve.

FFmpeg's scaler could convert them too, but it takes seconds to set up, and either cuts highlights or dims the rest.
"""

import functools

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import Decoded, cast, rescaled

_LINEAR, _PQ, _HLG = 8, 16, 18
HDR_CURVES = (_PQ, _HLG)
# The x and y of red, green and blue. Other primaries are rare, or so near sRGB's that they are taken for them.
_SRGB, _P3 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06), (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_WIDE_PRIMARIES = {9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046), 11: _P3, 12: _P3}
_WHITE = (0.3127, 0.329)
_WHITE_NITS = 203  # The brightness of white paper in HDR, by ITU-R BT.2408.


def tagged(decoded: Decoded, primaries: int, curve: int, dtype: str = "") -> Decoded:
    """Tone-maps HDR to sRGB, in `dtype` if one is given. Other colours get the profile that their tags stand for."""
    if decoded.profile:
        return decoded
    corners = _WIDE_PRIMARIES.get(primaries, _SRGB)
    if curve in HDR_CURVES:
        colour, alpha = np.split(decoded.pixels, [3 if decoded.pixels.shape[2] >= 3 else 1], axis=2)
        mapped = _tone_mapped(rescaled(colour, "uint16"), corners, curve, np.dtype(dtype or colour.dtype))
        return decoded._replace(pixels=np.dstack([mapped, alpha]) if alpha.size else mapped)
    if primaries in _WIDE_PRIMARIES or curve == _LINEAR:
        return decoded._replace(profile=_profile(corners, curve == _LINEAR))
    return decoded


@functools.cache
def _profile(primaries: tuple[float, ...], is_linear: bool) -> bytes:
    """Makes an ICC profile for these primaries.

    Video's curve is taken for sRGB's, as it is when a screen shows the values unchanged.
    """
    import imagecodecs

    levels = np.linspace(0, 1, 1024, dtype=np.float32)
    light = levels if is_linear else np.where(levels < 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    return imagecodecs.cms_profile("rgb", whitepoint=[*_WHITE, 1], primaries=primaries, transferfunction=light)


def _tone_mapped(colour: np.ndarray, primaries: tuple[float, ...], curve: int, dtype: np.dtype) -> np.ndarray:
    """Keeps light up to half of white, and squeezes all brighter light into the other half.

    The curve is the same for every frame, so that it adds no flicker.
    """
    result, to_xyz = np.empty(colour.shape, dtype), _to_xyz(primaries)
    to_srgb = np.linalg.solve(_to_xyz(_SRGB), to_xyz)
    for top in range(0, len(colour), 32):  # A few rows fit the processor's cache.
        rows = colour[top : top + 32]
        light = _light_of_levels(curve).take(np.broadcast_to(rows, (*rows.shape[:2], 3)))
        if curve == _HLG:  # It stores the scene's light, which a screen of 1000 nits shows with a gamma of 1.2.
            light *= (light @ to_xyz[1])[..., None] ** 0.2 * (1000 / _WHITE_NITS)
        light = np.maximum(light @ to_srgb.T, 0)
        # One gain for the three channels keeps the hue.
        peak = np.maximum(functools.reduce(np.maximum, np.moveaxis(light, 2, 0)), 0.5)
        light *= (65535 * (1 - 0.25 / peak) / peak)[..., None]
        result[top : top + 32] = _srgb_of_light(dtype).take(np.rint(light[..., : rows.shape[2]]).astype(np.uint16))
    return result


def _to_xyz(primaries: tuple[float, ...]) -> np.ndarray:
    x, y = np.reshape([*primaries, *_WHITE], (4, 2)).T
    colours, white = np.split(np.array([x, y, 1 - x - y]) / y, [3], axis=1)
    return np.asarray(colours * np.linalg.solve(colours, white).T, np.float32)


@functools.cache
def _light_of_levels(curve: int) -> np.ndarray:
    """Returns the linear light of each 16-bit level, by ITU-R BT.2100.

    In PQ, 1 is white. In HLG, it is the scene's brightest.
    """
    levels = np.linspace(0, 1, 2**16)
    if curve == _HLG:
        bright = (np.exp((levels - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(levels <= 0.5, levels**2 / 3, bright).astype(np.float32)
    root = levels ** (32 / 2523)
    nits = 10_000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return np.asarray(nits / _WHITE_NITS, np.float32)


@functools.cache
def _srgb_of_light(dtype: np.dtype) -> np.ndarray:
    light = np.linspace(0, 1, 2**16)
    levels = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return cast(levels * np.iinfo(dtype).max, dtype)
