"""Fills the page's template from runs' records."""

import base64
import contextlib
import io
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from cyclegan_runner._internal.atomic import write_text
from cyclegan_runner._internal.config import tree
from cyclegan_runner._internal.config.files import read_config
from cyclegan_runner._internal.images.pillow import open_any_size
from cyclegan_runner._internal.report.charts import colour, draw_charts
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner._internal.runs.metrics import read_metrics
from cyclegan_runner._internal.runs.model_card import Card, best_cards
from cyclegan_runner._internal.runs.status import Status
from cyclegan_runner._internal.secrets import redact

_MAX_SHEETS, _SHEET_SIDE = 30, 1400  # Which keeps the page to a few megabytes.


@dataclass(frozen=True)
class _Run:
    label: str
    colour: str
    status: Status
    best: dict[str, Card]
    sheets: list[dict[str, Any]]
    config: dict[str, str]
    environment: dict[str, str]


def write_report(folders: list[RunFolder], out: Path, status: Status | None = None) -> None:
    """Writes the page on one run, or on several. A live run passes its `status`, which is newer than status.json."""
    names = [folder.name for folder in folders]
    labels = [name if names.count(name) == 1 else str(folder.path) for name, folder in zip(names, folders, strict=True)]
    runs = [_read(folder, labels[number], colour(number), status) for number, folder in enumerate(folders)]
    metrics = dict(zip(labels, map(read_metrics, folders), strict=True))
    keys = dict.fromkeys(key for run in runs for key in run.config)
    differing = [key for key in keys if len({run.config.get(key) for run in runs}) > 1 and key != "exp.source_dir"]

    page = _template("page.html").render(
        runs=runs,
        scores=draw_charts(metrics, ("eval/",)),
        curves=draw_charts(metrics, ("loss/",)) + draw_charts(metrics, ("lr", "images_per_second")),
        config_keys=differing if len(runs) > 1 else keys,
        environment_keys=dict.fromkeys(key for run in runs for key in run.environment),
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
    )
    write_text(out, page)


def notebook_view(folder: RunFolder, status: Status) -> str:
    """A run's state, newest sample sheet and curves, as HTML with no script or style sheet."""
    sheet = folder.last_sample_sheet()
    return _template("notebook.html").render(
        folder=folder,
        status=status,
        best=best_cards(folder),
        sheet=sheet and _picture_url(sheet),
        charts=draw_charts({folder.name: read_metrics(folder)}, ("eval/", "loss/")),
    )


def _template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    templates.filters["data_url"] = lambda text, kind: _data_url(text.encode(errors="replace"), kind)
    return templates.get_template(name)


def _read(folder: RunFolder, label: str, line_colour: str, status: Status | None) -> _Run:
    best = best_cards(folder)
    environment = json.loads(folder.environment.read_bytes()) if folder.environment.exists() else {}
    packages = environment.pop("packages", {})
    environment |= {name: packages[name] for name in ("tensorflow", "keras", "horovod") if name in packages}
    return _Run(
        label=label,
        colour=line_colour,
        status=status or (Status.read(folder) or Status(state="unknown")).as_of_now(),
        best=best,
        sheets=_sheets(folder, best),
        config={key: redact(str(value)) for key, value in tree.flatten(read_config(folder.config)[0]).items()},
        environment={k: " ".join(v) if isinstance(v, list) else str(v) for k, v in tree.flatten(environment).items()},
    )


def _sheets(folder: RunFolder, best: dict[str, Card]) -> list[dict[str, Any]]:
    paths = folder.sample_sheets()
    spread = {list(paths)[round(at)] for at in np.linspace(0, len(paths) - 1, min(len(paths), _MAX_SHEETS))}
    sheets = []
    for epoch, path in paths.items():
        best_for = [name for name, card in best.items() if card.get("epoch") == epoch]
        if (epoch in spread or best_for) and (url := _picture_url(path)):
            sheets.append({"epoch": epoch, "best_for": best_for, "url": url})
    return sheets


def _picture_url(path: Path) -> str | None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        image = open_any_size(file)
        image.thumbnail((_SHEET_SIDE, _SHEET_SIDE))
        image.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=88, subsampling=0)
        return _data_url(jpeg.getvalue(), "image/jpeg")
    return None


def _data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
