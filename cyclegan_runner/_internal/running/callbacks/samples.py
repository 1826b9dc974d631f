"""Sample sheets: the same few held-out images, after each epoch."""

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw, ImageFont

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.results.evaluation.held_out import images_to_show
from cyclegan_runner._internal.services.pictures.intensity import as_rgb8
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.step.schedule import epoch_is_due
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.schema import Config

_SHEET_WIDTH = 1024
LABEL_WIDTH, _GAP = 84, 2
# Each direction's rows: its inputs, its outputs, and real images of its target.
ROWS = {"a2b": ("A", "A to B", "B"), "b2a": ("B", "B to A", "A")}


def sheet_columns(config: Config) -> int:
    return int(np.clip(_SHEET_WIDTH // config.dataset.crop[1], 2, 10))


class Samples(Callback):
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self.rows: dict[str, np.ndarray] = {}
        """The images on the newest sheet, by label."""

    def on_start(self, trainer: BaseTrainer) -> None:
        loader, wanted = trainer.data_loader, sheet_columns(trainer.config)
        if columns := images_to_show(loader, wanted):
            self._samples = [dict(zip(columns, images, strict=True)) for images in zip(*columns.values(), strict=True)]
        else:
            self._samples = [loader.sample(index) for index in range(wanted)]
        # The labels are kept outside the compiled function, which would sort a dict by its keys.
        self._labels: list[str] = []
        self._previews = tf.function(lambda batch: self._rows(trainer, batch), autograph=False)

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        if not epoch_is_due(trainer, trainer.config.trainer.predict_freq):
            return
        trainer.losses()  # Raises if a step was not finite.
        with trainer.busy("drawing samples"), trainer.averaged_weights():
            # One at a time, to need no more memory than a step.
            columns = [self._previews({k: np.asarray(v)[None] for k, v in sample.items()}) for sample in self._samples]
            if self._labels:
                self.rows = {label: np.concatenate(row) for label, *row in zip(self._labels, *columns, strict=True)}
                path = self._run.sample_sheet(trainer.progress.epoch)
                with atomically(path) as partial:
                    draw_sheet(with_differences(self.rows)).save(partial, "PNG", compress_level=3)
                trainer.sample_sheet = path

    def _rows(self, trainer: BaseTrainer, batch: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        previews = trainer.model.previews(batch)
        self._labels = list(previews)
        return list(previews.values())


def with_differences(rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Adds a row under each translation: black where a pixel is as it was, white where it moved by half the range."""
    sources = {result: source for source, result, _ in ROWS.values()}
    extended = {}
    for label, images in rows.items():
        extended[label] = images
        inputs = rows.get(sources.get(label, ""))
        if inputs is not None and inputs.shape == images.shape:
            extended[f"{sources[label]} changed"] = 2 * np.abs(images - inputs).max(axis=3, keepdims=True) - 1
    return extended


def draw_sheet(rows: dict[str, np.ndarray]) -> Image.Image:
    """Each row is (count, height, width, channels) in −1…1, with its label on the left."""
    count, height, width, _ = np.max([row.shape for row in rows.values()], axis=0).tolist()
    sheet = Image.new("RGB", (LABEL_WIDTH + count * (width + _GAP), len(rows) * (height + _GAP)), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for number, (label, images) in enumerate(rows.items()):
        top = number * (height + _GAP)
        draw.text((6, top + height // 2), label, fill="black", font=font, anchor="lm")
        for column, pixels in enumerate(as_rgb8(images)):
            sheet.paste(Image.fromarray(pixels), (LABEL_WIDTH + column * (width + _GAP), top))
    return sheet
