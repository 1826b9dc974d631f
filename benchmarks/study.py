"""Which recipe gives the best result in a given time? Trains each on each data set, and writes a table and pictures.

    python benchmarks/study.py datasets/demo path/to/flowers --minutes 5

Each run has one core. A short trial gives each recipe's speed, and from that the number of steps that fit the time,
so that every run goes through its whole learning-rate schedule. Finished runs are kept, and not repeated.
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

import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
RECIPES = {path.stem: path for path in sorted((HERE / "recipes").glob("*.yml"))}
EPOCHS = 4
Rows = list[dict[str, Any]]
CORES: queue.Queue[int] = queue.Queue()


def train(recipe: str, data: Path, folder: Path, *overrides: str) -> Rows:
    """Returns the run's metrics."""
    core = CORES.get()
    try:
        command = ["taskset", "-c", str(core), sys.executable, str(HERE.parent / "main.py"), "--cpu", "--chkpt", "auto"]
        settings = [f"dataset.path={data}", f"exp.experiment_dir={folder.parent}", f"exp.name={folder.name}"]
        subprocess.run(
            [*command, "--config", str(RECIPES[recipe]), *settings, *overrides], check=True, stdout=subprocess.DEVNULL
        )
    finally:
        CORES.put(core)
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def seconds_per_step(rows: Rows) -> float:
    """Between the first row and the last but one. The others' times include compiling and scoring."""
    return float((rows[-2]["time"] - rows[0]["time"]) / (rows[-2]["step"] - rows[0]["step"]))


def table(results: dict[tuple[Path, str], list[Rows]]) -> str:
    """`results` has each seed's metrics, by data set and recipe. The scores are those of A → B."""
    lines = ["| Data | Recipe | Steps | Minutes | KID | Content | Structure × 1,000 |", "|---|---|---|---|---|---|---|"]
    for (data, recipe), runs in results.items():
        last = runs[0][-1]
        if (
            baseline := f"| {data.name} | untranslated | | | {last['eval/a2b/baseline_kid_dinov2']:.1f} | 1 | 0 |"
        ) not in lines:
            lines.append(baseline)
        minutes = statistics.mean(map(seconds_per_step, runs)) * last["step"] / 60
        cells = [data.name, recipe, str(last["step"]), f"{minutes:.1f}"]
        for score, factor, digits in (("kid_dinov2", 1, 1), ("content", 1, 2), ("structure", 1000, 1)):
            values = [factor * rows[-1][f"eval/a2b/{score}"] for rows in runs]
            spread = f" ± {(max(values) - min(values)) / 2:.{digits}f}" if len(values) > 1 else ""
            cells.append(f"{statistics.mean(values):.{digits}f}{spread}")
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def picture(data: Path, recipes: list[str], out: Path) -> Image.Image:
    """Some test images, and each recipe's translations of them with the first seed."""
    import cyclegan_runner as cr
    from cyclegan_runner._internal.running.callbacks.sheet import Sheet, draw_sheet  # noqa: PLC2701
    from cyclegan_runner._internal.training.plugins.registry import make_loader  # noqa: PLC2701

    runs = {recipe: cr.open_run(out / f"{data.name}-{recipe}-0") for recipe in recipes}
    column = make_loader(runs[recipes[0]].config).held_out("test")["a"]
    images = np.stack([column[index * len(column) // 10] for index in range(10)])
    rows = {recipe: np.stack(list(map(cr.load(run), images / 2 + 0.5))) / 127.5 - 1 for recipe, run in runs.items()}
    return draw_sheet(Sheet({"A": images} | rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--minutes", type=float, default=5, help="of training, for each run")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--size", type=int, default=64, help="of the crops, in pixels")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("experiments/study"))
    flags = parser.parse_args()
    size = f"dataset.image_size={flags.size}"
    sys.path.insert(0, str(HERE.parent))
    for core in os.sched_getaffinity(0):
        CORES.put(core)

    def try_speed(recipe: str) -> float:
        trial = ["trainer.num_epochs=1", "trainer.steps_per_epoch=70", "trainer.log_every=10", "evaluation.freq=0"]
        # On all cores at once, as the runs will be: a core is faster while its neighbours are idle.
        folders = [flags.out / f"trial-{recipe}-{number}" for number in range(cores)]
        rows = threads.map(lambda folder: train(recipe, flags.datasets[0], folder, size, *trial), folders)
        return statistics.mean(map(seconds_per_step, rows))

    def run(data: Path, recipe: str, seed: int) -> Rows:
        steps = round(60 * flags.minutes / seconds[recipe] / EPOCHS)
        length = [f"trainer.num_epochs={EPOCHS}", f"trainer.steps_per_epoch={steps}", f"evaluation.freq={EPOCHS}"]
        length.append("dataset.val_fraction=0")  # Nothing is picked: the last step is scored, on the test images.
        return train(recipe, data, flags.out / f"{data.name}-{recipe}-{seed}", f"exp.seed={seed}", size, *length)

    cores = CORES.qsize()
    with ThreadPoolExecutor(cores) as threads:
        seconds = {recipe: try_speed(recipe) for recipe in flags.recipes}
        cases = itertools.product(flags.datasets, flags.recipes)
        started = {case: [threads.submit(run, *case, seed) for seed in range(flags.seeds)] for case in cases}
        results = {case: [future.result() for future in futures] for case, futures in started.items()}

    (flags.out / "results.md").write_text(text := table(results))
    for data in flags.datasets:
        picture(data, flags.recipes, flags.out).save(flags.out / f"study-{data.name}.png")
    print(f"{text}\nThe table and the pictures are in {flags.out}")


if __name__ == "__main__":
    main()
