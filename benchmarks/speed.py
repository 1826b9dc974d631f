"""Times this project beside a PyTorch CycleGAN, in turn and in separate processes. Run it on an idle machine.

    python benchmarks/speed.py --torch-python /path/to/an/environment/with/torch/bin/python

Our side is the real `main.py`: loader, pool, logging and all. Both sides use a GPU if they have one.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
MAIN = [sys.executable, ROOT / "main.py"]
CASES = {"256": (256, 1, 9), "128": (128, 4, 6)}  # Size, batch and blocks.
PARTS = (*(f"train-{case}" for case in CASES), "translate", "horovod", "loader", "start-up")
# We keep freed memory in a pool. This is glibc's way to do the same, for the peer.
POOLED = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_ARENA_MAX": "1"}


@dataclass
class Process:
    output: str
    began: float
    gigabytes: float


@dataclass
class Timing:
    seconds: float  # For each step or image, once warm.
    first: float  # From the launch to the end of the first.
    gigabytes: float

    @classmethod
    def of(cls, process: Process, times: Sequence[float]) -> "Timing":
        return cls(statistics.median(np.diff(times)), times[0] - process.began, process.gigabytes)


def launch(*command: object, env: dict[str, str] | None = None) -> Process:
    began = time.time()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | (env or {}))
    output = child.stdout.read() if child.stdout else ""
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return Process(output, began, usage.ru_maxrss * 1024 / 1e9)


def make_images(folder: Path, count: int, size: int) -> Path:
    """JPEGs with detail at every scale, which decode as slowly as photos."""
    folder.mkdir(parents=True)
    draw = np.random.default_rng(0)
    for number in range(count):
        octaves = (
            Image.fromarray(draw.integers(0, 256, (n, n, 3), np.uint8)).resize((size, size)) for n in (4, 32, 200)
        )
        Image.fromarray(np.mean(list(map(np.asarray, octaves)), 0).astype(np.uint8)).save(
            folder / f"{number:03}.jpg", quality=90
        )
    return folder


class Bench:
    def __init__(self, flags: argparse.Namespace, work: Path) -> None:
        self.flags, self.work, self.numbers = flags, work, itertools.count()
        for name in ("trainA", "trainB"):
            make_images(work / "data" / name, 64, 256)
        (work / "paper.yml").write_text(f"exp: {{name: x, experiment_dir: {work}}}\ndataset: {{path: {work / 'data'}}}")

    def ours(
        self, size: int, batch: int, blocks: int, before: Sequence[object] = (), after: Sequence[str] = ()
    ) -> Timing:
        name = f"run{next(self.numbers)}"
        settings = [f"dataset.image_size={size}", f"trainer.batch_size={batch}", f"model.generator.blocks={blocks}"]
        settings += [f"exp.name={name}", f"trainer.max_steps={self.flags.steps + 1}", "trainer.log_every=1"]
        process = launch(*before, *MAIN, "--config", self.work / "paper.yml", *settings, *after)
        rows = (self.work / name / "metrics.jsonl").read_text().splitlines()
        shutil.rmtree(self.work / name)
        return Timing.of(process, [json.loads(row)["time"] for row in rows])

    def peer(self, *arguments: object) -> Process:
        return launch(self.flags.torch_python, ROOT / "benchmarks/torch_peer.py", *arguments, env=POOLED)

    def compare(self, title: str, ours: Callable[[], Timing], peer: Callable[[list[str]], Timing]) -> None:
        """Each of the peer's modes and memory formats runs right after a run of ours: a machine's speed drifts."""
        print(f"\n{title}\n{'':34}{'seconds':>9}{'first':>8}{'peak GB':>9}")
        ratios = []
        for mode, layout in itertools.product(self.flags.modes, ("", "channels-last")):
            show("cyclegan-runner", our := ours())
            words = [f"--{word}" for word in (mode, layout) if word not in ("", "eager")]
            show(f"PyTorch {mode} {layout}", their := peer(words))
            ratios.append(their.seconds / our.seconds)
        print(f"At least {min(ratios):.2f}× as fast as PyTorch ({', '.join(f'{r:.2f}' for r in ratios)})", flush=True)

    def train(self, size: int, batch: int, blocks: int) -> None:
        def measure(words: list[str]) -> Timing:
            shape = ["--size", size, "--batch", batch, "--blocks", blocks, "--steps", self.flags.steps + 1]
            process = self.peer("train", self.work / "data", *shape, *words)
            return Timing.of(process, [json.loads(line)["time"] for line in process.output.splitlines()])

        title = f"Training step: {size} px, batch {batch}, {blocks} blocks"
        self.compare(title, lambda: self.ours(size, batch, blocks), measure)

    def translate(self, size: int, count: int) -> None:
        images = make_images(self.work / f"images{size}", count, size)
        if not (model := self.work / "model").exists():
            settings = ["exp.name=model", "dataset.image_size=32", "model.generator.blocks=9", "trainer.max_steps=1"]
            launch(*MAIN, "--config", self.work / "paper.yml", *settings, "dataset.data_loader.fit_resize=false")

        def timed(run: Callable[[Path], Process]) -> Timing:
            """By the results' times, after the first third."""
            process = run(out := Path(tempfile.mkdtemp(dir=self.work)))
            times = sorted(file.stat().st_mtime for file in out.iterdir())
            warm = times[len(times) // 3 :]
            return Timing((warm[-1] - warm[0]) / (len(warm) - 1), times[0] - process.began, process.gigabytes)

        self.compare(
            f"translate: {size} px, 9 blocks",
            lambda: timed(lambda out: launch(*MAIN, "translate", model, images, "--scale", "native", "--out", out)),
            lambda words: timed(lambda out: self.peer("translate", images, "--blocks", 9, "--out", out, *words)),
        )

    def horovod(self) -> None:
        """In turns, since a few per cent are at stake and a machine's speed drifts by more."""
        shares = [self._horovod_share() for _ in range(3)]
        each = ", ".join(f"{share:.0%}" for share in shares)
        print(f"\nHorovod, 2 ranks at 128 px: {statistics.median(shares):.0%} of two one-core runs ({each})")

    def _horovod_share(self) -> float:
        cores = sorted(os.sched_getaffinity(0))[:2]
        with ThreadPoolExecutor() as threads:
            apart = list(threads.map(lambda core: self.ours(128, 1, 6, ["taskset", "-c", core]).seconds, cores))
        bind = ["sh", "-c", f'exec taskset -c $((HOROVOD_RANK ? {cores[1]} : {cores[0]})) "$@"', "sh"]
        together = self.ours(
            128, 1, 6, [Path(sys.executable).with_name("horovodrun"), "--gloo", "-np", 2, *bind], ["--horovod"]
        )
        return 2 / together.seconds / sum(1 / seconds for seconds in apart)

    def loader(self) -> None:
        from cyclegan_runner.data_loader.cyclegan_dataloader import CycleGanDataLoader
        from cyclegan_runner.utils.config import process_config, typed

        loader = CycleGanDataLoader(typed(process_config(self.work / "paper.yml")))
        began = time.perf_counter()
        for index in range(500):
            loader.sample(index)
        print(f"\nLoader: {1000 / (time.perf_counter() - began):.0f} images/s on one core, from 256 px JPEGs")

    def start_up(self) -> None:
        print()
        for words in (["--help"], ["status"], ["trainer.batchsize=2"]):
            began = time.perf_counter()
            subprocess.run([*map(str, MAIN), *words], capture_output=True, check=False)
            print(f"main.py {words[0]}: {time.perf_counter() - began:.2f} s")


def show(name: str, timing: Timing) -> None:
    print(f"{name:34}{timing.seconds:9.3f}{timing.first:8.1f}{timing.gigabytes:9.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with torch, NumPy and Pillow")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--modes", nargs="+", choices=["eager", "compile"], default=["eager", "compile"])
    parser.add_argument("--steps", type=int, default=5, help="timed steps, after the first; use 100 on a GPU")
    flags = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(flags, Path(folder))
        print(bench.peer("limit", folder).output.strip())
        for part in flags.only:
            if part.startswith("train-"):
                bench.train(*CASES[part.removeprefix("train-")])
            elif part == "translate":
                bench.translate(256, count=27)
                bench.translate(1024, count=6)
            else:
                getattr(bench, part.replace("-", "_"))()


if __name__ == "__main__":
    main()
