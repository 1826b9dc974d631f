"""Where a pair counts: for the loss, and for the scores."""

from pathlib import Path

import numpy as np

from cyclegan_runner._internal.services.pictures.body import are_the_same_body, body_of, is_scan
from cyclegan_runner.data_loader._items import Pictures
from cyclegan_runner.data_loader._settings import intensity_of
from cyclegan_runner.utils.schema import DatasetConfig

LOSS_MASK = "mask_loss"


class Regions:
    """Each method takes one plane of a pair, with the user's mask under `LOSS_MASK` if there is one."""

    def __init__(self, settings: DatasetConfig) -> None:
        self._settings = settings
        self._share_a_body: dict[Path, bool] = {}

    def of_loss(self, pictures: Pictures) -> np.ndarray:
        """Air in both scans always counts, or a result would have none. Where only one shows the body, nothing does."""
        a, region = pictures["a"], pictures.get(LOSS_MASK)
        marked = region.values[..., 0] > 0 if region else np.ones(a.values.shape[:2], bool)
        if not is_scan(a.reader) or a.values.shape[:2] != pictures["b"].values.shape[:2]:
            return marked
        one, other = self._bodies(pictures)
        if region:
            return np.asarray(marked | ~(one | other))
        return np.asarray(one == other) if self._show_the_same_body(pictures) else marked

    def of_scores(self, pictures: Pictures, has_inputs: bool) -> np.ndarray:
        """Unless `has_inputs`, A holds results, which have no say."""
        if LOSS_MASK in pictures:
            return np.asarray(pictures[LOSS_MASK].values[..., 0] > 0)
        if not is_scan(pictures["b"].reader):
            return np.ones(pictures["b"].values.shape[:2], bool)
        one, other = self._bodies(pictures)
        if not has_inputs:
            return other
        return one & other if self._show_the_same_body(pictures) else one

    def _bodies(self, pictures: Pictures) -> list[np.ndarray]:
        return [body_of(pictures[domain], intensity_of(self._settings, domain)) for domain in "ab"]

    def _show_the_same_body(self, pictures: Pictures) -> bool:
        """A volume's middle slice decides for all, since at its ends one scan may reach further than the other."""
        lead = pictures["a"].reader
        if lead.plane_count == 1 or lead.path == pictures["b"].reader.path:
            return are_the_same_body(*self._bodies(pictures))
        if lead.path not in self._share_a_body:
            middle = {domain: pictures[domain].reader.picture(lead.middle()[0]) for domain in "ab"}
            self._share_a_body[lead.path] = are_the_same_body(*self._bodies(middle))
        return self._share_a_body[lead.path]
