"""Pictures of two rectangles, with their labels in each format. A pixel's colour tells its true class."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from support.files import at, noise

SHAPE, NAMES = (40, 56), ["red", "green"]


def boxes(number):
    """Each object's left, top, width and height."""
    rng = np.random.default_rng(number)
    return [
        (left + int(rng.integers(8)), int(rng.integers(2, 20)), *map(int, rng.integers(10, 18, 2))) for left in (2, 29)
    ]


def truth(number):
    classes = np.zeros(SHAPE, np.uint8)
    for place, (x, y, width, height) in enumerate(boxes(number), start=1):
        classes[y : y + height, x : x + width] = place
    return classes


def classes_seen(image):
    """The classes of a picture in −1…1."""
    return (image[..., 0] > 0) + 2 * (image[..., 1] > 0)


def write_pictures(folder, numbers, suffix=".png"):
    for number in numbers:
        colours = np.uint8([[0, 0, 90], [220, 0, 0], [0, 220, 0]])[truth(number)]
        Image.fromarray(colours + noise(colours.shape, high=30, seed=number)).save(at(f"{folder}/p{number}{suffix}"))


def corners(x, y, width, height):
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def write_yolo(folder, numbers, polygons=False):
    for number in numbers:
        rows = [corners(x, y, w, h) if polygons else [x + w / 2, y + h / 2, w, h] for x, y, w, h in boxes(number)]
        shares = [np.ravel(np.reshape(row, (-1, 2)) / SHAPE[::-1]) for row in rows]
        lines = [" ".join([str(place), *(f"{value:.6f}" for value in row)]) for place, row in enumerate(shares)]
        Path(at(f"{folder}/p{number}.txt")).write_text("\n".join(lines) + "\n")


def write_masks(folder, numbers, ending=".png", values=(0, 1, 2)):
    for number in numbers:
        Image.fromarray(np.uint8(values)[truth(number)]).save(at(f"{folder}/p{number}{ending}"))


def run_lengths(inside):
    """COCO's uncompressed form, which goes down the columns and starts outside."""
    changes = np.flatnonzero(np.diff(inside.T.ravel(), prepend=False))
    return {"size": list(SHAPE), "counts": np.diff([0, *changes, inside.size]).tolist()}


def write_coco(file, numbers, form="boxes", name="p{}.png"):
    images = [{"id": n + 1, "file_name": name.format(n), "height": SHAPE[0], "width": SHAPE[1]} for n in numbers]
    objects = []
    for number in numbers:
        for place, box in enumerate(boxes(number), start=1):
            outline = {"boxes": [], "polygons": [corners(*box)], "runs": run_lengths(truth(number) == place)}[form]
            entry = {"id": len(objects) + 1, "image_id": number + 1, "category_id": 10 * place, "bbox": box}
            objects.append(entry | {"segmentation": outline, "area": box[2] * box[3], "iscrowd": 0})
    categories = [{"id": 10 * place, "name": each} for place, each in enumerate(NAMES, start=1)]
    Path(at(file)).write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))


def write_b(folder="data/trainB", count=8):
    """They have the same names as A's, and show other things."""
    for number in range(count):
        Image.fromarray(noise((*SHAPE, 3), seed=100 + number)).save(at(f"{folder}/p{number}.png"))
