"""Writes a BioImage.IO package. Its test tensors are made up, so it holds no picture of the data set."""

import hashlib
import io
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import yaml

from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.system.stored import read_stored
from cyclegan_runner._internal.results.bioimage.tensors import described, example
from cyclegan_runner._internal.results.bioimage.translation import axes_of, translation_graph
from cyclegan_runner._internal.results.inference.export import OPSET, TOLERANCE, checked, onnx_runner
from cyclegan_runner._internal.results.inference.saved import Saved, takes_any_size
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.view import View
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner._internal.services.runs.records import Scoring
from cyclegan_runner.utils.errors import UsageError

_FORMAT = "0.5.3"  # Old enough for the tools that lag behind the specification.
_CITATION = {"text": "The package's format: Ouyang et al. 2022, BioImage Model Zoo", "doi": "10.1101/2022.06.07.495102"}
_MOST_UNLIKE = 0.005  # The share of pixels that may get another class, since rounding decides between close ones.

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)


def readme(card: Card, run: RunFolder | None) -> str:
    """Returns the package's README. It describes the data in numbers, and names no file, folder or case."""
    prefix = f"eval/{card.direction}/"
    row = next((row for row in read_metrics(run) if row["step"] == card.step), {}) if run else {}
    found = read_stored(run.survey).get("found", {}) if run else {}
    return _TEMPLATES.get_template("readme.md").render(
        card=card,
        axes=axes_of(card),
        scale=_scale_in_words(card.view),
        method=stored_config(run.config).model.structure.rpartition(":")[2] if run else None,
        surveys=[found.get(domain.upper(), {}) for domain in card.direction.split("2")],
        scoring=Scoring.read(run) if run else None,
        scores={key.removeprefix(prefix): value for key, value in row.items() if key.startswith(prefix) and value},
    )


def _scale_in_words(view: View) -> str:
    if view.spacing:
        slices = f", and slices that are {view.slice_spacing:g} mm apart" if view.slice_spacing else ""
        return f"First resample the image to pixels of {view.spacing:g} {view.unit}{slices}."
    if view.covers_patch and view.patch:
        return f"First resize the image, keeping its aspect, to just cover {view.patch[1]} × {view.patch[0]} pixels."
    if view.scene_factor != 1:
        return f"First resize an image of the training images' pixel size by a factor of {view.scene_factor:g}."
    return "Give it images of the training images' pixel size."


@dataclass(frozen=True)
class Credit:
    """The name, authors and licence that a package states."""

    name: str
    authors: list[str]
    licence: str


def write_package(saved: Saved, run: RunFolder | None, credit: Credit, path: Path) -> float:
    """Writes the package, and returns by how much its result differs from that of `translate`, in the network's units.

    After an error, the caller must discard the file at `path`.
    """
    if not takes_any_size(saved):
        raise UsageError("a BioImage.IO package needs a model that maps images of any size to images. Use .onnx.")
    if saved.card.enlarge != 1:
        raise UsageError(
            "a BioImage.IO package cannot enlarge, since Fiji and the other tools read a change of size differently. "
            f"Use .onnx, and give it inputs that you have enlarged {saved.card.enlarge:g} times, bicubically."
        )
    saved = Saved(saved.network, card := saved.card.completed_by(saved.network))
    weights, (given, wanted) = translation_graph(saved), example(saved, axes_of(card))
    found = onnx_runner(weights)(given)
    difference = checked(_difference(found, wanted, card.target))
    files = {"weights.onnx": weights, "README.md": readme(card, run).encode()}
    files |= {"test_input.npy": _npy(given), "test_output.npy": _npy(found)}
    files["rdf.yaml"] = yaml.safe_dump(_description(card, credit, files, found), sort_keys=False).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return difference


def _difference(found: np.ndarray, wanted: np.ndarray, target: Intensity) -> float:
    """Returns the largest difference in the network's units, beyond that of rounding to the target's type."""
    errors = np.maximum(0, np.abs(found - wanted) - _rounding(wanted, target)) / (np.ptp(target.limits) / 2)
    return float(np.quantile(np.abs(found - wanted), 1 - _MOST_UNLIKE) if target.is_labels else errors.max())


def _rounding(values: np.ndarray, target: Intensity) -> float:
    """Returns the step between neighbouring values of the target's type, as far as float32 tells them apart."""
    largest = np.abs(values).max()
    if np.dtype(target.dtype).kind == "f":
        return float(max(np.spacing(largest), np.spacing(largest.astype(target.dtype))))
    return max(1, float(np.spacing(largest)))


def _description(card: Card, credit: Credit, files: dict[str, bytes], result: np.ndarray) -> dict[str, Any]:
    def file(name: str) -> dict[str, str]:
        return {"source": name, "sha256": hashlib.sha256(files[name]).hexdigest()}

    name = re.sub(r"[^A-Za-z0-9_+() -]", "_", credit.name)[:58]
    axes = axes_of(card)
    given, made = described(card, axes)
    # Another machine rounds otherwise. The format allows no more than a hundredth of the largest test value.
    off = min(TOLERANCE * np.ptp(card.target.limits) + _rounding(result, card.target), 0.009 * max(0, result.max()))
    tolerance = {"absolute_tolerance": float(off), "mismatched_elements_per_million": round(_MOST_UNLIKE * 1e6)}
    return {
        "type": "model",
        "format_version": _FORMAT,
        "id": f"cyclegan-runner-{file('weights.onnx')['sha256'][:12]}",  # Optional in the format, but JDLL needs it.
        "name": name if len(name) >= 5 else f"{name} model",
        "description": f"Image-to-image translation. Its results are synthetic. {_scale_in_words(card.view)}",
        "authors": [{"name": author} for author in credit.authors],
        "license": credit.licence,
        "cite": [_CITATION],
        "documentation": "README.md",
        "tags": ["image-to-image-translation", "onnx", f"{len(axes)}d"],
        "inputs": [given | {"test_tensor": file("test_input.npy")}],
        "outputs": [made | {"test_tensor": file("test_output.npy")}],
        "weights": {"onnx": file("weights.onnx") | {"opset_version": OPSET}},
        "config": {"bioimageio": {"reproducibility_tolerance": [tolerance]}},
    }


def _npy(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()
