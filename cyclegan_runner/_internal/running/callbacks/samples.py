"""Sample sheets: the same few held-out images, after each epoch."""

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.results.evaluation.held_out import images_to_show
from cyclegan_runner._internal.running.callbacks.sheet import draw_sheet, sheet_columns, with_differences
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.step.schedule import epoch_is_due
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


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
