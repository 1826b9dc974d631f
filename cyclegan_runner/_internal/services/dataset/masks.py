"""Masks, which mark the parts of images that must not change, or where a pair counts."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.services.dataset.crops import intensity_of
from cyclegan_runner._internal.services.dataset.files import Files
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.holes import holes_in
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.scans import are_the_same_body, body_of, is_scan
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

LOSS_MASK = "mask_loss"  # The role of a pair's mask. A domain's is `mask_a` or `mask_b`.
_MOST_LABELS = 16  # A mask with more shades than this has soft edges, and not labels.


def matched_masks(files: Files, images: Files, key: str) -> Files:
    """Picks each image's mask from `files`, by its name. `key` is the config key of their folder."""
    by_stem: dict[str, list[str]] = {}
    for name in files.names:
        by_stem.setdefault(files.stem(name), []).append(name)
    # With `dataset.match`, a DICOM series' stem has no slash at its end.
    found = {name: by_stem.get(images.stem(name)) or by_stem.get(f"{images.stem(name)}/", []) for name in images.names}
    if missing := [name for name, masks in found.items() if not masks]:
        raise UsageError(
            f"{len(missing)} image(s) have no mask of the same name in {files.folder} ({key}): {some_of(missing)}. "
            "Give an all-black mask where there is nothing to mark."
        )
    if twins := next((masks for name, masks in found.items() if len(masks) > 1 and name not in masks), None):
        raise UsageError(f"{' and '.join(twins)} in {files.folder} could each be the mask that is meant. Keep one.")
    return files.only(name if name in masks else masks[0] for name, masks in found.items())


def marked(mask: Picture) -> np.ndarray:
    """Converts a mask file's RGBA pixels to (height, width, 1), with 255 where it is marked and 0 elsewhere."""
    rgba = mask.values
    half = type_range(rgba.dtype)[1] / 2
    shade, is_opaque = rgba[..., :3].max(axis=2), rgba[..., 3] > half
    if not is_opaque.all():  # Strokes on a transparent layer, of whatever colour.
        return is_opaque[..., None] * np.uint8(255)
    threshold = half if shade.max() > half else 0  # A file with no white in it holds labels, such as 0 and 1.
    if threshold and not mask.reader.is_lossy and _has_dark_labels(shade, half):
        raise UsageError(
            f"{mask.reader.path} has the values {some_of(np.unique(shade).tolist(), limit=8)}, so it is unclear "
            "whether the low ones are labels to keep, or black. Save the masks in black and white."
        )
    return (shade > threshold)[..., None] * np.uint8(255)


def _has_dark_labels(shade: np.ndarray, half: float) -> bool:
    """Whether a mask's dark shades are labels, and not blur or noise.

    Blur and noise also bring light shades, and fill no 2 × 2 patch evenly.
    """
    is_dim = (shade > shade.min()) & (shade <= half)
    if not is_dim.any() or len(shades := np.unique(shade)) > _MOST_LABELS:
        return False
    corners = shade[:-1, :-1], shade[:-1, 1:], shade[1:, :-1], shade[1:, 1:]
    return bool(np.sum(shades > half) == 1 or (is_dim[1:, 1:] & (np.ptp(corners, axis=0) == 0)).any())


class Regions:
    """Finds where a pair counts, for the loss and for the scores.

    Each method takes one plane of a pair, with the user's mask under `LOSS_MASK` if there is one.
    """

    def __init__(self, settings: DatasetConfig) -> None:
        self._settings = settings
        self._share_a_body: dict[Path, bool] = {}

    def of_loss(self, pictures: Mapping[str, Picture]) -> np.ndarray:
        """Returns the (rows, columns) mask of where the loss counts."""
        return self._measured(self._for_loss(pictures), pictures)

    def of_scores(self, pictures: Mapping[str, Picture], has_inputs: bool) -> np.ndarray:
        """Returns the (rows, columns) mask of where scores count. It also takes an unpaired picture.

        With `has_inputs=False`, A holds a model's outputs, so only the truth decides the body mask.
        """
        return self._measured(self._for_scores(pictures, has_inputs), pictures)

    def _measured(self, region: np.ndarray, pictures: Mapping[str, Picture]) -> np.ndarray:
        no_data = self._settings.no_data
        return region if no_data is None or "b" not in pictures else region & ~holes_in(pictures["b"], no_data)

    def _for_loss(self, pictures: Mapping[str, Picture]) -> np.ndarray:
        """Air in both scans counts, or a result would have none. Where only one shows the body, nothing does."""
        a, region = pictures["a"], pictures.get(LOSS_MASK)
        marked = region.values[..., 0] > 0 if region else np.ones(a.values.shape[:2], bool)
        if not is_scan(a.reader) or a.values.shape[:2] != pictures["b"].values.shape[:2]:
            return marked
        one, other = self._bodies(pictures)
        if region:
            return np.asarray(marked | ~(one | other))
        return np.asarray(one == other) if self._show_the_same_body(pictures) else marked

    def _for_scores(self, pictures: Mapping[str, Picture], has_inputs: bool) -> np.ndarray:
        if LOSS_MASK in pictures:
            return np.asarray(pictures[LOSS_MASK].values[..., 0] > 0)
        last = "b" if "b" in pictures else "a"
        if not is_scan(pictures[last].reader):
            return np.ones(pictures[last].values.shape[:2], bool)
        if not pictures.keys() >= {"a", "b"}:
            return body_of(pictures[last], intensity_of(self._settings, last))
        one, other = self._bodies(pictures)
        if not has_inputs:
            return other
        return one & other if self._show_the_same_body(pictures) else one

    def _bodies(self, pictures: Mapping[str, Picture]) -> list[np.ndarray]:
        return [body_of(pictures[domain], intensity_of(self._settings, domain)) for domain in "ab"]

    def _show_the_same_body(self, pictures: Mapping[str, Picture]) -> bool:
        """Whether both scans show the same body.

        A volume's middle slice decides for all, since at its ends one scan may reach further than the other.
        """
        lead = pictures["a"].reader
        if lead.plane_count == 1 or lead.path == pictures["b"].reader.path:
            return are_the_same_body(*self._bodies(pictures))
        if lead.path not in self._share_a_body:
            middle = {domain: pictures[domain].reader.picture(lead.middle()[0]) for domain in "ab"}
            self._share_a_body[lead.path] = are_the_same_body(*self._bodies(middle))
        return self._share_a_body[lead.path]
