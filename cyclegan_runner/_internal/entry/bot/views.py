"""What the bot shows of a run: a few lines of text, and its curves as one picture."""

import contextlib
import io
import time
from typing import IO

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.files import read_config
from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.services.notify.privacy import is_private
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.records import HealthRecord
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner._internal.services.runs.summary import best_scores, main_scores, newest_scores, verdicts_of
from cyclegan_runner.utils.errors import UsageError

_MAX_CURVES = 6


def status_of(run: RunFolder) -> Status:
    return Status.to_show(run)


def describe(run: RunFolder, in_full: bool) -> str:
    """Returns a few lines on the run's state and scores. `in_full` adds its best scores and its warnings' texts."""
    status = status_of(run)
    when = f"{duration(max(0, time.time() - status.heartbeat))} ago"
    if status.state == "running":
        when = f"{duration(status.seconds_left)} left" if status.seconds_left else ""
    error = status.error or ""
    if error and is_private(run):
        error = status.error_outline or "The cause is in the run's status.json."
    lines = [
        f"{run.full_name}: {status.state}",
        ", ".join(filter(None, [f"Epoch {status.epoch}/{status.num_epochs}", when])),
        error.partition("\n")[0][:200],
        *main_scores(newest_scores(run), _metric_of(run)),
        f"Restarts: {status.restarts}" if status.restarts else "",
    ]
    warned = HealthRecord.read(run).warned
    if in_full:
        lines += [
            *best_scores(run),
            *map(str, verdicts_of(run).values()),
            *(f"Warning: {text}" for text in warned.values()),
        ]
    elif warned:
        lines.append(f"Warnings: {', '.join(warned)}")
    return "\n".join(filter(None, lines))


def curves(run: RunFolder) -> IO[bytes] | None:
    """Plots the main score and the losses as one PNG, in two columns. Returns None if nothing has been logged."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    from cyclegan_runner._internal.results.report.charts import STYLE, plot

    rows, metric = read_metrics(run), _metric_of(run)
    logged = dict.fromkeys(key for row in rows for key in row)
    scores = [key for key in logged if key.startswith("eval/") and key.endswith(f"/{metric}")]
    keys = [*scores, *(key for key in logged if key.startswith("loss/"))][:_MAX_CURVES]
    if not keys:
        return None
    columns, lines = min(2, len(keys)), (len(keys) + 1) // 2
    with rc_context(STYLE):
        figure = Figure(figsize=(2.8 * columns, 2.1 * lines), dpi=200, layout="constrained")
        for number, key in enumerate(keys, start=1):
            plot(figure.add_subplot(lines, columns, number, title=key.removeprefix("eval/")), {run.name: rows}, key)
        figure.savefig(picture := io.BytesIO(), format="png")
    return picture


def _metric_of(run: RunFolder) -> str:
    with contextlib.suppress(UsageError):
        return str(tree.get(read_config(run.config)[0], "evaluation.metric"))
    return ""
