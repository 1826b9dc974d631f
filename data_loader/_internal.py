"""What the rest of the program uses of the loaders' private code: a plain folder's images, for scores."""

from pathlib import Path

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner.data_loader._augment import crop
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.data_loader._survey import survey
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DatasetConfig, LoaderConfig


class FolderImages:
    """A folder's images, read with domain B's settings, in −1…1: as centre crops, or whole."""

    def __init__(self, folder: Path, settings: DatasetConfig, crops: bool) -> None:
        if not crops:  # Without this, large photos would be decoded at the crop's resolution.
            settings = settings.model_copy(update={"data_loader": LoaderConfig(fit_resize=False)})
        self._folder, self._settings, self._crops = folder, settings, crops
        self._source = Source(settings, {"b": folder}, Cache(settings.cache_megabytes / 2), is_training=False)
        self._intensity = Intensity(value_range=settings.range_of("b"), own_range=settings.has_auto_range("b"))

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, item: int) -> np.ndarray:
        try:
            picture = self._source.read(item)["b"]
        except ImageError as error:  # Replacing the image would change what is scored.
            raise UsageError(f"{error}. Repair or remove it.") from None
        return crop(picture, self._intensity, self._settings) if self._crops else self._whole(picture)

    def _whole(self, picture: Picture) -> np.ndarray:
        return self._intensity.fitted_to(picture).to_network(picture.values)

    def warn_if_unsuited(self) -> None:
        for warning in survey(self._source, "b", name=str(self._folder), crops=self._crops).warnings:
            log.warning("%s", warning)
