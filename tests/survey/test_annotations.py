"""Annotations are found in their usual layouts, and stay on their objects through every crop and flip."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.ndimage import maximum_filter, minimum_filter
from support.files import at, loader, noise
from support.labelled import classes_seen, truth, write_b, write_coco, write_masks, write_pictures, write_yolo
from support.launch import TINY, command
from support.surveys import auto, files_of

from cyclegan_runner.utils.errors import UsageError

ALL = range(8)
COLOURS = [[0, 0, 0], [0, 0, 142], [220, 20, 60]]
# The pictures' folder, where the labels are and how they are written, and then the classes besides the background.
LAYOUTS = {
    "yolo": ("trainA/images", "trainA/labels", write_yolo, ["0", "1"]),
    "darknet": ("trainA", "trainA", write_yolo, ["0", "1"]),
    "yolo polygons": ("trainA", "labels/trainA", lambda *at: write_yolo(*at, polygons=True), ["0", "1"]),
    "ultralytics": ("sim/images/train", "sim/labels/train", write_yolo, ["0", "1"]),
    "masks": ("trainA/images", "trainA/masks", write_masks, ["1", "2"]),
    "masks beside": ("trainA", "trainA", lambda *at: write_masks(*at, "_mask.png", (0, 128, 255)), ["128", "255"]),
    "colours": ("trainA", "masksA", lambda *at: write_masks(*at, values=COLOURS), ["#00008e", "#dc143c"]),
    "coco boxes": ("trainA", "trainA/_annotations.coco.json", write_coco, ["red", "green"]),
    "coco polygons": ("trainA", "annotations/train.json", lambda *at: write_coco(*at, "polygons"), ["red", "green"]),
    "coco runs": ("trainA", "export.json", lambda *at: write_coco(*at, "runs", "x\\p{}.png"), ["red", "green"]),
}


def write_layout(name):
    pictures, place, write, _ = LAYOUTS[name]
    write_pictures(f"data/{pictures}", ALL)
    write(f"data/{place}", ALL)
    write_b()
    return [f"dataset.train_a=data/{pictures}"] if name == "ultralytics" else []


@pytest.mark.parametrize("name", LAYOUTS)
def test_labels_are_found_and_lie_on_their_objects(name):
    keys = write_layout(name)
    whole = loader(*keys, "dataset.image_size=[40,56]")
    settings = whole.config.dataset
    assert settings.annotations == f"data/{LAYOUTS[name][1]}" and whole.config.model.generator.label_weight == 1
    assert settings.classes == ("background", *LAYOUTS[name][3]) and whole.epoch_size == 8
    for index in ALL:
        number = int(Path(whole.describe(index)[0]).stem[1:])
        np.testing.assert_array_equal(whole.sample(index)["labels_a"][..., 0], truth(number))

    augmented = "dataset.data_loader={random_fit: true, random_fit_max_ratio: 2, random_flip: true, random_turn: true}"
    for sample in map(loader(*keys, "dataset.image_size=32", augmented).sample, range(12)):
        labels = sample["labels_a"][..., 0]
        is_clear = maximum_filter(labels, 3) == minimum_filter(labels, 3)
        is_clear[[0, -1]], is_clear[:, [0, -1]] = False, False
        np.testing.assert_array_equal(labels[is_clear], classes_seen(sample["a"])[is_clear])


def test_yolo_takes_its_names_from_the_yaml_and_files_as_windows_saves_them():
    keys = write_layout("ultralytics")
    Path("data/sim/data.yaml").write_text("names:\n  0: red\n  1: green\n")
    for file in Path("data/sim/labels/train").iterdir():
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n\r\n"))
    made = loader(*keys, "dataset.image_size=[40,56]")
    assert made.config.dataset.classes == ("background", "red", "green")
    np.testing.assert_array_equal(made.sample(0)["labels_a"][..., 0], classes_seen(made.sample(0)["a"]))


def test_masks_in_jpeg_mark_objects():
    write_pictures("data/trainA", ALL)
    write_masks("data/trainA_masks", ALL, ".jpg", (0, 255, 255))
    write_b()
    made = loader("dataset.image_size=[40,56]")
    assert made.config.dataset.classes == ("background", "object")
    np.testing.assert_array_equal(made.sample(0)["labels_a"][..., 0], classes_seen(made.sample(0)["a"]) > 0)


@pytest.mark.parametrize("place", ["trainB/labels", "trainB_labels", "labels/testA", "labels/real", "other_labels"])
def test_labels_of_other_pictures_with_the_same_names_are_not_taken(place):
    write_pictures("data/trainA", ALL)
    write_b()
    write_yolo(f"data/{place}", ALL)
    write_coco("data/annotations/val.json", ALL)
    Path("data/trainA/p1.txt").write_text("a caption of two boxes")
    assert loader().config.dataset.annotations is None


def write_folders(names, folder="data/trainA", each=6):
    for place, name in enumerate(names):
        for number in range(each):
            pixels = noise((16, 16), low=20 * place, high=20 * place + 19, seed=number)
            Image.fromarray(pixels).save(at(f"{folder}/{name}/{number}.png"))


@pytest.mark.parametrize("names", [["cat", "dog", "yak"], ["0", "1", "2"], ["class_0", "class_1", "class_2"]])
def test_class_folders_are_labels_and_no_class_is_held_out_whole(names):
    write_folders(names, each=20)
    write_b()
    made = loader("dataset.test_fraction=0.3", "dataset.screen=false")
    for index in range(10):
        assert set(made.sample(index)["labels_a"].ravel()) == {names.index(Path(made.describe(index)[0]).parent.name)}
    assert {Path(path).parent.name for [path] in files_of(made, "train") if "trainA" in path} == set(names)


@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [(["patient1", "patient2", "patient3"], []), (["17", "23", "40"], []), (["oslo", "bern"], ["rome", "riga"])],
)
def test_folders_of_cases_are_no_classes(of_a, of_b):
    write_folders(of_a)
    write_folders(of_b, "data/trainB") if of_b else write_b()
    assert loader().config.dataset.annotations is None


@pytest.mark.parametrize("are_in_order", [True, False])
def test_clips_with_names_like_classes_are_told_by_their_frames(are_in_order):
    write_b()
    for seed, name in enumerate(["beach", "city", "forest"]):
        scene = Image.fromarray(noise((6, 24, 3), seed=seed)).resize((192, 48), Image.BICUBIC)
        order = range(40) if are_in_order else np.random.default_rng(seed).permutation(40)
        for number, left in enumerate(order):
            scene.crop((2 * left, 0, 2 * left + 48, 48)).save(at(f"data/trainA/{name}/{number}.png"))
    made = loader("dataset.test_fraction=0.3", "dataset.screen=false")
    trained_on = {Path(path).parent.name for [path] in files_of(made, "train") if "trainA" in path}
    assert (bool(made.config.dataset.annotations), len(trained_on)) == ((False, 2) if are_in_order else (True, 3))


def test_auto_paints_labelled_drawings_unmirrored_and_never_labelled_measurements(resnet18):
    for number in range(24):
        rng, digit = np.random.default_rng(number), Image.new("L", (64, 64))
        ImageDraw.Draw(digit).line(rng.integers(8, 56, 8).tolist(), 255, 7)
        digit = digit.resize((32, 32), Image.BILINEAR)
        digit.save(at(f"data/trainA/{number % 2}/d{number}.png" if number < 16 else f"data/trainB/x{number}.png"))
    config = auto().config
    assert config.model.generator.model == "pretrained" and not config.model.generator.jitter
    assert not config.dataset.data_loader.random_flip and config.dataset.training_patch == (32, 32)
    for file in Path("data").rglob("*.png"):  # Now they are dim cells on a noisy ground.
        Image.fromarray(np.asarray(Image.open(file)) // 2 + noise((32, 32), high=20, seed=len(file.name))).save(file)
    assert auto().config.model.structure == "faithful"


def test_check_draws_the_labels_and_names_what_is_damaged_or_has_no_picture(capsys):
    write_layout("yolo")
    write_yolo("data/trainA/labels", [77])
    Path("data/trainA/labels/p3.txt").unlink()
    words = "check", "--config", TINY, "dataset.path=data", "dataset.image_size=32"
    assert command(*words) == 0
    warnings = capsys.readouterr().err
    assert (
        "have no picture: data/trainA/labels/p77.txt" in warnings and "no object: data/trainA/images/p3.png" in warnings
    )
    sheet = np.asarray(Image.open("experiments/tiny-check.png"))
    assert (sheet == (0, 74, 255)).all(axis=2).sum() > 500  # The first class's outline.

    Path("data/trainA/labels/p1.txt").write_text("0 0.5 0.5 0.1 0.1\n1 0.5 oops")
    Path("data/trainA/labels/p2.txt").write_text("0 20 20 10 10")
    assert command(*words) == 2
    warnings = capsys.readouterr().err
    assert "p1.txt: line 2 should be" in warnings and "p2.txt: has an object far outside" in warnings


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-20], "cannot be read as JSON"),
        (lambda text: text.replace('"file_name"', '"name"'), "'file_name' is missing"),
        (lambda text: text.replace('"bbox"', '"box"'), "p0.png: has a damaged annotation: 'bbox' is missing"),
        (lambda text: text.replace('"height": 40, "width": 56', '"height": 56, "width": 40'), "turned upright"),
        (lambda text: json.dumps(json.loads(text) | {"images": []}), "labels none of the pictures"),
    ],
    ids=range(5),
)
def test_a_damaged_coco_file_is_refused_by_name(change, message):
    write_layout("coco boxes")
    file = Path("data/trainA/_annotations.coco.json")
    file.write_text(change(file.read_text()))
    with pytest.raises(UsageError, match=message) as refusal:
        loader(f"dataset.annotations={file}")
    assert str(file) in str(refusal.value)


def test_a_mask_of_another_size_is_named_and_labels_can_be_turned_off():
    write_layout("masks")
    Image.new("L", (20, 20)).save("data/trainA/masks/p0.png")
    with pytest.raises(UsageError, match=r"masks/p0\.png: is 20×20, but its picture is 56×40"):
        loader()
    assert "labels_a" not in loader("dataset.annotations=null").sample(0)
    with pytest.raises(UsageError, match="label_weight needs labels"):
        loader("dataset.annotations=null", "model.generator.label_weight=1")
