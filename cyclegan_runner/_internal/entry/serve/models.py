"""The models that the page offers. They are looked up for each request, since a live run replaces and prunes them."""

import functools
from dataclasses import dataclass
from pathlib import Path

from cyclegan_runner._internal.results.inference.quick import open_model
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.services.runs.checkpoint import checkpoints_of
from cyclegan_runner._internal.services.runs.find_model import find_model, find_models, run_of
from cyclegan_runner._internal.services.runs.summary import verdicts_of
from cyclegan_runner._internal.services.runs.verdict import Verdict
from cyclegan_runner.utils.errors import UsageError


@dataclass(frozen=True)
class Chosen:
    """The model that a visitor has chosen."""

    saved: Saved
    words: list[str]
    """What sets it apart from the run's other models: `best`, `epoch-0003`."""


class Models:
    """Lists the models that a visitor can choose from, and loads the chosen one."""

    def __init__(self, model: str) -> None:
        self.sources = find_models(model)
        source, given = next(iter(self.sources.values())).path.resolve(), Path(model).expanduser().resolve()
        self.run = run_of(source)
        self.name = self.run.full_name if self.run else given.stem
        self.directions = list(self.sources)
        # None if a run was given: a run stands for its best or newest model, which changes while it trains.
        is_ensemble = any(each.members for each in self.sources.values())
        self._given = source if is_ensemble else given if given in (source, source.parent) else None
        self._load = functools.lru_cache(maxsize=4)(_load)

    def places(self) -> dict[str, Path]:
        """Returns each choice's folder or file, by its name. The first is the one that was asked for."""
        places = [self._given] if self._given else []
        if self.run:
            places += [folder for folder in (self.run.best_models, self.run.final_models) if any(folder.glob("[!.]*"))]
            places += [checkpoint.path for checkpoint in reversed(checkpoints_of(self.run))]
        return {place.name: place for place in places}

    def verdicts(self) -> dict[str, Verdict]:
        """Returns the verdict on each model that was asked for. A live run's changes."""
        if self.run and not self._given:
            return verdicts_of(self.run)
        return {name: verdict for name, source in self.sources.items() if (verdict := source.verdict(name))}

    def choose(self, name: str, direction: str) -> Chosen:
        if direction not in self.directions:
            raise UsageError(f"There is no direction {direction}.")
        if not (place := self.places().get(name)):
            raise UsageError(f"The checkpoint {name} is gone: a live run deletes its older ones. Choose another.")
        path = file if (file := place / f"{direction}.keras").is_file() else place
        try:
            saved = self._load(path, direction, path.stat().st_mtime_ns)
        except (UsageError, OSError):
            raise UsageError(f"The checkpoint {name} is damaged, or has just been deleted. Choose another.") from None
        epoch = [f"epoch-{saved.card.epoch:04d}"] if path.is_file() and saved.card.epoch is not None else []
        return Chosen(saved, [name.removesuffix(".keras"), *epoch])


def _load(path: Path, direction: str, _modified: int) -> Saved:
    return open_model(*find_model(str(path), direction))
