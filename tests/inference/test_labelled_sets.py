"""A labelled set goes into `translate`, and a labelled set comes out."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from support.files import negating_model, translate
from support.labelled import SHAPE, truth, write_coco, write_masks, write_pictures, write_yolo
from support.launch import TINY, command, train

import cyclegan_runner as cr

SOME = range(3)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    plugin, folder = TINY.with_name("second_inputs.py"), tmp_path_factory.mktemp("noisy")
    keys = f"model.generator.model={plugin}:noisy", "trainer.num_epochs=1", "trainer.steps_per_epoch=1"
    return train(*keys, f"exp.experiment_dir={folder}").path


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def write_everything():
    for split, numbers in (("train", SOME), ("val", [1, 5])):
        write_pictures(f"set/images/{split}", numbers)
        write_yolo(f"set/labels/{split}", numbers)
        write_masks(f"set/masks/{split}", numbers, "_mask.png")
        write_coco(f"set/annotations/{split}.json", numbers, "runs")
    Path("set/data.yaml").write_text("# Mine\ntrain: train.txt\nval: images/val\nnames: [red, green]\n")
    Path("set/train.txt").write_text("\r\n".join(f"./images/train/p{number}.png" for number in SOME))


def test_only_the_pictures_change():
    negating_model()
    write_everything()
    before = tree("set")
    with open("set/labels/train.cache", "wb") as cache:
        np.save(cache, np.array({"hash": 1}))
    translate("set")
    after = tree("out")
    assert after.keys() == before.keys()
    assert {name for name in before if before[name] != after[name]} == {name for name in before if "images/" in name}
    np.testing.assert_array_equal(
        Image.open("out/images/val/p5.png"), 255 - np.asarray(Image.open("set/images/val/p5.png"))
    )
    translate("set", "--skip-existing")
    assert tree("out") == after
    written = cr.load("model.keras").save("set", "python")
    assert tree("python") == after and len(written) == 5


def test_labels_that_are_closed_to_others_stay_so():
    negating_model()
    write_everything()
    Path("set/annotations/train.json").chmod(0o600)
    translate("set")
    assert not Path("out/annotations/train.json").stat().st_mode & 0o077


def test_names_stay_true_with_another_format_and_variants(noisy):
    write_everything()
    assert command("translate", noisy, "set", "--out", "out", "--format", "jpg", "--variants", 2) == 0
    before, after = tree("set"), tree("out")
    names = [f"p{number}_{variant}" for number in SOME for variant in (1, 2)]
    assert after["train.txt"].decode().split() == [f"./images/train/{name}.jpg" for name in names]
    for name in names:
        assert f"images/train/{name}.jpg" in after
        assert after[f"labels/train/{name}.txt"] == before[f"labels/train/{name[:2]}.txt"]
        assert after[f"masks/train/{name}_mask.png"] == before[f"masks/train/{name[:2]}_mask.png"]
    assert len(after) == 3 * 10 + 4 and after["data.yaml"] == before["data.yaml"]
    coco = COCO("out/annotations/train.json")
    assert sorted(each["file_name"] for each in coco.imgs.values()) == [f"{name}.jpg" for name in names]
    assert len(coco.anns) == 12
    for image in coco.imgs.values():
        drawn = sum(coco.annToMask(each) * each["category_id"] // 10 for each in coco.imgToAnns[image["id"]])
        np.testing.assert_array_equal(drawn, truth(int(image["file_name"][1])))


@pytest.mark.parametrize("form", ["polygons", "runs"])
def test_sizes_stay_true_with_a_model_that_enlarges(form):
    negating_model(enlarge=2)
    write_pictures("set/images", SOME)
    write_masks("set/masks", SOME)
    write_coco("set/coco.json", SOME, form)
    translate("set", "--format", "webp")
    coco, twice = COCO("out/coco.json"), truth(0).repeat(2, 0).repeat(2, 1)
    image, [red, _] = coco.imgs[1], coco.imgToAnns[1]
    assert Image.open(f"out/images/{image['file_name']}").size == (image["width"], image["height"]) == (112, 80)
    np.testing.assert_array_equal(Image.open("out/masks/p0.png"), twice)
    np.testing.assert_array_equal(coco.annToMask(red), twice == 1)
    assert red["area"] == red["bbox"][2] * red["bbox"][3] == (twice == 1).sum()


@pytest.mark.parametrize("root", ["{}", "../datasets/set  # Where it lies", "'set'"])
def test_no_path_leads_back_to_the_originals(root):
    negating_model()
    write_everything()
    Path("set/data.yaml").write_text(f"path: {root.format(Path('set').absolute())}\ntrain: train.txt\nnames: [a, b]\n")
    Path("set/train.txt").write_text(f"{Path('set').absolute()}/images/train/p0.png\n")
    translate("set")
    assert yaml.safe_load(Path("out/data.yaml").read_text())["path"] == str(Path("out").absolute())
    assert Path("out/train.txt").read_text() == f"{Path('out').absolute()}/images/train/p0.png\n"


def test_faults_are_named_and_a_failed_picture_leaves_no_label(capsys):
    negating_model()
    write_everything()
    Path("set/images/train/p2.png").write_bytes(b"\x89PNG")
    Path("set/labels/train/p0.txt").write_text("0 0.5")
    write_yolo("set/labels/train", [9])
    translate("set", status=1)
    errors, after = capsys.readouterr().err, tree("out")
    assert "no picture: set/labels/train/p9.txt" in errors and "damaged: set/labels/train/p0.txt: line 1" in errors
    assert not [name for name in after if "p2" in name] and after["labels/train/p0.txt"] == b"0 0.5"
    assert [each["id"] for each in json.loads(after["annotations/train.json"])["images"]] == [1, 2]
    assert b"p2" not in after["train.txt"]


@pytest.mark.parametrize(
    "words", [["--out", "set", "--format", "jpg"], ["more", "--out", "out"], ["--out", "out", "--uncertainty"]]
)
def test_what_would_spoil_a_set_is_refused(words, capsys):
    negating_model()
    write_everything()
    write_pictures("more", [7])
    before = tree("set")
    assert command("translate", "model.keras", "set", *words) == 2 and "labelled set" in capsys.readouterr().err
    assert tree("set") == before and not Path("out").exists()


def test_a_folder_that_is_no_labelled_set_gives_only_pictures():
    negating_model()
    write_pictures("faces/mask", SOME)
    write_pictures("faces", SOME)
    Path("faces/p0.txt").write_text("At home")
    Path("faces/p0.png.json").write_text('{"latitude": 52.1}')
    translate("faces")
    assert sorted(tree("out")) == [f"{folder}p{number}.png" for folder in ("mask/", "") for number in SOME]
    assert (
        np.asarray(Image.open("out/mask/p0.png")).shape == (*SHAPE, 3)
        and tree("out")["mask/p0.png"] == tree("out")["p0.png"]
    )
