"""Times this project beside the same work in PyTorch, in turn and in separate processes. Run it on an idle machine.

    python benchmarks/speed.py --torch-python /path/to/an/environment/with/torch/bin/python

Our side is the real `main.py`: loader, pool, logging and all. Both sides use a GPU if they have one.
For a GPU machine with JAX and PyTorch but no TensorFlow, --export the steps elsewhere, and time them with --exported.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from interfaces import seconds_in_python, seconds_on_the_page
from measuring import Process, Timing, frames_of, launch, make_images, make_volumes, show, write_video
from PIL import Image
from recipe_table import RECIPES

ROOT = Path(__file__).resolve().parent.parent
MAIN = [sys.executable, ROOT / "main.py"]
EXPORTED = ROOT / "benchmarks/exported_step.py"
CASES = {"train-256": (256, 1, 9), "train-128": (128, 4, 6)}  # The paper's CycleGAN: size, batch and blocks.
TRAINING = (*CASES, *RECIPES)
MODES = ("eager", "compile", "graph", "compile+graph")
USUAL = ("", "eager", "float32")  # What the peers do without a flag.
HEADER = f"{'':38}{'seconds':>9}{'first':>8}{'host GB':>9}"
AS_THE_PEER = ("--scale", "native", "--format", "png")
PARTS = (*TRAINING, "translate", "one-photo", "photo", "video", "horovod", "loader", "start-up")
# We keep freed memory in a pool. This is glibc's way to do the same, for the peer.
POOLED = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_ARENA_MAX": "1"}


class Bench:
    def __init__(self, flags: argparse.Namespace, work: Path) -> None:
        self.flags, self.work, self.numbers = flags, work, itertools.count()
        self.every = max(1, flags.steps // 5)  # A report makes the host wait for a GPU, so there are only a few.
        self.steps = flags.steps + self.every
        for name in ("trainA", "trainB"):
            make_images(work / "data" / name, 64, 256)
        (work / "paper.yml").write_text(f"exp: {{name: x, experiment_dir: {work}}}\ndataset: {{path: {work / 'data'}}}")

    def ours(self, settings: list[str], before: Sequence[object] = (), longer: int = 1) -> Timing:
        name = f"run{next(self.numbers)}"
        settings = [*settings, f"exp.name={name}", "trainer.steps_per_epoch=1000000"]
        settings += [f"trainer.max_steps={longer * self.steps}", f"trainer.log_every={longer * self.every}"]
        process = launch(*before, *MAIN, "--config", self.work / "paper.yml", *settings)
        rows = (self.work / name / "metrics.jsonl").read_text()
        shutil.rmtree(self.work / name)
        return Timing.of(process, rows)

    def settings(self, size: int, batch: int, blocks: int) -> list[str]:
        precision = "mixed_bfloat16" if self.flags.bfloat16 else "float32"
        shape = [f"dataset.image_size={size}", f"trainer.batch_size={batch}", f"model.generator.blocks={blocks}"]
        return [*shape, f"trainer.precision={precision}"]

    def export(self, part: str) -> None:
        if part in RECIPES:  # A GPU from the A100 on trains these in bfloat16.
            settings = [*self._of_recipe(part, on_gpu=True), "trainer.precision=mixed_bfloat16"]
        else:
            settings = self.settings(*CASES[part])
        launch(sys.executable, EXPORTED, "export", self._step_of(part), self.work / "paper.yml", *settings)
        print(f"Wrote {self._step_of(part)}", flush=True)

    def exported(self, part: str) -> Timing:
        process = launch(sys.executable, EXPORTED, "time", self._step_of(part), self.steps, self.every)
        return Timing.of(process, process.output)

    def _step_of(self, part: str) -> Path:
        is_mixed = self.flags.bfloat16 and part in CASES
        return Path(self.flags.export or self.flags.exported, part + "-bfloat16" * is_mixed)

    def peer(self, *arguments: object, script: str = "torch_peer.py") -> Process:
        return launch(self.flags.torch_python, ROOT / "benchmarks" / script, *arguments, env=POOLED)

    def compare(self, title: str, ours: Callable[[], Timing], peer: Callable[[list[str]], Timing]) -> None:
        """Each of the peer's modes and memory formats runs right after a run of ours: a machine's speed drifts."""
        print(f"\n{title}\n{HEADER}")
        ratios = []
        for mode, layout in itertools.product(self.flags.modes, ("", "channels-last")):
            show("cyclegan-runner", our := ours())
            words = [f"--{word}" for word in (*mode.split("+"), layout) if word not in USUAL]
            show(f"PyTorch {mode} {layout}", their := peer(words))
            ratios.append(their.seconds / our.seconds)
        print(f"At least {min(ratios):.2f}× as fast as PyTorch ({', '.join(f'{r:.2f}' for r in ratios)})", flush=True)

    def train(self, case: str) -> None:
        size, batch, blocks = CASES[case]

        def measure(words: list[str]) -> Timing:
            shape = ["--size", size, "--batch", batch, "--blocks", blocks, "--steps", self.steps, "--every", self.every]
            process = self.peer("train", self.work / "data", *shape, *words, *["--bfloat16"] * self.flags.bfloat16)
            return Timing.of(process, process.output)

        title = f"Training step: {size} px, batch {batch}, {blocks} blocks{', bfloat16' * self.flags.bfloat16}"
        settings = self.settings(size, batch, blocks)
        self.compare(title, lambda: self.exported(case) if self.flags.exported else self.ours(settings), measure)

    def recipe_on_gpu(self, name: str) -> None:
        """Times both sides in bfloat16, at the size that `auto` gives a GPU."""
        print(f"\nTraining step: {name}\n{HEADER}")
        if self.flags.exported:
            ours = self.exported(name)
        else:
            ours = self.ours([*self._of_recipe(name, on_gpu=True), "trainer.precision=mixed_bfloat16"])
        show("cyclegan-runner", ours)
        print(f"{self._fastest_peer(name, 'mixed_bfloat16') / ours.seconds:.2f}× the fastest PyTorch.", flush=True)

    def recipe_on_cpu(self, name: str) -> None:
        """Times both sides in each precision that the processor has units for, and ours on one core."""
        from cyclegan_runner._internal.services.cluster.devices import cpu_has_bfloat16  # noqa: PLC2701

        longer, settings = RECIPES[name].longer, self._of_recipe(name)
        print(f"\nTraining step: {name}\n{HEADER}")
        ours, theirs, has_bfloat16 = {}, [], cpu_has_bfloat16()
        for precision in ("float32", "mixed_bfloat16") if has_bfloat16 else ("float32",):
            ours[precision] = self.ours([*settings, f"trainer.precision={precision}"], longer=longer)
            show(f"cyclegan-runner {precision}", ours[precision])
            theirs.append(self._fastest_peer(name, precision, longer))
        chosen = "mixed_bfloat16" if name in ("looks", "pix2pix") and has_bfloat16 else "float32"
        one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
        alone = self.ours([*settings, f"trainer.precision={chosen}"], one_core, longer)
        show("cyclegan-runner, one core", alone)
        gain, of_cores = min(theirs) / ours[chosen].seconds, alone.seconds / ours[chosen].seconds
        print(f"In {chosen}: {gain:.2f}× the fastest PyTorch, and {of_cores:.2f}× one core.", flush=True)
        if has_bfloat16:
            print(f"bfloat16 is {ours['float32'].seconds / ours['mixed_bfloat16'].seconds:.2f}× float32.", flush=True)

    def _fastest_peer(self, name: str, precision: str, longer: int = 1) -> float:
        seconds, length = [], ["--steps", longer * self.steps, "--every", longer * self.every]
        for mode in self.flags.modes:
            words = [f"--{word}" for word in (*mode.split("+"), precision.removeprefix("mixed_")) if word not in USUAL]
            process = self.peer(name, *length, *words, script="torch_recipes.py")
            show(f"PyTorch {mode} {precision}", timing := Timing.of(process, process.output))
            seconds.append(timing.seconds)
        return min(seconds)

    def _of_recipe(self, name: str, on_gpu: bool = False) -> list[str]:
        recipe = RECIPES[name]
        size = recipe.on_gpu if on_gpu else recipe.on_cpu
        if not recipe.is_scans:
            return recipe.settings(size)
        return [*recipe.settings(size), f"dataset.path={make_volumes(self.work / 'scans', max(64, *size.patch))}"]

    def one_photo(self) -> None:
        model, [photo] = self._look(), make_images(self.work / "photo", 1, 768, 4 / 3).iterdir()
        commands = (
            [sys.executable, "-c", "import tensorflow"],
            [*MAIN, "translate", model, photo, "--out", self.work / "one"],
        )
        rounds = [[-launch(*words).began + time.time() for words in commands] for _ in range(5)]
        importing, ours = np.median(rounds, axis=0)
        print(f"\nOne photo, from the command to the file: {ours:.2f} s, {ours / importing:.2f}× TensorFlow's import")

    def photo(self) -> None:
        photos = make_images(self.work / "photos", 27, 3000, 4 / 3)
        ours = self._by_results(lambda out: launch(*MAIN, "translate", self._look(), photos, "--out", out)).seconds
        began = time.time()
        for file in photos.iterdir():
            Image.open(file).save(self.work / "copy.jpg", quality=95, subsampling=0)
        pillow = (time.time() - began) / 27
        print(f"\nOne more 12-megapixel JPEG: {ours:.2f} s, {ours / pillow:.1f}× Pillow's reading and writing it")
        for name, each in (("Python", seconds_in_python), ("the page", seconds_on_the_page)):
            ours = each(self._look(), sorted(photos.iterdir())[:5])
            print(f"In {name}: {ours:.2f} s, {ours / pillow:.1f}× Pillow's", flush=True)

    def video(self) -> None:
        [file] = make_images(self.work / "scene", 1, 1080, 16 / 9).iterdir()
        scene = np.asarray(Image.open(file))
        short, long = (
            write_video(self.work / f"pan{count}.mp4", (np.roll(scene, 4 * n, axis=1) for n in range(count)))
            for count in (20, 200)
        )
        ours = (self._painting(long) - self._painting(short)) / 180
        began = time.time()
        write_video(self.work / "copy.mp4", frames_of(long))
        pyav = (time.time() - began) / 200
        print(f"\nOne more frame of 1080p: {ours:.3f} s, {ours / pyav:.1f}× PyAV's decoding and encoding it")

    def _painting(self, video: Path) -> float:
        process = launch(*MAIN, "translate", self._look(), video, "--out", tempfile.mkdtemp(dir=self.work))
        return time.time() - process.began

    def _look(self) -> Path:
        if not (model := self.work / "look").exists():
            settings = [*self._of_recipe("looks"), "exp.name=look", "trainer.max_steps=1"]
            launch(*MAIN, "--config", self.work / "paper.yml", *settings)
        return model

    def _by_results(self, run: Callable[[Path], Process]) -> Timing:
        """By the times of the files that `run` writes to a folder, after the first third."""
        process = run(out := Path(tempfile.mkdtemp(dir=self.work)))
        times = sorted(file.stat().st_mtime for file in out.glob("[!.]*"))
        warm = times[len(times) // 3 - 1 :]
        return Timing((warm[-1] - warm[0]) / (len(warm) - 1), times[0] - process.began, process.gigabytes)

    def translate(self, size: int, count: int) -> None:
        images = make_images(self.work / f"images{size}", count, size)
        if not (model := self.work / "model").exists():
            settings = ["exp.name=model", "dataset.image_size=32", "model.generator.blocks=9", "trainer.max_steps=1"]
            launch(*MAIN, "--config", self.work / "paper.yml", *settings, "dataset.data_loader.fit_resize=false")

        timed = self._by_results
        self.compare(
            f"translate: {size} px, 9 blocks",
            lambda: timed(lambda out: launch(*MAIN, "translate", model, images, *AS_THE_PEER, "--out", out)),
            lambda words: timed(lambda out: self.peer("translate", images, "--blocks", 9, "--out", out, *words)),
        )

    def horovod(self) -> None:
        """In turns, since a few per cent are at stake and a machine's speed drifts by more."""
        for batch in (1, 4):
            shares = [self._horovod_share(batch) for _ in range(3)]
            each, median = ", ".join(f"{share:.0%}" for share in shares), statistics.median(shares)
            print(f"\nTwo ranks at 128 px, batch {batch}: {median:.0%} of two one-core runs ({each})", flush=True)

    def _horovod_share(self, batch: int) -> float:
        cores, settings = sorted(os.sched_getaffinity(0))[:2], [*self.settings(128, batch, 6), "--cpu"]
        with ThreadPoolExecutor() as threads:
            apart = list(threads.map(lambda core: self.ours(settings, ["taskset", "-c", core]).seconds, cores))
        bind = ["sh", "-c", f'exec taskset -c $((HOROVOD_RANK ? {cores[1]} : {cores[0]})) "$@"', "sh"]
        launcher = [Path(sys.executable).with_name("horovodrun"), "--gloo", "-np", 2, *bind]
        together = self.ours([*settings, "--horovod"], launcher)
        return 2 / together.seconds / sum(1 / seconds for seconds in apart)

    def loader(self) -> None:
        print(f"\nLoader, on one core\n256 px JPEGs: {1 / self._sample_seconds([]):.0f} samples a second")
        resampled = f"dataset.path={make_volumes(self.work / 'large', 384, voxels_differ=True)}"
        aligned = f"dataset.path={make_volumes(self.work / 'aligned', 256)}"
        for name, batch in (("slices", 8), ("volume", 2)):
            step = self.ours(settings := self._of_recipe(name), longer=RECIPES[name].longer).seconds
            on_disk = [*settings, aligned, "model.align=true", "dataset.cache_megabytes=1"]
            kinds = {"as stored": settings, "resampled": [*settings, resampled], "aligned, from the disk": on_disk}
            for scans, chosen in kinds.items():
                each = self._sample_seconds(chosen)
                print(f"{name}, {scans}: {1 / each:.0f} samples a second, {step / batch / each:.1f}× the step's pace")

    def _sample_seconds(self, settings: list[str]) -> float:
        from cyclegan_runner.model_trainer_builder import get_data_loader
        from cyclegan_runner.utils.config import process_config

        loader = get_data_loader(process_config(self.work / "paper.yml", overrides=settings))
        began = time.perf_counter()
        for index in range(2000):
            loader.sample(index)
        return (time.perf_counter() - began) / 2000

    def start_up(self) -> None:
        print()
        for words in (["--help"], ["status"], ["trainer.batchsize=2"]):
            began = time.perf_counter()
            subprocess.run([*map(str, MAIN), *words], capture_output=True, check=False)
            print(f"main.py {words[0]}: {time.perf_counter() - began:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with torch, NumPy and Pillow")
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES[:2], help="PyTorch's; graphs need a GPU")
    parser.add_argument("--steps", type=int, default=5, help="timed steps, after the first; use 100 on a GPU")
    parser.add_argument("--bfloat16", action="store_true", help="train in mixed precision, on both sides")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--export", type=Path, metavar="DIR", help="only write our training steps there, as StableHLO")
    either.add_argument("--exported", type=Path, metavar="DIR", help="time those under JAX, in place of main.py")
    flags = parser.parse_args()
    only_training = flags.export or flags.exported or flags.bfloat16 or any("graph" in mode for mode in flags.modes)
    parts = flags.only or (TRAINING if only_training else PARTS)
    if only_training and not set(parts) <= set(TRAINING):
        parser.error(f"--export, --exported, --bfloat16 and graphs are for {', '.join(TRAINING)}")
    sys.path.insert(0, str(ROOT))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(flags, Path(folder))
        device = "" if flags.export else bench.peer("limit", folder).output
        print(device.strip())
        for part in parts:
            if flags.export:
                bench.export(part)
            elif part in CASES:
                bench.train(part)
            elif part in RECIPES:
                (bench.recipe_on_cpu if "CPU threads" in device else bench.recipe_on_gpu)(part)
            elif part == "translate":
                bench.translate(256, count=27 * bench.every)
                bench.translate(1024, count=6 * bench.every)
            else:
                getattr(bench, part.replace("-", "_"))()


if __name__ == "__main__":
    main()
