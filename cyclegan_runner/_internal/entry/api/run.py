"""A run and its models, as Python sees them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.files import read_override_dict
from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.wording import worded_for_python
from cyclegan_runner._internal.results.evaluation.saved_models import evaluate_model
from cyclegan_runner._internal.services.cluster.connect import connect_if_free
from cyclegan_runner._internal.services.runs.find_model import find_model
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.status import Status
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
        return self._status().state

    @property
    def config(self) -> Config:
        """The config of the run's last launch."""
        return stored_config(RunFolder(self.path).config)

    def metrics(self) -> list[dict[str, Any]]:
        """Returns the rows of metrics.jsonl, one for each logged step. `pandas.DataFrame` takes them as they are.

        A row has `step`, `epoch`, `time`, `lr`, `images_per_second`, and the `loss/…`, `stat/…` and `eval/…` values.
        """
        return read_metrics(RunFolder(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        status = self._status()
        return f"<Run {self.path}: {status.state}, epoch {status.epoch} of {status.num_epochs}, step {status.step}>"

    def _repr_html_(self) -> str:
        from cyclegan_runner._internal.results.report.page import notebook_view

        return notebook_view(RunFolder(self.path), self._status())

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
    return Run(RunFolder.find(os.fspath(path)).path.absolute())


def load(model: str | os.PathLike[str], direction: str | None = None, *, half: bool = False) -> "ImageTranslator":
    """Opens a trained generator, to be called on images.

    Args:
        model: A `Run`, a run folder, a checkpoint folder or a `.keras` file. A run gives its best, else its newest.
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
    connect_if_free()
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator

    return ImageTranslator.of(source, name, half=half)


def evaluate(
    model: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    data: str | os.PathLike[str] | None = None,
    cases: str | os.PathLike[str] | None = None,
) -> dict[str, dict[str, Any]]:
    """Scores a model on the test images.

    Args:
        model: As for `load`.
        overrides: Values by dotted key, such as `{"evaluation.max_images": 100}`.
        config: A file, a shipped name or a dict that says where the test images are. By default the run's own config.
        data: Another data set's folder, which is read as the model's card says. Test folders alone are enough.
        cases: For pairs: a `.csv`, `.md` or `.tex` file for each case's scores. The result has them too, as `cases`.

    Returns:
        What `evaluate --json` prints: the scores by direction, as `{"a2b": {"kid_dinov2": …}, …}`.

    Example:
        scores = cr.evaluate("experiments/horse2zebra", {"evaluation.max_images": 100})
    """
    file = Path(cases).expanduser() if cases else None
    settings = tree.merge(read_override_dict({"dataset.path": data} if data else {}), read_override_dict(overrides))
    with worded_for_python():
        return evaluate_model(os.fspath(model), config, settings, connect_if_free, file)
