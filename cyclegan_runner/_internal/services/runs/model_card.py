"""The model card: what a saved model records about its training. In a `.keras` file it is one extra zip member."""

import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.system.stored import Document, Upgrades, fields_of, parse_stored, stamped
from cyclegan_runner._internal.services.runs.folder import RunFolder

if TYPE_CHECKING:  # They load NumPy, which `status` and the watchdog do without.
    from cyclegan_runner._internal.services.pictures.familiarity import Familiar
    from cyclegan_runner._internal.services.pictures.intensity import Intensity
    from cyclegan_runner._internal.services.pictures.view import View

_MEMBER = "cyclegan_runner.json"
# Format 2 only adds entries, but a release that ignored them would scale its inputs wrongly.
_UPGRADES: Upgrades = [lambda card: card]


@dataclass(frozen=True)
class Card:
    """Every field is empty for a model that another program has saved."""

    version: str | None = None
    epoch: int | None = None
    step: int | None = None
    metric: str | None = None
    """For a best model: the score that picked it."""
    score: float | None = None
    uncertainty_scale: float | None = None
    """For a model that predicts its error: the true error over the predicted one, on the validation cases."""
    from_loader: Document = field(default_factory=dict)
    """What the loader's `model_card` returned: the entries of `describe_data`, or a plugin's own."""

    @classmethod
    def parse(cls, document: Document) -> "Card":
        own = fields_of(cls, document)
        own.pop("from_loader", None)
        return cls(**own, from_loader={key: document[key] for key in document if key not in (*own, "format")})

    def document(self) -> Document:
        own = {key: value for key, value in vars(self).items() if key != "from_loader" and value is not None}
        return own | self.from_loader

    @property
    def direction(self) -> str:
        return str(self.from_loader.get("direction", "a2b"))

    @property
    def view(self) -> "View":
        from cyclegan_runner._internal.services.pictures.view import View

        stored = self.from_loader
        spacing, unit = stored.get("pixel_size") or (None, "")
        covers, slab = stored.get("size_rule") == "cover", stored.get("slab", {})
        return View(stored.get("crop"), covers, stored.get("scale", 1), spacing, unit, **slab)

    @property
    def reading(self) -> dict[str, Any]:
        """The options of the `Reading` that the training files were read with."""
        return {"calibrate": False, **self.from_loader.get("reading", {"pages": "fitting"})}

    @property
    def match(self) -> list[str]:
        """The patterns that the names of the input's training files had, if `dataset.match` chose them."""
        return list(self.from_loader.get("match", ()))

    @property
    def averages_flips(self) -> bool:
        return bool(self.from_loader.get("averages_flips"))

    @property
    def familiar(self) -> "Familiar | None":
        from cyclegan_runner._internal.services.pictures.familiarity import Familiar

        return Familiar(**stored) if (stored := self.from_loader.get("familiar")) else None

    def keeps_detail(self, source: "Intensity", target: "Intensity", network: str) -> bool:
        """Whether an input's fine detail belongs in its result.

        A card that does not say goes by its domains, and by the network's name: a U-Net is trained on pairs, such as
        label maps and photos.
        """
        from cyclegan_runner._internal.services.pictures.detail import are_both_pictures

        return bool(self.from_loader.get("keeps_detail", are_both_pictures(source, target) and network != "unet"))

    def intensities(self, channels_in: int, channels_out: int) -> tuple["Intensity", "Intensity"]:
        """Of the source domain and the target domain. If the card has none: 8 bits, with the network's channels."""
        from cyclegan_runner._internal.services.pictures.intensity import Intensity

        source = self.from_loader.get("source", {"channels": channels_in})
        return Intensity(**source), Intensity(**self.from_loader.get("target", {"channels": channels_out}))


def describe_data(view: "View", source: "Intensity", target: "Intensity") -> Document:
    """The entries from which a card's `view` and `intensities` are read."""
    return {
        "crop": view.patch,
        "size_rule": "cover" if view.covers_patch else "native",
        "scale": view.scene_factor,
        "pixel_size": (view.spacing, view.unit) if view.spacing else None,
        **({"slab": {"depth": view.depth, "slice_spacing": view.slice_spacing}} if view.depth else {}),
        "source": asdict(source),
        "target": asdict(target),
    }


def add_card(model_file: Path, card: Card) -> None:
    with zipfile.ZipFile(model_file, "a") as archive:
        archive.writestr(_MEMBER, json.dumps(stamped(card.document(), _UPGRADES), indent=2))


def read_card(model_file: Path) -> Card:
    """An empty card if the file is damaged, or another program has saved it."""
    try:
        with zipfile.ZipFile(model_file) as archive:
            text = archive.read(_MEMBER)
    except (KeyError, ValueError, zipfile.BadZipFile):
        return Card()
    return Card.parse(parse_stored(text, model_file, _UPGRADES))


def best_cards(run: RunFolder) -> dict[str, Card]:
    """The cards of the run's best models, by direction. A damaged file is left out."""
    cards = {file.stem: read_card(file) for file in sorted(run.best_models.glob("[!.]*.keras"))}
    return {name: card for name, card in cards.items() if card != Card()}
