"""The model card: what a saved model needs of its inputs, and what its results mean.

This is the one module that knows the names of the card's entries. docs/exporting.md shows users some of them.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cyclegan_runner._internal.ground.system.stored import Document
from cyclegan_runner._internal.services.pictures.detail import are_both_pictures
from cyclegan_runner._internal.services.pictures.familiarity import Familiar
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.view import View
from cyclegan_runner._internal.services.pictures.vocabulary import storable
from cyclegan_runner._internal.services.runs.model_file import CardSummary, card_document
from cyclegan_runner._internal.services.runs.verdict import Verdict
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Cutting:
    """How the training files were cut into planes and channels. These are options of a `Reading`."""

    pages: str = "fitting"
    slice_axis: str | int = "auto"
    calibrate: bool = False
    correct_scenes: bool = False


@dataclass(frozen=True)
class Layout:
    """How the training data was laid out, in the terms of the `dataset` keys."""

    paired: bool
    side_by_side: bool
    pair_order: str
    match: dict[str, Any] | None


@dataclass(frozen=True)
class Card(CardSummary):
    """A saved model's card: how to prepare its inputs, and how to read its results.

    The defaults describe a model that was saved before an entry existed, or by another program.
    """

    uncertainty_scale: float | None = None
    """For a model that predicts its error: the true error over the predicted one, on the validation cases."""
    direction: str = "a2b"
    view: View = field(default_factory=View)
    source: Intensity = field(default_factory=Intensity)
    target: Intensity = field(default_factory=Intensity)
    cutting: Cutting = field(default_factory=Cutting)
    layout: Layout | None = None
    patterns: Sequence[str] = ()
    """The name patterns of the input's training files, if `dataset.match` chose them."""
    keeps_detail: bool = False
    """Whether an input's fine detail belongs in its result."""
    averages_flips: bool = False
    familiar: Familiar | None = None
    enlarge: float | Sequence[float] = 1
    """How many times their inputs' pixels the results have, as in `dataset.enlarge`. The inputs are enlarged so."""
    target_spacing: Sequence[float | None] = (None, None, None)
    """The size in mm of the slices, rows and columns to which inputs are enlarged, if all its targets had one."""
    sharpens: bool = False
    """Whether its targets had finer detail than its inputs. Its results then keep the network's pixel size."""
    no_data: float | str | None = None
    """The value that marked the pixels of its targets that were not measured."""
    trained_with: Document = field(default_factory=dict)
    """The settings that the model brings to a run that starts from it: see `inherited.for_a_card`."""
    entries: Document = field(default_factory=dict)
    """What the loader's `model_card` returned, with a plugin's own entries. The fields above are read from it."""
    is_understood: bool = True
    """False if a plugin has used one of our entries' names for something else. Such a model cannot be translated."""

    @classmethod
    def parse(cls, document: Document) -> "Card":
        """Makes a card from its stored JSON."""
        own = {key: document[key] for key in _OF_THE_RUN if key in document}
        own |= {"verdict": verdict} if (verdict := Verdict.parse(document.get("verdict"))) else {}
        entries = {key: value for key, value in document.items() if key not in (*own, "format")}
        try:
            for name in ("source", "target"):  # Older cards hold any text of the training files' headers.
                if isinstance(domain := entries.get(name), dict) and "meaning" in domain:
                    entries[name] = domain | {"meaning": storable(domain["meaning"])}
            return cls(**own, **_typed(entries), entries=entries)
        except (TypeError, ValueError):
            return cls(**own, entries=entries, is_understood=False)

    def document(self) -> Document:
        """Returns the JSON to store. A card comes back as it was parsed, so its model's digest stays the same."""
        own = {key: value for key in _OF_THE_RUN if (value := getattr(self, key)) is not None}
        return own | self.entries | ({"verdict": self.verdict.document()} if self.verdict else {})

    def completed_by(self, network: "keras.Model") -> "Card":
        """Fills in what the card does not say from its network: 8-bit pictures of the network's channels."""
        if not self.is_understood:
            raise UsageError("this model's card has a plugin's own entries under the names that `translate` reads.")
        source = self.source if "source" in self.entries else Intensity(network.input_shape[-1])
        target = self.target if "target" in self.entries else Intensity(network.output_shape[-1])
        is_of_pairs = network.name == "unet"  # Such as label maps and photos, which share no detail.
        keeps_detail = self.entries.get("keeps_detail", are_both_pictures(source, target) and not is_of_pairs)
        return replace(self, source=source, target=target, keeps_detail=bool(keeps_detail))

    def reading_keys(self) -> dict[str, Any]:
        """Returns the `dataset` keys that read files as the model's training files were read, as far as it knows."""
        keys: dict[str, Any] = asdict(self.cutting) if "reading" in self.entries else {}
        if (view := self.view).patch:
            keys |= {
                "image_size": [view.depth, *view.patch] if view.depth else list(view.patch),
                "neighbours": 0,
                "slice_spacing": view.slice_spacing,
                "spacing": view.spacing if view.unit == "mm" else None,
                "pixel_size": view.spacing if view.unit != "mm" else None,
                "data_loader.fit_resize": view.covers_patch,
            }
        if self.entries.keys() >= {"source", "target"}:
            domains = self.intensities()
            keys |= {
                "channels": [domains[each].channels for each in "ab"],
                "value_range": [_range_key(domains[each]) for each in "ab"],
                "labels": [each for each in "ab" if domains[each].is_labels],
                "unclipped": [each for each in "ab" if domains[each].bounds],
                "enlarge": self.enlarge,
                "no_data": self.no_data,
            }
        return {f"dataset.{key}": value for key, value in keys.items()}

    def layout_keys(self) -> dict[str, Any]:
        """Returns the `dataset` keys that find the cases of another set with the same layout."""
        if not (layout := self.layout):
            return {}
        # An order of halves says nothing about the other set's folders, if it has those.
        order = "ba_halves" if layout.side_by_side and layout.pair_order != "ab" else layout.pair_order
        loader = {"type": "paired" if layout.paired else "cyclegan", "pair_order": order}
        return {"dataset.match": layout.match} | {f"dataset.data_loader.{key}": value for key, value in loader.items()}

    def intensities(self) -> dict[str, Intensity]:
        """Returns `source` and `target` by their domains, "a" and "b"."""
        return dict(zip(self.direction.split("2"), (self.source, self.target), strict=True))


