"""A package's model card. It describes the data in numbers, and names no file, folder or case."""

from pathlib import Path

import jinja2

from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.system.stored import read_stored
from cyclegan_runner._internal.results.bioimage.tensors import Tensors, channel_names
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.records import Scoring

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)


def readme(saved: Saved, tensors: Tensors, run: RunFolder | None) -> str:
    card, prefix = saved.card, f"eval/{saved.card.direction}/"
    row = next((row for row in read_metrics(run) if row["step"] == card.step), {}) if run else {}
    found = read_stored(run.survey).get("found", {}) if run else {}
    return _TEMPLATES.get_template("readme.md").render(
        card=card,
        view=card.view,
        tensors=tensors,
        channel_names=channel_names,
        method=stored_config(run.config).model.structure.rpartition(":")[2] if run else None,
        surveys=[found.get(domain.upper(), {}) for domain in card.direction.split("2")],
        scoring=Scoring.read(run) if run else None,
        scores={key.removeprefix(prefix): value for key, value in row.items() if key.startswith(prefix) and value},
    )
