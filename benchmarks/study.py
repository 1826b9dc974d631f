"""Which recipe gives the best result in a given time? Trains each on each data set, and writes a table and pictures.

    python benchmarks/study.py datasets/demo path/to/flowers --minutes 10

Each run has one core. A short trial gives each recipe's speed, and from that the number of steps that fit the time,
so that every run goes through its whole learning-rate schedule. Finished runs are kept, and not repeated.
"""

import argparse
import json
import os
import queue
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

HERE = Path(__file__).resolve().parent
RECIPES = sorted((HERE / "recipes").glob("*.yml"))
EPOCHS, SEEDS = 4, (0, 1)
CORES: queue.Queue[int] = queue.Queue()


def train(recipe: Path, data: Path, folder: Path, *overrides: str) -> list[dict[str, Any]]:
    """Returns the run's metrics."""
    core = CORES.get()
    try:
        command = ["taskset", "-c", str(core), sys.executable, str(HERE.parent / "main.py"), "--cpu", "--chkpt", "auto"]
        settings = [f"dataset.path={data}", f"exp.experiment_dir={folder.parent}", f"exp.name={folder.name}"]
        subprocess.run(
            [*command, "--config", str(recipe), *settings, *overrides], check=True, stdout=subprocess.DEVNULL
        )
    finally:
        CORES.put(core)
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def steps_per_second(recipe: Path, data: Path, out: Path) -> float:
    rows = train(recipe, data, out / f"trial-{recipe.stem}", "trainer.max_steps=60", "trainer.log_every=10")
    return float(statistics.median(row["images_per_second"] for row in rows))


def table(results: dict[tuple[Path, Path, int], list[dict[str, Any]]], datasets: list[Path]) -> str:
    lines = [
        "| Data | Recipe | Steps | Minutes | KID A→B | KID B→A | Content A→B | Content B→A |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for data in datasets:
        last = results[data, RECIPES[0], SEEDS[0]][-1]
        baselines = " | ".join(f"{last[f'eval/{way}/baseline_kid_dinov2']:.2f}" for way in ("a2b", "b2a"))
        lines.append(f"| {data.name} | untranslated | | | {baselines} | 1 | 1 |")
        for recipe in RECIPES:
            runs = [results[data, recipe, seed] for seed in SEEDS]
            # The last row's time includes scoring.
            minutes = [
                (rows[-2]["time"] - rows[0]["time"]) / (rows[-2]["step"] - rows[0]["step"]) * rows[-1]["step"] / 60
                for rows in runs
            ]
            cells = [data.name, recipe.stem, str(runs[0][-1]["step"]), f"{statistics.mean(minutes):.1f}"]
            for key in (f"eval/{way}/{score}" for score in ("kid_dinov2", "content") for way in ("a2b", "b2a")):
                values = [rows[-1][key] for rows in runs]
                cells.append(f"{statistics.mean(values):.2f} ± {(max(values) - min(values)) / 2:.2f}")
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def picture(data: Path, out: Path) -> Image.Image:
    """The inputs, and each recipe's translations with the first seed, cut from the last sample sheets."""
    from cyclegan_runner._internal.callbacks.sheet import LABEL_WIDTH  # noqa: PLC2701

    sheets = {
        recipe.stem: Image.open(out / f"{data.name}-{recipe.stem}-0/samples/epoch-{EPOCHS:04d}.png")
        for recipe in RECIPES
    }
    first = next(iter(sheets.values()))
    rows = []
    for label, row in (("A", 0), ("B", 3)):
        rows += [(label, first, row), *((name, sheet, row + 1) for name, sheet in sheets.items())]
    left, height = LABEL_WIDTH, first.height // 6
    result = Image.new("RGB", (first.width, height * len(rows)), "white")
    draw = ImageDraw.Draw(result)
    for number, (label, sheet, row) in enumerate(rows):
        result.paste(sheet.crop((left, row * height, sheet.width, (row + 1) * height)), (left, number * height))
        draw.text((4, (number + 0.5) * height), label, "black", ImageFont.load_default(13), anchor="lm")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--minutes", type=float, default=10, help="of training, for each run")
    parser.add_argument("--out", type=Path, default=Path("experiments/study"))
    flags = parser.parse_args()
    sys.path.insert(0, str(HERE.parent))
    for core in os.sched_getaffinity(0):
        CORES.put(core)

    with ThreadPoolExecutor(CORES.qsize()) as threads:
        speeds = {recipe: threads.submit(steps_per_second, recipe, flags.datasets[0], flags.out) for recipe in RECIPES}

        def run(data: Path, recipe: Path, seed: int) -> list[dict[str, Any]]:
            steps = round(speeds[recipe].result() * 60 * flags.minutes / EPOCHS)
            length = [f"trainer.num_epochs={EPOCHS}", f"trainer.steps_per_epoch={steps}", f"evaluation.freq={EPOCHS}"]
            return train(recipe, data, flags.out / f"{data.name}-{recipe.stem}-{seed}", f"exp.seed={seed}", *length)

        cases = [(data, recipe, seed) for seed in SEEDS for data in flags.datasets for recipe in RECIPES]
        results = dict(zip(cases, threads.map(run, *zip(*cases, strict=True)), strict=True))

    (flags.out / "results.md").write_text(text := table(results, flags.datasets))
    for data in flags.datasets:
        picture(data, flags.out).save(flags.out / f"study-{data.name}.png")
    print(f"{text}\nThe table and the pictures are in {flags.out}")


if __name__ == "__main__":
    main()
