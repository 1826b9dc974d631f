"""Gives each combination of values its run folder: the one from an earlier sweep command, or else a new one."""

import hashlib
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.entry.sweep.grid import FOLD, Grid
from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.files import override, read_overrides
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.request import Request, make_request
from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.config.syntax import to_yaml
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.log.secrets import note_secrets, redact_all
from cyclegan_runner._internal.ground.system.atomic import write_json, write_text
from cyclegan_runner._internal.ground.system.stored import read_stored, stamped
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.listing import data_folders
from cyclegan_runner._internal.services.notify.privacy import may_name_a_file, wants_privacy
from cyclegan_runner._internal.services.runs.damage import printable
from cyclegan_runner._internal.services.runs.folder import RunFolder, fold_name, is_sweep, records_of_sweep, runs_in
from cyclegan_runner._internal.training.plugins.loading import is_function_or_class
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

_VALUE_CHARACTERS, _LABEL_BYTES = 32, 180
_SCORING = "evaluation.freq=5"


@dataclass(frozen=True)
class Trial:
    """One combination of values: its run folder, and the overrides that train it."""

    run: RunFolder
    overrides: list[str]


@dataclass(frozen=True)
class Sweep:
    """A sweep's folder, its trials, and the settings that they share."""

    folder: Path
    trials: list[Trial]
    config: str | None
    """The value of `--config`."""
    from_file: tree.Tree
    cpu: bool
    keys: list[str]
    """Every key that has ever been swept in this folder. Their values tell the runs apart."""
    datasets: list[Dataset]
    """The runs' `dataset` sections, one for each distinct set of data folders."""

    @classmethod
    def of(cls, grid: Grid, config: str | None, cpu: bool) -> "Sweep":
        """Reads and checks each combination's config. Writes nothing."""
        combinations = grid.combinations()
        words = [[*grid.fixed, *map("=".join, combination.items())] for combination in combinations]
        requests = [request_for(config, overrides, cpu) for overrides in words]
        note_secrets(requests[0].settings)
        folder = Path(requests[0].config.exp.experiment_dir, requests[0].config.exp.name)
        refuse_if_taken(folder)
        keys = list(dict.fromkeys([*earlier_keys(folder), *grid.swept]))
        existing = runs_in(folder)
        names, damaged = _identities(existing, keys)
        taken = {run.name.casefold() for run in existing}
        by_data = {tuple(data_folders(request.config.dataset)): request.config for request in requests}
        first = Dataset(requests[0].config.dataset)
        datasets = [first.with_settings(each.dataset) for each in by_data.values()]
        is_private = any(wants_privacy(each, first.listing) for each in by_data.values())
        trials: dict[str, Trial] = {}
        for combination, overrides, request in zip(combinations, words, requests, strict=True):
            if (identity := _identity(request.config, keys)) not in names:
                if (label := _label(combination, request.config, keys, is_private)) in damaged:
                    continue
                names[identity] = _unused(label, taken)
            run = RunFolder(folder / names[identity])
            scoring = [_SCORING] if keys != [FOLD] and _lacks_scoring(request) and not run.has_checkpoint() else []
            naming = [override("exp.experiment_dir", str(folder)), override("exp.name", names[identity])]
            trials.setdefault(identity, Trial(run, [*overrides, *scoring, *naming]))
        return cls(folder, list(trials.values()), config, requests[0].from_file, cpu, keys, datasets)

    @property
    def picks_a_run(self) -> bool:
        """Whether its runs compete, which takes validation scores. Folds do not."""
        return self.keys != [FOLD]

    def record(self) -> list[str]:
        """Writes the sweep's own files, and returns the flags of its launches.

        They read a copy of the config, so that a run that starts tomorrow does not get tonight's edits.
        """
        records = records_of_sweep(self.folder)
        for dataset in self.datasets:  # The runs' output, which names files, is kept here.
            dataset.audience(self.folder).restrict(self.folder)
        record_keys(self.folder, self.keys, self.datasets[0].settings.folds)
        records.stop_request.unlink(missing_ok=True)
        config = self.config
        if redact_all(self.from_file) == self.from_file:  # A secret is never copied.
            write_text(records.config, to_yaml(self.from_file))
            config = str(records.config)
        return [*([f"--config={config}"] if config else []), "--chkpt", "auto", *(["--cpu"] if self.cpu else [])]


