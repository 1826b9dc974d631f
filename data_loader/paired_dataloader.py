"""Paired images: side by side in `train/`, or of the same name in two folders. Both get the same crop and flip."""

from dataclasses import replace
from typing import Any

from cyclegan_runner._internal.ground.config.methods import method_named
from cyclegan_runner._internal.ground.run_errors import outage_patience
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner.data_loader._cases import Cases
from cyclegan_runner.data_loader._image_loader import ImageLoader
from cyclegan_runner.data_loader._layout import Location, side_by_side_folder
from cyclegan_runner.data_loader._pairs import MatchedFolders, Pairs, SideBySide
from cyclegan_runner.data_loader._splits import Sources
from cyclegan_runner.utils.schema import Config, DatasetConfig, ModelConfig

__all__ = ["PairedDataLoader"]


class PairedDataLoader(ImageLoader):
    """Reads pairs of images, in which `b` is the true translation of `a`.

    A sample is `{"a": image, "b": image}`, each (height, width, channels) in −1…1, with the depth first in 2.5-D and
    3-D. For `regression`, and with `dataset.regions`, it also has `mask_loss`: 1 where a loss should count.
    """

    paired = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        target = self._profiles["b"]
        if method_named(config.model.structure).predicts_values and target.intensity.own_range:
            self._profiles["b"] = replace(target, intensity=replace(target.intensity, open_ended=True))

    def model_card(self, export: str) -> dict[str, Any]:
        """Also says whether `translate` should average a volume's result over flips."""
        config, card = self.config, super().model_card(export)
        has_seen_flips = config.dataset.data_loader.random_flip and config.dataset.data_loader.random_turn
        averages = has_seen_flips and config.dataset.depth and method_named(config.model.structure).predicts_values
        return card | {"averages_flips": True} if card and averages else card

    def _cases(self, split: str, regions: str | None) -> Cases | None:
        source = getattr(self._splits, split).get("ab")
        if not isinstance(source, Pairs):
            return None
        return Cases(source, regions, outage_patience(self.config.trainer.stall_minutes))

    @classmethod
    def _find_sources(cls, settings: DatasetConfig, split: str, cache: Cache, model: ModelConfig) -> Sources:
        options = split == "train", model.align, method_named(model.structure).predicts_values
        if folder := side_by_side_folder(settings, split):
            return {"ab": SideBySide(settings, {"ab": Location(folder)}, cache, *options)}
        locations = cls._locations(settings, split)
        return {"ab": MatchedFolders(settings, locations, cache, *options)} if locations else {}
