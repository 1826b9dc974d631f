"""Sample sheets: the same few held-out images after each epoch or, for paired volumes, one whole case."""

import contextlib
import functools
import time

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.ground.run_errors import UnreadableError, outage_patience
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.results.evaluation.case_scorer import generators_of, result_of
from cyclegan_runner._internal.results.evaluation.held_out import images_to_show
from cyclegan_runner._internal.results.inference.saved import takes_any_size
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.running.callbacks.sheet import draw_sheet, sheet_columns, three_planes, with_differences
from cyclegan_runner._internal.services.dataset.held_out import Pair, WholePairs, paired_cases
from cyclegan_runner._internal.services.pictures.view import flat
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.step.schedule import epoch_is_due
from cyclegan_runner._internal.training.expected_error import predicts_its_error
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_COLUMN_COST = 0.2  # The time to draw one column, as a share of the time to train on one sample.


class Samples(Callback):
    """Draws a sample sheet every `trainer.predict_freq` epochs."""

    def __init__(self, run: RunFolder, trainer: BaseTrainer) -> None:
        self._run, self._trainer = run, trainer
        self.rows: dict[str, np.ndarray] = {}
        """The images on the newest sheet, by label."""

    def seconds(self, of_a_step: float) -> float:
        """Estimates the seconds that a sheet takes, given those of a training step."""
        if not self._volume:
            config = self._trainer.config
            return _COLUMN_COST * sheet_columns(config) * of_a_step / config.trainer.batch_size
        began = time.monotonic()
        self._planes(*self._volume)
        return time.monotonic() - began

    def on_start(self, trainer: BaseTrainer) -> None:
        if self._volume:
            return
        loader, wanted = trainer.data_loader, sheet_columns(trainer.config)
        if columns := images_to_show(loader, wanted):
            self._samples = [dict(zip(columns, images, strict=True)) for images in zip(*columns.values(), strict=True)]
        else:
            self._samples = [loader.sample(index) for index in range(wanted)]
        # The labels are kept outside the compiled function, which would sort a dict by its keys.
        self._labels: list[str] = []
        self._previews = tf.function(self._preview, autograph=False)

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        if not epoch_is_due(trainer, trainer.config.trainer.predict_freq):
            return
        trainer.losses()  # Raises if a step was not finite.
        with trainer.busy("drawing samples"), trainer.averaged_weights():
            self.rows = self._planes(*self._volume) if self._volume else self._crops()
            if self.rows:
                path = self._run.sample_sheet(trainer.progress.epoch)
                sheet = draw_sheet(self.rows if self._volume else with_differences(self.rows))
                with atomically(path) as partial:
                    sheet.save(partial, "PNG", compress_level=3)
                trainer.sample_sheet = path

    @functools.cached_property
    def _volume(self) -> tuple[Pair, list[ImageTranslator]] | None:
        """The first held-out pair and the translators that make its rows. None unless the data is paired volumes."""
        found = (paired_cases(self._trainer.data_loader.held_out(split)) for split in ("test", "val", "train"))
        if not (cases := next(filter(None, found), None)):
            return None
        pairs = WholePairs(cases.with_masks({}), outage_patience(self._trainer.config.trainer.stall_minutes))
        if not (pairs.is_volume(0) and (saved := generators_of(self._trainer).get("a2b")) and takes_any_size(saved)):
            return None
        translators = [translator := ImageTranslator(saved, repeatable=True)]
        if predicts_its_error(saved.network) and not translator.target.is_labels:
            translators.append(translator.for_errors(quiet=True))
        for number in filter(pairs.is_volume, range(len(pairs))):
            with contextlib.suppress(UnreadableError):
                return pairs.read(number), translators
        return None

    def _planes(self, pair: Pair, translators: list[ImageTranslator]) -> dict[str, np.ndarray]:
        return three_planes(pair, *(result_of(translator, pair) for translator in translators))

    def _crops(self) -> dict[str, np.ndarray]:
        # One at a time, to need no more memory than a step.
        columns = [self._previews({k: np.asarray(v)[None] for k, v in sample.items()}) for sample in self._samples]
        return {label: flat(np.concatenate(row)) for label, *row in zip(self._labels, *columns, strict=True)}

    def _preview(self, batch: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        previews = self._trainer.model.previews(batch)
        self._labels = list(previews)
        return list(previews.values())