def record_keys(folder: Path, keys: list[str], folds: int) -> None:
    """Writes sweep.json. Runs that differ only in their fold make an ensemble, and it says how many they are."""
    write_json(
        records_of_sweep(folder).path / "sweep.json",
        stamped({"keys": keys} | ({"folds": folds} if keys == [FOLD] else {})),
    )


def request_for(config: str | None, overrides: list[str], cpu: bool) -> Request:
    return make_request(config, read_overrides(overrides), horovod=False, gpus=1, checkpoint="auto", cpu=cpu)


def _lacks_scoring(request: Request) -> bool:
    """Whether to switch scores on. A sweep needs them, but not if the user says no, or if a plugin may lack them."""
    structure = request.config.model.structure
    is_own = is_plugin(request.config.dataset.data_loader.type) or (
        is_plugin(structure) and is_function_or_class(structure, "model.structure")
    )
    return tree.get(request.settings, "evaluation.freq") is None and not is_own


def _identities(runs: list[RunFolder], keys: list[str]) -> tuple[dict[str, str], set[str]]:
    """Returns each run's name by its identity, and the names of those whose config cannot be read."""
    names, damaged = {}, set()
    for run in reversed(runs):
        try:
            names[_identity(stored_config(run.config), keys)] = run.name
        except UsageError as error:
            log.warning("%s is left out: %s Delete that run, to train it again.", printable(run.path), error)
            damaged.add(run.name)
    return names, damaged


def refuse_if_taken(folder: Path) -> None:
    if RunFolder(folder).is_run():
        raise UsageError(f"{folder} holds a run, and a sweep needs a folder of its own. Choose another exp.name.")
    if folder.exists() and not is_sweep(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is in use, and is not a sweep's folder. Choose another exp.name.")


def earlier_keys(folder: Path) -> list[str]:
    file = records_of_sweep(folder).path / "sweep.json"
    if (keys := read_stored(file).get("keys")) is None and file.exists():
        raise UsageError(f"{file} is damaged. Delete it, and sweep over all the keys that were swept before.")
    return list(keys or ())


def _value(config: Config, key: str) -> Any:
    return tree.get(config.model_dump(mode="json"), key)


def _identity(config: Config, keys: list[str]) -> str:
    """Returns the swept keys' values as a text that identifies a run.

    It is the same for `5` and `5.0`, and for a default and that value typed.
    """
    values = [_value(config, key) for key in keys]
    return json.dumps([float(value) if type(value) is int else value for value in values], sort_keys=True)


def _label(combination: dict[str, str], config: Config, keys: list[str], is_private: bool) -> str:
    """Makes a run's name from its swept values, such as `recons_weight=5,seed=0`."""
    parts = []
    for key, name in tree.short_names(keys).items():
        text = combination.get(key) or str(_value(config, key)).removesuffix(".0")
        if is_private and may_name_a_file(key, _value(config, key)) and ("/" in text or "dataset." in key):
            text = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]  # A run's name is in its messages.
        plain = re.sub(r"[^\w.+-]+", "_", text.rstrip("/").rpartition("/")[2]).strip("_")
        parts.append(fold_name(config.dataset.fold) if key == FOLD else f"{name}={plain[-_VALUE_CHARACTERS:]}")
    return ",".join(parts).encode()[:_LABEL_BYTES].decode(errors="ignore") or "first"


def _unused(label: str, taken: set[str]) -> str:
    candidates = itertools.chain([label], (f"{label}~{number}" for number in itertools.count(2)))
    name = next(name for name in candidates if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
