"""How far tiled results are from untiled ones, and what a 24-megapixel image costs.

    python benchmarks/tiling.py MODEL FOLDER_OF_IMAGES [--big MODEL]

The test image is a mosaic of the folder's images, with a dark band and a flat one, so that no tile is typical.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
CELL, TILE = 128, 256


def mosaic(folder: Path, height: int, width: int) -> Image.Image:
    picture = Image.new("RGB", (width, height))
    places = itertools.product(range(0, width, CELL), range(0, height, CELL))
    for place, file in zip(places, itertools.cycle(sorted(folder.iterdir()))):
        picture.paste(Image.open(file).resize((CELL, CELL)), place)
    picture.paste(picture.crop((0, 0, width, height // 4)).point(lambda level: level // 4))
    picture.paste((90, 150, 230), (width * 3 // 4, 0, width, height))
    return picture


def translate(model: str, image: Path, *flags: str) -> tuple[np.ndarray, float]:
    """The result, and the peak memory in GB."""
    command = [sys.executable, str(ROOT / "main.py"), "translate", model, str(image), "--scale", "native", *flags]
    child = subprocess.Popen([*command, "--out", str(image.parent / "out")], stdout=subprocess.DEVNULL)
    gigabytes = os.wait4(child.pid, 0)[2].ru_maxrss * 1024 / 1e9
    return np.asarray(Image.open(image.parent / "out" / image.name), np.int16), gigabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("--big", metavar="MODEL", help="also translate 24 megapixels, with this model")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        mosaic(flags.images, 1024, 1152).save(image := Path(folder, "small.png"))
        error = np.abs(translate(flags.model, image)[0] - translate(flags.model, image, "--tile", str(TILE))[0])
        print(f"Tiles of {TILE}: {error.mean():.2f} of 255 levels from the untiled result, on average.")
        if flags.big:
            mosaic(flags.images, 4000, 6000).save(image := Path(folder, "big.png"), compress_level=1)
            began = time.monotonic()
            print(f"24 megapixels: {translate(flags.big, image)[1]:.2f} GB, {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
