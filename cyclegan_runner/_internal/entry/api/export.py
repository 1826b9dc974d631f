"""Writes a trained generator to a file of its own, for Python and for the `export` command."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.extras import require
from cyclegan_runner._internal.ground.wording import flag, worded_for_python
from cyclegan_runner._internal.services.cluster.connect import connect_if_free
from cyclegan_runner._internal.services.runs.find_model import Source, find_model, refuse_runs_own_model, run_of
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner._internal.services.runs.superseding import superseding
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.inference.saved import Saved


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    direction: str | None = None,
    *,
    author: str | Sequence[str] = (),
    licence: str | None = None,
    simple: bool = False,
    seed: int | None = None,
    domain: int | None = None,
    reference: Any = None,
) -> Path:
    """Writes a generator as `.keras`, `.onnx` or a BioImage.IO package, if that gives the source model's outputs.

    Args:
        model: A `Run`, a run folder, a checkpoint folder or a `.keras` file.
        out: The file, whose extension decides the form: `.keras`, `.onnx`, or `.zip` for a package. One that is there
            already moves to `superseded/` beside it.
        direction: "a2b" or "b2a". By default a2b, or the only model there is.
        author: For a package: a name, or a list of names.
        licence: For a package: an SPDX identifier, such as "CC-BY-4.0".
        simple: Write the simple method that did best in the run's verdict, in place of its network.
        seed: For a generator that takes noise: the variant that the file gives.
        domain: For a generator that takes a domain: the number of the one that the file gives.
        reference: For a generator that takes a reference picture: the one that the file holds.

    Returns:
        The file's path.

    Raises:
        UsageError: An argument has a mistake, and nothing was written.
        RunError: The file's outputs differ from the source's by over 1e-4, and it was not kept.

    Example:
        cr.export("experiments/horse2zebra", "zebra.onnx", "a2b")
    """
    file, authors = Path(out).expanduser(), [author] if isinstance(author, str) else list(author)
    with worded_for_python():
        export_model(
            os.fspath(model), direction, file, authors, licence, connect_if_free, simple, (seed, domain, reference)
        )
    return file


def export_model(
    model: str,
    direction: str | None,
    out: Path,
    authors: list[str],
    licence: str | None,
    connect: Callable[[], object],
    simple: bool,
    variant: tuple[int | None, int | None, Any],
) -> None:
    """Does the work of `export`. `connect` sets up the device, once the arguments have been checked."""
    is_package = _check_form(out, authors, licence)
    licence = licence and _spdx_identifier(licence)
    source, name = find_model(model, direction)
    if out.resolve() == source.path.resolve():
        raise UsageError(f"{flag('out', str(out))} is the model itself. Choose another file.")
    refuse_runs_own_model(out)
    if out.suffix != ".keras":
        require("tf2onnx", "onnx", "ONNX")
    connect()
    import tensorflow as tf

    from cyclegan_runner._internal.results.inference.export import without_text_from_files, write_checked
    from cyclegan_runner._internal.results.inference.saved import Saved, load_model
    from cyclegan_runner._internal.results.inference.variants import Variant

    # On the CPU, since a GPU's rounding would blur the comparison of outputs.
    with superseding(out, made_from=[source.path]) as partial, tf.device("CPU"):
        saved = _simple_method(model, source, name, connect) if simple else load_model(source, name)
        saved = Variant(*variant).to_hand_on(saved)
        saved = Saved(saved.network, without_text_from_files(saved.card, keeps_patterns=out.suffix == ".keras"))
        if is_package and licence:
            from cyclegan_runner._internal.results.bioimage.package import Credit, write_package

            difference = write_package(saved, run_of(source.path), Credit(out.stem, authors, licence), partial)
        else:
            difference = write_checked(saved, partial)
    what = f"the simple method for {name}" if simple else name
    log.info("Wrote %s: %s of %s. Its outputs are within %.1e of the source's.", out, what, source, difference)


def _simple_method(model: str, source: Source, name: str, connect: Callable[[], object]) -> "Saved":
    from cyclegan_runner._internal.results.evaluation.saved_models import Evaluation
    from cyclegan_runner._internal.results.evaluation.scored_set import ScoredSet
    from cyclegan_runner._internal.results.evaluation.simple_model import simple_model

    scores, scored = Evaluation(connect).stored_or_new(model)[name], ScoredSet(source, name, {}, model)
    sample = scored.training_sample(scored.columns(connect)[1])
    is_of_scans = scored.dataset.has("train") and scored.dataset.profile(name[0]).is_scans
    return simple_model(Card.parse(source.card_document(name)), scores, sample, is_of_scans)


def _check_form(out: Path, authors: list[str], licence: str | None) -> bool:
    """Checks that the arguments suit the file's form. Returns whether it is a package, which needs credits."""
    if out.suffix not in (".keras", ".onnx", ".zip"):
        raise UsageError(f"{flag('out', str(out))} should end in .keras, .onnx or .zip.")
    is_package = out.suffix == ".zip"
    if is_package and not (authors and all(map(str.strip, authors)) and licence):
        credit = flag("author", "Your Name"), flag("licence", "CC-BY-4.0")
        raise UsageError(f"a package states its authors and licence. Add {credit[0]} and {credit[1]}.")
    if not is_package and (authors or licence):
        both = f"{flag('author')} and {flag('licence')}"
        raise UsageError(f"{both} are for a BioImage.IO package. Give {flag('out', 'NAME.zip')}.")
    if any(re.search(r"[/\\]", author) for author in authors):
        raise UsageError(f"BioImage.IO allows no slash in a name. Give {flag('author')} one name for each person.")
    return is_package


def _spdx_identifier(text: str) -> str:
    """Returns the licence as SPDX spells it. The format takes one identifier, and no expression."""
    with contextlib.suppress(InvalidLicenseExpression):
        if re.fullmatch(r"[\w.-]+", name := canonicalize_license_expression(text)) and "LicenseRef" not in name:
            return name
    raise UsageError(f"{flag('licence', text)} is no SPDX identifier, such as CC-BY-4.0, CC-BY-NC-4.0 or MIT.")
