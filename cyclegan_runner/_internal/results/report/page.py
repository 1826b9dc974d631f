"""Builds the HTML report on one run, or on several."""

import contextlib
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.stored import stored_config, stored_settings_in
from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.ground.log.secrets import redact
from cyclegan_runner._internal.ground.scores import ScoreKey
from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner._internal.results.comparison.results import training_seconds
from cyclegan_runner._internal.results.comparison.table import Table
from cyclegan_runner._internal.results.report.charts import EARLIER, HIGHLIGHTED, colour
from cyclegan_runner._internal.results.report.sheets import data_url, embedded_sheets, embedded_strips, picture_url
from cyclegan_runner._internal.services.runs.checkpoint import checkpoints_of
from cyclegan_runner._internal.services.runs.damage import printable
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row, read_metrics
from cyclegan_runner._internal.services.runs.model_file import best_cards
from cyclegan_runner._internal.services.runs.records import HealthRecord, Scoring
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner._internal.services.runs.summary import main_scores, newest_scores, verdicts_of

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.evaluation.plates import Plate
    from cyclegan_runner._internal.results.report.charts import Chart

_PAGE_BYTES, _STRIP_BYTES = 4_500_000, 1_000_000  # For charts and pictures, which leaves room for the text under 5 MB.
_MAX_CURVES, _MAX_DETAILED = 60, 4  # How many runs get curves, and how many also get sample sheets and settings.
_MAX_SCORES = 30_000  # Scores are never thinned, so past this many, fewer runs get curves.
_MARK = '<meta name="cyclegan-runner"'


@dataclass(frozen=True)
class _Run:
    """What the page shows of one run in detail."""

    label: str
    colour: str
    sheets: list[dict[str, Any]]
    config: dict[str, str]
    environment: dict[str, str]


def run_page(folder: RunFolder, status: Status | None = None, state_only: bool = False) -> str:
    """Returns the page on one run. A live run passes its `status`, which is newer than status.json."""
    status = status or Status.to_show(folder)
    name, rows = printable(stored_config(folder.config).exp.label or folder.name), _rows_of(folder)
    more = {"title": name, "state": _state(folder, status, rows), "stamp": _stamp(status)}
    return _render(state_only=True, **more) if state_only else _page({name: folder}, {name: rows}, _PAGE_BYTES, **more)


