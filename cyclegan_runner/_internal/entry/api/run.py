"""A run and its models, as Python sees them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.files import read_override_dict
from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.wording import worded_for_python
from cyclegan_runner._internal.results.evaluation.saved_models import Evaluation, are_several, models_among
from cyclegan_runner._internal.services.cluster.connect import connect_if_free
from cyclegan_runner._internal.services.runs.find_model import find_model
from cyclegan_runner._internal.services.runs.folder import RunFolder, find_sweep, folds_in
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator


@dataclass(frozen=True, repr=False)
class Run:
    """A stored or a live run, from `train` or `open_run`. Its members read the folder anew each time.

    In a notebook it displays its state, its newest sample sheet and its curves.

    Example:
        run = cr.open_run("horse2zebra")
        print(run.state, run.metrics()[-1]["step"])
    """

    path: Path
    """The run folder, as an absolute path."""

    @property
    def state(self) -> str:
        """The run's state: `running`, `finished`, `stopped` or `failed`."""
        states = [fold.state if fold.path.exists() else "stopped" for fold in self.folds] or [self._status().state]
        return next((state for state in states if state != "finished"), "finished")

    @property
    def folds(self) -> list["Run"]:
        """Each fold's run, if this one stands for folds. It then has no `config` or `metrics` of its own."""
        return [Run(fold.path) for fold in folds_in(self.path)]

    @property
    def config(self) -> Config:
        """The config of the run's last launch."""
        return stored_config(self._folder().config)

    def metrics(self) -> list[dict[str, Any]]:
        """Returns the rows of metrics.jsonl, one for each logged step. `pandas.DataFrame` takes them as they are.

        A row has `step`, `epoch`, `time`, `lr`, `images_per_second`, and the `loss/…`, `stat/…` and `eval/…` values.
        """
        return read_metrics(self._folder())

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        if folds := self.folds:
            return f"<Run {self.path}: {self.state}, {len(folds)} folds>"
        status = self._status()
        return f"<Run {self.path}: {status.state}, epoch {status.epoch} of {status.num_epochs}, step {status.step}>"

    def _repr_html_(self) -> str | None:
        from cyclegan_runner._internal.results.report.page import notebook_view

        return None if self.folds else notebook_view(RunFolder(self.path), self._status())

    def _folder(self) -> RunFolder:
        if self.folds:
            raise UsageError(f"{self.path} holds folds. Ask one of them, as in run.folds[0].")
        return RunFolder(self.path)

    def _status(self) -> Status:
        unreadable = Status(state="failed", error="status.json is missing or damaged.")
        return (Status.read(RunFolder(self.path)) or unreadable).as_of_now()


def open_run(path: str | os.PathLike[str]) -> Run:
    """Opens a run, which may still be training.

    Args:
        path: The run's folder, or its name in `experiments/`.

    Raises:
        UsageError: There is no such run.
    """
    if (sweep := find_sweep(os.fspath(path))) and folds_in(sweep):
        return Run(sweep.absolute())
    return Run(RunFolder.find(os.fspath(path)).path.absolute())


def load(model: str | os.PathLike[str], direction: str | None = None, *, half: bool = False) -> "ImageTranslator":
    """Opens a trained generator, to be called on images.

    Args:
        model: A `Run`, a run folder, a checkpoint folder or a `.keras` file. A run gives its best, else its
            newest. A folder of folds gives their ensemble.
        direction: "a2b" or "b2a". By default a2b, or the only model there is.
        half: Compute convolutions in 16 bits, which is meant for a GPU.

    Returns:
        An `ImageTranslator`. Called on a path or an image, it returns a (height, width, channels) array.

    Raises:
        UsageError: There is no such model, or it has no generator for that direction.

    Example:
        translate = cr.load("experiments/horse2zebra", "a2b")
        pixels = translate("horse.jpg")
    """
    source, name = find_model(os.fspath(model), direction)
    from cyclegan_runner._internal.results.inference.forked import is_forked
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator

    translator = ImageTranslator.of(source, name, half=half)
    if not is_forked():
        translator.warn_if_worse()
    return translator


def evaluate(
    model: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    overrides: Mapping[str, Any] | None = None,
    *,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    data: str | os.PathLike[str] | None = None,
    cases: str | os.PathLike[str] | None = None,
) -> dict[str, dict[str, Any]]:
    """Scores a model on the test images, beside its baselines, and gives its verdict.

    Args:
        model: As for `load`; or a sweep, or a list of runs. Of folds, it pools the cases that each has held out.
        overrides: Values by dotted key, such as `{"evaluation.max_images": 100}`.
        config: A file, a shipped name or a dict that says where the test images are. By default the run's own config.
        data: Another data set's folder, which is read as the model's card says. Test folders alone are enough.
        cases: For pairs: a `.csv`, `.md` or `.tex` file for each case's scores. The result has them too, as `cases`.

    Returns:
        What `evaluate --json` prints: the scores by direction, as `{"a2b": {"verdict": "better", "mae": …}, …}`.
        For several runs, it has that under each one's path. One that cannot be scored is named and left out.

    Example:
        scores = cr.evaluate("experiments/horse2zebra", {"evaluation.max_images": 100})
    """
    file = Path(cases).expanduser() if cases else None
    settings = tree.merge(read_override_dict({"dataset.path": data} if data else {}), read_override_dict(overrides))
    with worded_for_python():
        asked, names = Evaluation(connect_if_free, config, settings, file), names_of(model)
        is_list = not isinstance(model, str | os.PathLike)
        return asked.of_models(models_among(names))[0] if is_list or are_several(names) else asked.of_model(names[0])


def names_of(runs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[str]:
    return [os.fspath(runs)] if isinstance(runs, str | os.PathLike) else [os.fspath(run) for run in runs]
