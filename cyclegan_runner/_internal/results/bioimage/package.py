"""Writes a BioImage.IO package. Its test tensors are made up, so it holds no picture of the data set."""

import hashlib
import io
import re
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import yaml
from scipy import ndimage

from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.system.atomic import PARTIAL_PREFIX
from cyclegan_runner._internal.ground.system.stored import read_stored
from cyclegan_runner._internal.results.bioimage.tensors import Tensors, channel_names
from cyclegan_runner._internal.results.inference.export import OPSET, write_checked
from cyclegan_runner._internal.results.inference.saved import Saved, takes_any_size
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.records import Scoring
from cyclegan_runner.utils.errors import UsageError

_FORMAT = "0.5.3"  # Old enough for the tools that lag behind the specification.
_CITATION = {"text": "The package's format: Ouyang et al. 2022, BioImage Model Zoo", "doi": "10.1101/2022.06.07.495102"}


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)


def readme(saved: Saved, tensors: Tensors, run: RunFolder | None) -> str:
    """Returns the package's README. It describes the data in numbers, and names no file, folder or case."""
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


@dataclass(frozen=True)
class Credit:
    """The name, authors and licence that a package states."""

    name: str
    authors: list[str]
    licence: str


def write_package(saved: Saved, run: RunFolder | None, credit: Credit, path: Path) -> float:
    """Writes the package, and returns the largest difference between its ONNX model's outputs and the source's.

    After an error, the caller must discard the file at `path`.
    """
    if not takes_any_size(saved):
        raise UsageError("a BioImage.IO package needs a model that maps images of any size to images. Use .onnx.")
    tensors = Tensors(saved)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path.parent) as folder:
        difference = write_checked(saved, weights := Path(folder, "weights.onnx"))
        files = {weights.name: weights.read_bytes(), "README.md": readme(saved, tensors, run).encode()}
    given, wanted = _test_tensors(saved, tensors)
    files |= {"test_input.npy": _npy(given), "test_output.npy": _npy(wanted)}
    # Rounding errors grow with the range. The format allows no more than a hundredth of the largest test value.
    tolerance = min(1e-4 * np.ptp(tensors.target.limits), 0.005 * max(0, wanted.max()))
    files["rdf.yaml"] = yaml.safe_dump(_description(tensors, credit, files, tolerance), sort_keys=False).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return difference


def _description(tensors: Tensors, credit: Credit, files: dict[str, bytes], tolerance: float) -> dict[str, Any]:
    def file(name: str) -> dict[str, str]:
        return {"source": name, "sha256": hashlib.sha256(files[name]).hexdigest()}

    name = re.sub(r"[^A-Za-z0-9_+() -]", "_", credit.name)[:58]
    return {
        "type": "model",
        "format_version": _FORMAT,
        "name": name if len(name) >= 5 else f"{name} model",
        "description": "Image-to-image translation, trained with cyclegan-runner. Its results are synthetic.",
        "authors": [{"name": author} for author in credit.authors],
        "license": credit.licence,
        "cite": [_CITATION],
        "documentation": "README.md",
        "tags": ["image-to-image-translation", "onnx", f"{len(tensors.names)}d"],
        "inputs": [tensors.of_input() | {"test_tensor": file("test_input.npy")}],
        "outputs": [tensors.of_output() | {"test_tensor": file("test_output.npy")}],
        "weights": {"onnx": file("weights.onnx") | {"opset_version": OPSET}},
        "config": {"bioimageio": {"reproducibility_tolerance": [{"absolute_tolerance": float(tolerance)}]}},
    }


def _test_tensors(saved: Saved, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
    """Returns a test input of soft blobs, in the input's units, and the source model's result for it."""
    noise = np.random.default_rng(0).normal(size=(1, *tensors.tile, tensors.source.channels))
    blobs = ndimage.gaussian_filter(noise, 3, axes=(-3, -2))
    given = replace(tensors.source, classes=None).from_network(blobs / np.abs(blobs).max()).astype(np.float32)
    return given, tensors.restored(np.asarray(saved.network(tensors.scaled(given))))


def _npy(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()
