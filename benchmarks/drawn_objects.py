"""Draws a labelled set on which translation is tempted to change the labels. See docs/labels.md.

    python benchmarks/drawn_objects.py path/to/objects [--rare]

A has flat discs, squares and triangles on a plain ground, in equal numbers. In B they are darker than a mottled ground,
striped and, among the training pictures, mostly discs. A's training pictures and B's test pictures have masks.
With --rare, B's training pictures have one object each, where all others have two or three.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

SIDE, CORNERS = 64, (32, 4, 3)
PARTS = {"trainA": 400, "trainB": 400, "testA": 40, "testB": 150}


def mask_of(rng: np.random.Generator, shares: tuple[float, ...], is_alone: bool) -> np.ndarray:
    """Puts an object into one, or two or three, of the picture's quarters."""
    mask = Image.new("L", (SIDE, SIDE))
    for quarter in rng.choice(4, 1 if is_alone else rng.integers(2, 4), replace=False):
        kind, (x, y) = rng.choice(3, p=shares), np.multiply(divmod(quarter, 2), 32) + 16 + rng.uniform(-4, 4, 2)
        radius = rng.uniform(8, 11) + 1.5 * kind
        ImageDraw.Draw(mask).regular_polygon((x, y, radius), CORNERS[kind], rng.uniform(0, 360), int(kind) + 1)
    return np.asarray(mask)


def picture_of(mask: np.ndarray, rng: np.random.Generator, is_b: bool) -> np.ndarray:
    is_object = mask[..., None] > 0
    if not is_b:
        return np.where(is_object, rng.uniform(130, 240, 3), rng.uniform(20, 90, 3))
    ground = rng.uniform(130, 190, 3) + 170 * gaussian_filter(rng.normal(size=(SIDE, SIDE, 1)), (2, 2, 0))
    stripes = np.sin(np.tensordot(rng.normal(size=2), np.indices(mask.shape), 1))[..., None]
    picture = np.where(is_object, rng.uniform(40, 100, 3) + 25 * stripes, ground)
    return np.asarray(gaussian_filter(picture, (0.6, 0.6, 0)) + rng.normal(0, 4, picture.shape))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rare", action="store_true")
    flags, rng = parser.parse_args(), np.random.default_rng(0)
    for part, count in PARTS.items():
        for number in range(count):
            mask = mask_of(rng, (0.8, 0.1, 0.1) if part == "trainB" else (1 / 3,) * 3, flags.rare and part == "trainB")
            files = {"images": picture_of(mask, rng, part.endswith("B"))}
            files |= {"masks": mask} if part in ("trainA", "testB") else {}
            for folder, values in files.items():
                (path := flags.out / part / folder).mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.clip(values, 0, 255).astype(np.uint8)).save(path / f"{number}.png")


if __name__ == "__main__":
    main()
