"""A checkpoint folder: arrays in safetensors files, documents in JSON, and a manifest of checksums."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.checksum import sha256_of
from cyclegan_runner._internal.ground.system.stored import read_stored, stamped
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    import numpy as np

Arrays = dict[str, "np.ndarray"]


class DamagedCheckpointError(UsageError):
    """A file is missing, or differs from its checksum."""


@dataclass(frozen=True)
class Checkpoint:
    """One checkpoint's folder, which need not exist yet."""

    path: Path

    @classmethod
    def after_epoch(cls, run: RunFolder, epoch: int) -> "Checkpoint":
        return cls(run.checkpoints / f"epoch-{epoch:04d}")

    @classmethod
    def at_step(cls, run: RunFolder, step: int) -> "Checkpoint":
        return cls(run.checkpoints / f"step-{step:08d}")

    @property
    def ended_epoch(self) -> int | None:
        """The number of the epoch at whose end it was saved, or None if it was saved in mid-epoch."""
        match = re.fullmatch(r"epoch-(\d+)", self.path.name)
        return int(match[1]) if match else None

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest = read_stored(self.path / "manifest.json")
        if manifest.pop("checksum", None) != _manifest_checksum(manifest):
            raise DamagedCheckpointError(f"{self.path} is damaged: manifest.json is missing or altered")
        return manifest

    @property
    def step(self) -> int | None:
        """The step at which it was saved, or None if the manifest is damaged."""
        try:
            return int(self.manifest["step"])
        except DamagedCheckpointError:
            return None

    def verify(self) -> None:
        """Raises `DamagedCheckpointError` unless every file matches its checksum."""
        for name, checksum in self.manifest["files"].items():
            try:
                problem = None if sha256_of(self.path / name) == checksum else "does not match its checksum"
            except OSError as error:
                problem = f"cannot be read ({error.strerror})"
            if problem:
                raise DamagedCheckpointError(f"{self.path} is damaged: {name} {problem}")

    def document(self, name: str) -> Any:
        return json.loads((self.path / f"{name}.json").read_bytes())

    def arrays(self, *parts: str) -> Arrays:
        """Loads the arrays of the given parts, or of all parts. They are named `part/name`."""
        from safetensors.numpy import load_file

        files = [self.path / name for name in self.manifest["files"] if name.endswith(".safetensors")]
        wanted = [file for file in files if not parts or file.stem in parts]
        return {f"{file.stem}/{name}": array for file in wanted for name, array in load_file(file).items()}

    def write(self, counters: dict[str, int], arrays: Arrays, documents: dict[str, Any]) -> None:
        """Writes the checkpoint. Arrays are named `part/name`, and each part gets a file."""
        from safetensors.numpy import save_file

        parts: dict[str, Arrays] = {}
        for key, array in arrays.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = array if array.flags.c_contiguous else array.copy()

        with atomically(self.path) as folder:
            folder.mkdir()
            for name, value in documents.items():
                (folder / f"{name}.json").write_text(json.dumps(value))
            for part, content in parts.items():
                save_file(content, file := folder / f"{part}.safetensors")
                file.chmod(folder.stat().st_mode & 0o666)  # As the umask says; the library makes it private.
            checksums = {file.name: sha256_of(file) for file in sorted(folder.iterdir())}
            manifest: dict[str, Any] = stamped({**counters, "files": checksums})
            manifest["checksum"] = _manifest_checksum(manifest)
            (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


def checkpoints_of(run: RunFolder) -> list[Checkpoint]:
    """Returns a run's checkpoints, oldest first. Those with a damaged manifest, whose age is unknown, come last."""
    found = [Checkpoint(path) for path in run.checkpoints.glob("*") if re.fullmatch(r"(epoch|step)-\d+", path.name)]
    return sorted(found, key=lambda checkpoint: (checkpoint.step is None, checkpoint.step, checkpoint.path))


def newest_whole(run: RunFolder) -> Checkpoint | None:
    """Returns the newest checkpoint that matches its checksums, or None."""
    damaged: list[Checkpoint] = []
    # Listed anew each time, since a live run may prune one and save another meanwhile.
    while candidates := [checkpoint for checkpoint in checkpoints_of(run) if checkpoint not in damaged]:
        try:
            candidates[-1].verify()
        except DamagedCheckpointError as error:
            if os.path.lexists(candidates[-1].path):
                log.warning("%s. Skipping it.", error)
                damaged.append(candidates[-1])
        else:
            return candidates[-1]
    return None


def _manifest_checksum(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
