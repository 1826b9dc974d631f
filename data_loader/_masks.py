"""Masks, which mark the parts of images that must not change, or where a pair counts."""

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.reader import Picture, Reading
from cyclegan_runner.data_loader._files import Files
from cyclegan_runner.data_loader._layout import Location
from cyclegan_runner.utils.errors import UsageError, some_of

_MOST_LABELS = 16  # A mask with more shades than this has soft edges, and not labels.


def find_masks(location: Location, reading: Reading, images: Files, key: str) -> Files:
    """Each image's mask, in the images' order. The extensions may differ. `key` is the config key of the folder."""
    if not (folder := location.folder).is_dir():
        raise UsageError(f"{key} is {folder}, which is not a folder.")
    files = Files(location, reading)
    by_stem: dict[str, list[str]] = {}
    for name in files.names:
        by_stem.setdefault(files.stem(name), []).append(name)
    # With `dataset.match`, a DICOM series' stem has no slash at its end.
    found = {name: by_stem.get(images.stem(name)) or by_stem.get(f"{images.stem(name)}/", []) for name in images.names}
    if missing := [name for name, masks in found.items() if not masks]:
        raise UsageError(
            f"{len(missing)} image(s) have no mask of the same name in {folder} ({key}): {some_of(missing)}. "
            "Give an all-black mask where there is nothing to mark."
        )
    if twins := next((masks for name, masks in found.items() if len(masks) > 1 and name not in masks), None):
        raise UsageError(f"{' and '.join(twins)} in {folder} could each be the mask that is meant. Keep one.")
    files.names = [name if name in masks else masks[0] for name, masks in found.items()]
    return files


def marked(mask: Picture) -> np.ndarray:
    """A mask file's RGBA pixels → (height, width, 1), with 255 where it is marked and 0 elsewhere."""
    rgba = mask.values
    half = type_range(rgba.dtype)[1] / 2
    shade, is_opaque = rgba[..., :3].max(axis=2), rgba[..., 3] > half
    if not is_opaque.all():  # Strokes on a transparent layer, of whatever colour.
        return is_opaque[..., None] * np.uint8(255)
    threshold = half if shade.max() > half else 0  # A file with no white in it holds labels, such as 0 and 1.
    if threshold and mask.reader.kind != "JPEG" and _has_dark_labels(shade, half):
        raise UsageError(
            f"{mask.reader.path} has the values {some_of(np.unique(shade).tolist(), limit=8)}, so it is unclear "
            "whether the low ones are labels to keep, or black. Save the masks in black and white."
        )
    return (shade > threshold)[..., None] * np.uint8(255)


def _has_dark_labels(shade: np.ndarray, half: float) -> bool:
    """Tells dark labels from blur and noise, which also bring light shades, and fill no 2 × 2 patch evenly."""
    is_dim = (shade > shade.min()) & (shade <= half)
    if not is_dim.any() or len(shades := np.unique(shade)) > _MOST_LABELS:
        return False
    corners = shade[:-1, :-1], shade[:-1, 1:], shade[1:, :-1], shade[1:, 1:]
    return bool(np.sum(shades > half) == 1 or (is_dim[1:, 1:] & (np.ptp(corners, axis=0) == 0)).any())
