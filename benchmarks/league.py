"""Trains on each data set for the same time, and prints each test score beside its baselines.

    python benchmarks/league.py path/to/cbct path/to/stain --minutes 3 --seeds 2
    python benchmarks/league.py datasets/demo dataset.image_size=64 --configs benchmarks/recipes/*.yml

Each run has one core, and gets only `--data` and `--minutes`, and any `key=value` that you add. Finished runs are
kept, and not repeated. Each data set also gets a figure of its runs' results.
"""

import argparse
import itertools
import json
import os
import queue
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

MAIN = Path(__file__).resolve().parents[1] / "main.py"
Scores = dict[str, Any]
FAMILIES = ("input", "simple", "constant")
BESIDE = ("correlation", "bone_dice", "body_moved", "content", "stamp")  # Shown for the tasks that have them.
FREE_CORES: queue.Queue[int] = queue.Queue()


def on_one_core(*arguments: object) -> str:
    """Runs `main.py` once a core is free, and returns what it has printed."""
    core = FREE_CORES.get()
    try:
        command = ["taskset", "-c", str(core), sys.executable, str(MAIN), *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    finally:
        FREE_CORES.put(core)


def scores_of(folder: Path, *arguments: object) -> Scores:
    """Trains a run unless it has finished, and returns its test scores from A to B."""
    on_one_core(
        "--cpu", "--chkpt", "auto", *arguments, f"exp.experiment_dir={folder.parent}", f"exp.name={folder.name}"
    )
    if json.loads((folder / "status.json").read_text())["state"] != "finished":
        raise SystemExit(f"{folder} was stopped before its end. Run this again to finish it.")
    if (stored := folder / "test_scores.json").exists():
        return dict(json.loads(stored.read_text())["a2b"]["scores"])
    return dict(json.loads(on_one_core("evaluate", folder, "--json"))["a2b"])


def row_of(task: str, seeds: list[Scores]) -> list[str]:
    score = seeds[0]["judged_by"]
    baselines = [f"{seeds[0][key]:.3g}" if (key := f"{family}_{score}") in seeds[0] else "" for family in FAMILIES]
    others = (f"{name} {statistics.mean(each[name] for each in seeds):.2f}" for name in BESIDE if name in seeds[0])
    results = ", ".join(f"{each[score]:.3g}" for each in seeds)
    return [task, score, *baselines, results, ", ".join(each["verdict"] for each in seeds), ", ".join(others)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="+", metavar="FOLDER | key=value")
    parser.add_argument("--minutes", type=float, default=3, help="for each run")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--configs", nargs="+", type=Path, default=[Path("auto")], help="recipes to try on each set")
    parser.add_argument("--out", type=Path, default=Path("experiments/league"))
    flags = parser.parse_intermixed_args()
    overrides = [word for word in flags.words if "=" in word]
    datasets = [Path(word) for word in flags.words if word not in overrides]
    for core in os.sched_getaffinity(0):
        FREE_CORES.put(core)

    def run(data: Path, config: Path, seed: int) -> Scores:
        settings = [f"exp.seed={seed}", f"exp.label={config.stem}", *overrides]
        folder = flags.out / data.name / f"{config.stem}-{seed}"
        return scores_of(folder, "--config", config, "--data", data, "--minutes", flags.minutes, *settings)

    print("| Task | Score | Input | Simple | Constant | Each seed | Verdict | Also |", "|---" * 8 + "|", sep="\n")
    with ThreadPoolExecutor(FREE_CORES.qsize()) as threads:
        entries = itertools.product(datasets, flags.configs)
        started = {
            (data, config): [threads.submit(run, data, config, seed) for seed in range(flags.seeds)]
            for data, config in entries
        }
        for (data, config), futures in started.items():
            task = data.name if len(flags.configs) == 1 else f"{data.name}, {config.stem}"
            print("|", " | ".join(row_of(task, [future.result() for future in futures])), "|", flush=True)
        folders = [flags.out / data.name for data in datasets]
        list(threads.map(lambda folder: on_one_core("report", folder, "--out", f"{folder}.png"), folders))
    print(f"\nThe runs and the figures are in {flags.out}")


if __name__ == "__main__":
    main()
