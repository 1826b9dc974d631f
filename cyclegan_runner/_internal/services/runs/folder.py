"""Names the paths inside a run folder, and finds runs and sweeps on disk."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from cyclegan_runner._internal.ground.system.atomic import write_text
from cyclegan_runner._internal.ground.system.stored import read_stored
from cyclegan_runner.utils.errors import UsageError, some_of

_SWEEP_RECORDS = ".sweep"


class _Inside:
    """An attribute of `RunFolder` that gives a path inside the folder."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, run: "RunFolder", owner: type) -> Path:
        return run.path / self._name


@dataclass(frozen=True)
class RunFolder:
    """A run's folder, with an attribute for each file and folder in it."""

    path: Path

    config = _Inside("config.yml")
    environment = _Inside("environment.json")
    status = _Inside("status.json")
    metrics = _Inside("metrics.jsonl")
    health = _Inside("health.json")
    pace = _Inside("pace.json")
    scoring = _Inside("scoring.json")
    test_scores = _Inside("test_scores.json")
    survey = _Inside("survey.json")
    report = _Inside("report.html")
    log = _Inside("train.log")
    detached_output = _Inside("logs/output.log")
    tensorboard = _Inside("tensorboard")
    tracking = _Inside("tracking")
    checkpoints = _Inside("checkpoints")
    final_models = _Inside("models/final")
    best_models = _Inside("models/best")
    superseded = _Inside("superseded")
    lock = _Inside(".lock")
    soft_lock = _Inside(".lock-without-flock")
    stop_request = _Inside(".stop")
    outbox = _Inside(".outbox")
    restarting = _Inside(".restarting")  # Between two launches, a supervisor touches it as the run's heartbeat.

    @classmethod
    def find(cls, name: str) -> "RunFolder":
        """Finds the run at that path, or of that name in `experiments/`. Raises `UsageError` if there is none."""
        for path in (Path(os.path.expanduser(name)), Path("experiments", name)):
            if cls(path).is_run():
                return cls(path)
        known = some_of((run.path for run in runs_in(Path("experiments"))), limit=10)
        raise UsageError(f"{name} is not a run folder." + (f" There are: {known}." if known else ""))

    def is_run(self) -> bool:
        return os.path.isfile(self.config) and (self.status.exists() or self.environment.exists())

    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("[!.]*"))

    def ask_to_stop(self, reason: str) -> None:
        """Asks the run to save and stop after its current step. This works from any machine that sees the folder."""
        write_text(self.stop_request, reason)

    def reason_to_stop(self) -> str | None:
        try:
            return self.stop_request.read_text(encoding="utf-8", errors="replace").strip()
        except OSError:
            return None

    def contents(self) -> list[Path]:
        """Returns the files and folders that a fresh start would write over."""
        lasting = (self.lock, self.soft_lock, self.superseded, self.outbox, self.stop_request, self.restarting)
        return [path for path in self.path.glob("*") if path not in lasting]

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def full_name(self) -> str:
        """The run's name or, in a sweep, `sweep/name`: two sweeps may each have a `seed=0`."""
        parent = self.path.resolve().parent
        return f"{parent.name}/{self.name}" if is_sweep(parent) else self.name

    def rank_log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank-{rank}.log"

    def sample_sheet(self, epoch: int) -> Path:
        return self.path / "samples" / f"epoch-{epoch:04d}.png"

    def sample_sheets(self) -> dict[int, Path]:
        """Returns the sample sheets' paths by epoch, in order."""
        numbered = ((path.stem.removeprefix("epoch-"), path) for path in self.path.glob("samples/epoch-*.png"))
        return dict(sorted((int(number), path) for number, path in numbered if number.isdecimal()))

    def last_sample_sheet(self) -> Path | None:
        return next(reversed(self.sample_sheets().values()), None)


def records_of_sweep(folder: Path) -> RunFolder:
    """Returns the folder of a sweep's own files. It has a lock, a stop request and an outbox, as a run has."""
    return RunFolder(folder / _SWEEP_RECORDS)


def is_sweep(folder: Path) -> bool:
    return os.path.isdir(records_of_sweep(folder).path)


def folds_in(folder: Path) -> list[RunFolder]:
    """Returns the folders of all folds that `--folds` trains here, begun or not. It is empty for any other folder."""
    count = read_stored(records_of_sweep(folder).path / "sweep.json").get("folds", 0)
    return [RunFolder(folder / fold_name(number)) for number in range(1, count + 1)]


def fold_name(number: int) -> str:
    return f"fold-{number}"


def sweeps_in(folder: Path) -> list[Path]:
    """Returns the sweeps in a folder, and the folder itself if it is one."""
    return list(filter(is_sweep, [folder, *sorted(folder.glob("*"))]))


def runs_in(folder: Path) -> list[RunFolder]:
    """Returns the runs in a folder, and those of the sweeps in it."""
    paths = {path for parent in {folder, *sweeps_in(folder)} for path in parent.glob("*")}
    return [run for run in map(RunFolder, sorted(paths)) if run.is_run()]


def senders_in(folder: Path) -> list[RunFolder]:
    """Returns the sweeps and runs in a folder. Each has an outbox, which may hold undelivered messages."""
    return [*map(records_of_sweep, sweeps_in(folder)), *runs_in(folder)]


def find_sweep(name: str) -> Path | None:
    """Finds the sweep at that path, or of that name in `experiments/`, unless a run at that path is meant."""
    path = Path(os.path.expanduser(name))
    return None if RunFolder(path).is_run() else next(filter(is_sweep, (path, Path("experiments", name))), None)


def find_runs(names: list[str]) -> list[RunFolder]:
    """Finds the runs that these names or paths stand for.

    A sweep, or any folder of runs, stands for its runs. Files are passed over, since `experiments/*` finds some.
    """
    found: list[RunFolder] = []
    for name in [name for name in names if not os.path.isfile(name)] or names:
        folder = find_sweep(name) or Path(os.path.expanduser(name))
        inside = [] if RunFolder(folder).is_run() else runs_in(folder)
        found += inside if inside or is_sweep(folder) else [RunFolder.find(name)]
    if not found:
        raise UsageError(f"no run of {some_of(names)} has begun yet.")
    return list({run.path.resolve(): run for run in found}.values())


def timestamped(folder: Path, prefix: str = "") -> Path:
    """Returns an unused path in `folder`, named for the present time."""
    name = prefix + time.strftime("%Y%m%d-%H%M%S")
    path, number = folder / name, 1
    while path.exists():
        number += 1
        path = folder / f"{name}-{number}"
    return path
