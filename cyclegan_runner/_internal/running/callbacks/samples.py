"""Sample sheets: the same few held-out images after each epoch or, for paired scans, whole cases."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.ground.run_errors import UnreadableError, outage_patience
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.results.evaluation.case_scorer import result_of
from cyclegan_runner._internal.results.evaluation.held_out import images_to_show
from cyclegan_runner._internal.results.evaluation.sharing import seconds_of
from cyclegan_runner._internal.results.inference.saved import card_of, generators_of, takes_any_size
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.running.callbacks.sheet import Sheet, draw_sheet, sheet_columns
from cyclegan_runner._internal.running.callbacks.sheet_rows import sheet_of_crops, sheet_of_pairs
from cyclegan_runner._internal.services.dataset.cases import Cases
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.held_out import Crops, Pair, WholePairs, split_of
from cyclegan_runner._internal.services.pictures.view import flat
from cyclegan_runner._internal.services.runs.damage import printable
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.step.schedule import epoch_is_due
from cyclegan_runner._internal.training.expected_error import predicts_its_error
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.errors import UsageError

_COLUMN_COST = 0.2  # The time to draw one column, as a share of the time to train on one sample.
_FLAT_PAIRS = 3


class Samples(Callback):
    """Draws a sample sheet every `trainer.predict_freq` epochs."""

    def __init__(self, run: RunFolder, trainer: BaseTrainer, dataset: Dataset) -> None:
        self._run, self._trainer, self._dataset = run, trainer, dataset
        self.rows: dict[str, np.ndarray] = {}
        """The images on the newest sheet, by label."""

    def seconds(self, of_a_step: float) -> float:
        """Estimates the seconds that a sheet takes, given those of a training step."""
        if not self._whole:
            config = self._trainer.config
            return _COLUMN_COST * sheet_columns(config) * of_a_step / config.trainer.batch_size
        return seconds_of(self._sheet)

    def on_start(self, trainer: BaseTrainer) -> None:
        if self._whole:
            return
        loader, wanted = trainer.data_loader, sheet_columns(trainer.config)
        columns = images_to_show(loader, wanted)
        if columns:
            self._samples = [dict(zip(columns, images, strict=True)) for images in zip(*columns.values(), strict=True)]
        else:
            self._samples = [loader.sample(index) for index in range(wanted)]
        self._names = _names_in(columns)
        self._intensities = (
            card_of(trainer, "a2b").intensities() if self._names and "a2b" in trainer.model.exports else {}
        )
        # The labels are kept outside the compiled function, which would sort a dict by its keys.
        self._labels: list[str] = []
        self._previews = tf.function(self._preview, autograph=False)

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        if not epoch_is_due(trainer, trainer.config.trainer.predict_freq):
            return
        trainer.losses()  # Raises if a step was not finite.
        with trainer.busy("drawing samples"), trainer.averaged_weights():
            if (sheet := self._sheet()).rows:
                path = self._run.sample_sheet(trainer.progress.epoch)
                with atomically(path) as partial:
                    draw_sheet(sheet).save(partial, "PNG", compress_level=3)
                trainer.sample_sheet = path

    def _sheet(self) -> Sheet:
        if not self._whole:
            self.rows = self._crops()
            return sheet_of_crops(self.rows, self._intensities, self._names)
        pairs, translators = self._whole
        outputs = [[result_of(translator, pair) for translator in translators] for pair in pairs]
        sheet = sheet_of_pairs(pairs, outputs, translators[0].source, translators[0].target)
        self.rows = sheet.rows
        return sheet

    @functools.cached_property
    def _whole(self) -> tuple[list[Pair], list[ImageTranslator]] | None:
        """The pairs to show whole, and the translators that make their rows. None if crops are shown.

        That is the first volume, or a few flat pairs of which only a part is scored.
        """
        found = (split_of(self._trainer.data_loader.held_out(split)).get("ab") for split in ("test", "val", "train"))
        if not ((cases := next(filter(None, found), None)) and (saved := generators_of(self._trainer).get("a2b"))):
            return None
        pairs = WholePairs(self._with_regions(cases), outage_patience(self._trainer.config.trainer.stall_minutes))
        numbers = list(filter(pairs.is_volume, range(len(pairs)))) if pairs.is_volume(0) else range(len(pairs))
        shown = list(itertools.islice(_readable(pairs, numbers), 1 if pairs.is_volume(0) else _FLAT_PAIRS))
        if not (takes_any_size(saved) and any(pair.is_volume or not pair.region.all() for pair in shown)):
            return None
        translators = [translator := ImageTranslator(saved, repeatable=True)]
        if predicts_its_error(saved.network) and not translator.target.is_labels:
            translators.append(translator.for_errors(quiet=True))
        return shown, translators

    def _with_regions(self, cases: Cases) -> Cases:
        with contextlib.suppress(UsageError):  # The test cases may have none.
            return self._dataset.with_regions(cases)
        return cases.with_masks({})

    def _crops(self) -> dict[str, np.ndarray]:
        # One at a time, to need no more memory than a step.
        columns = [self._previews({k: np.asarray(v)[None] for k, v in sample.items()}) for sample in self._samples]
        return {label: flat(np.concatenate(row)) for label, *row in zip(self._labels, *columns, strict=True)}

    def _preview(self, batch: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        previews = self._trainer.model.previews(batch)
        self._labels = list(previews)
        return list(previews.values())


def _readable(pairs: WholePairs, numbers: Sequence[int]) -> Iterator[Pair]:
    for number in numbers:
        with contextlib.suppress(UnreadableError):
            yield pairs.read(number)


def _names_in(columns: Columns) -> list[str]:
    """Names the case or cases in each column of a sheet. A user's own loader gives no names."""
    crops = [column for column in columns.values() if isinstance(column, Crops)]
    names = zip(*([printable(each.case_of(index).name) for index in range(len(each))] for each in crops), strict=True)
    return [" and ".join(dict.fromkeys(each)) for each in names]