def comparison_page(table: Table, plates: dict[str, "Plate"], warnings: list[str]) -> str:
    """Returns the page on several runs. `plates` has each direction's examples."""
    strips = {direction: embedded_strips(plate, _STRIP_BYTES // len(plates)) for direction, plate in plates.items()}
    headings, blocks, *_ = table.printed()
    used = sum(len(url) for rows in strips.values() for _, url in rows) + 25 * len(table.results) * len(headings)
    folders = {result.label: result.run for result in table.results}
    metrics, scores = dict[str, list[Row]](), 0
    for label, folder in list(folders.items())[:_MAX_CURVES]:
        rows = _rows_of(folder)
        scores += sum(key.startswith("eval/") and ScoreKey.parse(key).part == "value" for row in rows for key in row)
        if scores > _MAX_SCORES and len(metrics) >= _MAX_DETAILED:
            break
        metrics[label] = rows
    return _page(
        folders,
        metrics,
        _PAGE_BYTES - used,
        title=" vs ".join(folders) if len(folders) <= 2 else f"{len(folders)} runs",
        headings=headings,
        blocks=blocks,
        # A last column would be out of sight, so the causes stand below each table.
        errors={record["run"]: record["error"] for block in table.blocks for record in block.runs if record["error"]},
        error_column=len(headings) - 1 if table.columns[-1] == "error" else None,
        colours={label: colour(number) for number, label in enumerate(list(metrics)[:HIGHLIGHTED])},
        warnings=warnings,
        plates=plates,
        verdicts={label: found for label, folder in folders.items() if (found := verdicts_of(folder))},
        strips=strips,
    )


def notebook_view(folder: RunFolder, status: Status) -> str:
    """Returns a run's state, newest sample sheet and curves, as HTML with no script or style sheet."""
    sheet, rows = folder.last_sample_sheet(), _rows_of(folder)
    return _template("notebook.html").render(
        folder=folder,
        state=_state(folder, status, rows),
        sheet=sheet and picture_url(sheet),
        charts=_charts({folder.name: rows}, ("eval/", "loss/"), folder),
    )


def is_our_page(file: Path) -> bool:
    return _MARK in _start_of(file)


def shows(file: Path, status: Status) -> bool:
    """Whether the page in that file is of this launch, in this state."""
    return f'{_MARK} content="{_stamp(status)}"' in _start_of(file)


def _rows_of(folder: RunFolder) -> list[Row]:
    """Reads a run's metrics, and marks the rows whose scores were taken on other images than the present ones."""
    since = Scoring.read(folder).since_step
    return [row | {EARLIER: True} if row["step"] <= since else row for row in read_metrics(folder)]


def _stamp(status: Status) -> str:
    return f"{status.launch} {status.state}"


def _start_of(file: Path) -> str:
    with contextlib.suppress(OSError), file.open(encoding="utf-8", errors="replace") as page:
        return page.read(500)
    return ""


def _page(folders: dict[str, RunFolder], metrics: dict[str, list[Row]], room: int, **more: Any) -> str:
    charts = _charts(metrics, ("eval/", "loss/", "lr", "images_per_second", "stat/"), next(iter(folders.values())))
    chart_bytes = sum(len(chart.svg) + len(chart.csv.encode(errors="replace")) for chart in charts) * 4 // 3
    detailed = list(folders.items())[:_MAX_DETAILED]
    sheet_bytes = (room - chart_bytes) // len(detailed)
    runs = [_read(folder, label, colour(at), sheet_bytes) for at, (label, folder) in enumerate(detailed)]
    keys = dict.fromkeys(key for run in runs for key in run.config)
    differing = [key for key in keys if len({run.config.get(key) for run in runs}) > 1 and key != "exp.source_dir"]
    return _render(
        count=len(folders),
        charted=len(metrics),
        runs=runs,
        scores=[chart for chart in charts if chart.key.startswith("eval/")],
        curves=[chart for chart in charts if not chart.key.startswith("eval/")],
        config_keys=differing if len(runs) > 1 else keys,
        environment_keys=dict.fromkeys(key for run in runs for key in run.environment),
        **more,
    )


def _charts(metrics: dict[str, list[Row]], prefixes: tuple[str, ...], first: RunFolder) -> list["Chart"]:
    if not any(metrics.values()):  # A fresh run need not wait for Matplotlib to load.
        return []
    from cyclegan_runner._internal.results.report.charts import draw_charts

    units = {name: verdict.unit for name, verdict in verdicts_of(first).items() if verdict.judged_by == "mae"}
    return draw_charts(metrics, prefixes, units)


def _render(**values: Any) -> str:
    return _template("page.html").render(now=time.time(), program=program(), **values)


def _template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    templates.filters["data_url"] = lambda text, kind: data_url(text.encode(errors="replace"), kind)
    templates.filters["duration"] = duration
    templates.filters["moment"] = lambda seconds: time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))
    return templates.get_template(name)


def _state(folder: RunFolder, status: Status, rows: list[Row]) -> dict[str, Any]:
    """Returns the values that state.html shows."""
    saved = [checkpoint.path.name for checkpoint in checkpoints_of(folder) if checkpoint.step is not None]
    config = stored_config(folder.config)
    return {
        "status": status,
        "started": status.started or next((row["time"] for row in rows if "time" in row), None),
        "seconds": training_seconds(rows, config),
        "best": best_cards(folder),
        "verdicts": verdicts_of(folder),
        "newest": main_scores(newest_scores(folder), config.evaluation.metric),
        "scoring": Scoring.read(folder),
        "last_model": "models/final" if folder.final_models.exists() else saved and f"checkpoints/{saved[-1]}",
        "warnings": list(HealthRecord.read(folder).warned.values()),
    }


def _read(folder: RunFolder, label: str, line_colour: str, sheet_bytes: int) -> _Run:
    environment = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        environment = dict(json.loads(folder.environment.read_bytes()))
    packages = environment.pop("packages", {})
    environment |= {name: packages[name] for name in ("tensorflow", "keras", "horovod") if name in packages}
    return _Run(
        label=label,
        colour=line_colour,
        sheets=embedded_sheets(folder, best_cards(folder), sheet_bytes),
        config={key: redact(str(value)) for key, value in tree.flatten(stored_settings_in(folder.config)).items()},
        environment={k: " ".join(v) if isinstance(v, list) else str(v) for k, v in tree.flatten(environment).items()},
    )