_OF_THE_RUN = ("version", "epoch", "step", "metric", "score", "uncertainty_scale")
# The entry in which each field is stored. `view` has several.
_ENTRIES = {"cutting": "reading", "patterns": "match", "layout": "data_layout"} | {
    name: name
    for name in "direction source target keeps_detail averages_flips familiar".split()
    + "enlarge target_spacing sharpens no_data trained_with".split()
}
_RECORDS: dict[str, type] = {
    "source": Intensity,
    "target": Intensity,
    "cutting": Cutting,
    "layout": Layout,
    "familiar": Familiar,
}


def card_entries(view: View, source: Intensity, target: Intensity, **others: Any) -> Document:
    """Returns the entries to store. `others` are further fields of `Card`, and are left out if they are None."""
    return {
        "crop": view.patch,
        "size_rule": "cover" if view.covers_patch else "native",
        "scale": view.scene_factor,
        "pixel_size": (view.spacing, view.unit) if view.spacing else None,
        **({"slab": {"depth": view.depth, "slice_spacing": view.slice_spacing}} if view.depth else {}),
    } | {
        _ENTRIES[name]: asdict(value) if name in _RECORDS else value
        for name, value in {"source": source, "target": target, **others}.items()
        if value is not None
    }


def read_card(model_file: Path) -> Card:
    """Reads a `.keras` file's card. It is empty if the file is damaged, or another program has saved it."""
    return Card.parse(card_document(model_file))


def _typed(entries: Document) -> dict[str, Any]:
    """Turns stored entries into the fields of a `Card`. One that is missing keeps the field's default."""
    spacing, unit = entries.get("pixel_size") or (None, "")
    covers = entries.get("size_rule") == "cover"
    view = View(entries.get("crop"), covers, entries.get("scale", 1), spacing, unit, **entries.get("slab", {}))
    stored = {name: entries[entry] for name, entry in _ENTRIES.items() if entries.get(entry) is not None}
    return {"view": view} | {
        name: _RECORDS[name](**value) if name in _RECORDS else value for name, value in stored.items()
    }


def _range_key(intensity: Intensity) -> Any:
    """Returns the `dataset.value_range` that gives this intensity."""
    if intensity.own_range:
        return "per_channel" if intensity.per_channel else "auto"
    return intensity.value_range and np.transpose(intensity.value_range).tolist()
