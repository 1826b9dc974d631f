"""The label loss in training, and the score that says whether the translations help."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.files import at, negating_model
from support.labelled import classes_seen, truth, write_b, write_pictures, write_yolo
from support.launch import TINY, Run, assert_identical, build, command, main, train

import cyclegan_runner as cr
from cyclegan_runner._internal.results.evaluation import label_scorer
from cyclegan_runner._internal.results.evaluation.labelled_crops import LabelledCrops
from cyclegan_runner._internal.services.step.update import training
from cyclegan_runner._internal.training.labelling import varied
from cyclegan_runner.base.rng import Rng

pytestmark = pytest.mark.usefixtures("no_report")
DATA = ["dataset.path=data", "dataset.image_size=[40,56]", "dataset.data_loader.random_fit_max_ratio=1"]
SEEING = f"model.losses.area.use={TINY.with_name('labels.py')}:area"


@pytest.fixture(autouse=True)
def _labelled(_in_an_empty_folder):
    write_pictures("data/trainA", range(8))
    write_yolo("data/trainA_labels", range(8))
    write_b()


def some_rng(count):
    return Rng(np.arange(2 * count, dtype=np.int32).reshape(count, 2))


def test_a_run_resumes_exactly_when_its_data_has_moved_and_a_loss_sees_labels_and_direction(monkeypatch):
    monkeypatch.setattr("cyclegan_runner.models._labeller._OFF_UNTIL", 0)
    run = train(*DATA, SEEING)
    assert {"loss/labels", "loss/labeller"} <= run.rows[0].keys()
    assert [row["loss/area"] for row in run.rows] == pytest.approx([11] * 6)
    alone = shutil.copytree(run.path / "checkpoints/epoch-0001", "alone")
    shutil.move("data", "moved")
    resumed = train("dataset.path=moved", "exp.name=again", checkpoint=alone)
    assert_identical(resumed.arrays("epoch-0002"), run.arrays("epoch-0002"))
    with pytest.raises(cr.UsageError, match=r"label_weight is 1\.0 in"):
        build("dataset.path=moved", "exp.name=off", "model.generator.label_weight=0", checkpoint=alone)


def test_the_loss_is_for_changing_the_answer_and_not_for_changing_the_look():
    trainer = build(*DATA, "trainer.num_epochs=1", "trainer.steps_per_epoch=150", "trainer.batch_size=2")
    trainer.step = lambda batch, rng: None
    trainer.train()
    batch = {name: np.stack([trainer.data_loader.sample(n)[name] for n in range(4)]) for name in ("a", "labels_a")}
    a = batch["b"] = batch["a"]

    def loss(translation, updates=800):
        with training(some_rng(4)):
            return float(trainer.model.keep_losses(batch | {"labeller_updates": updates}, a=translation)["labels"])

    swapped, erased = a[..., [1, 0, 2]], np.broadcast_to(a[:, :1, :1], a.shape)
    ghost = erased + 0.05 * (a - erased)
    assert loss(a) == 0 and loss(0.8 * a) < 0.3 and min(map(loss, (swapped, erased, ghost))) > 0.6
    assert loss(erased, 700) == pytest.approx(0.8 * loss(erased))
    # At first, objects are asked to stand out as they do in B, which here is A.
    assert loss(-a, 0) > 1.5 * loss(erased, 0) > 4 * loss(a, 0)


@pytest.mark.slow
def test_with_class_folders_the_network_learns_from_b_too_and_a_resume_is_exact(monkeypatch):
    monkeypatch.setattr("cyclegan_runner.models._labeller._OFF_UNTIL", 0)
    monkeypatch.setattr("cyclegan_runner.models._labeller._SURE", 0)
    for number, file in enumerate(sorted(Path("data/trainA").iterdir())):
        file.rename(at(f"data/trainA/{'cat' if number % 2 else 'dog'}/{file.name}"))
    run = train(*DATA, "dataset.annotations=data/trainA")
    assert run.rows[0]["loss/labeller_on_b"] == pytest.approx(np.log(2))  # It starts with no opinion.
    assert run.arrays("epoch-0002")["weights/labeller_balance/001"].all()
    again = train("exp.name=again", checkpoint=run.path / "checkpoints/epoch-0001")
    assert_identical(again.arrays("epoch-0002"), run.arrays("epoch-0002"))


@pytest.mark.slow
@pytest.mark.parametrize("method", "fastcut cut faithful neighbours projected painter".split())
def test_every_unpaired_method_has_the_loss(method, resnet18, monkeypatch):
    monkeypatch.setattr("cyclegan_runner.models._labeller._OFF_UNTIL", 0)
    keys = ["model.generator.blocks=5"] * ("cut" in method)
    size = ["dataset.image_size=32", "trainer.num_epochs=1", "dataset.data_loader.random_fit_max_ratio=1"]
    rows = train("dataset.path=data", f"model.structure={method}", *size, *keys, SEEING).rows
    assert all(row["loss/labels"] >= 0 for row in rows) and np.mean([row["loss/area"] for row in rows]) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("devices", [{"ranks": 2}, {}], ids=["horovod", "xla"])
def test_two_ranks_and_xla_give_the_labeller_s_losses(devices):
    xla = [] if devices else ["trainer.jit=true", "trainer.batch_size=2"]
    main("--config", TINY, *DATA, "exp.name=other", *xla, **devices)
    rows = train(*DATA, "trainer.batch_size=2").rows, Run("experiments/other").rows
    one, other = ([row["loss/labeller"] for row in each] for each in rows)
    np.testing.assert_allclose(one, other, rtol=1e-3 if devices else 0.2)


def test_the_jitter_moves_the_labels_along():
    labels = np.stack([truth(number) for number in range(16)]).astype(np.int32)[..., None]
    images = np.float32([[-1, -1, 0], [1, -1, 0], [-1, 1, 0]])[labels[..., 0]]
    moved, moved_labels = map(np.asarray, varied(images, labels, some_rng(16)))
    assert (moved_labels != labels).mean() > 0.1
    assert (classes_seen(moved - moved.mean(axis=(1, 2), keepdims=True) - 0.4) == moved_labels[..., 0]).mean() > 0.95


def test_the_verdict_follows_the_labels(monkeypatch, capsys):
    """B is A's negative, so the negating model helps, and the originals do not."""
    monkeypatch.setattr(label_scorer, "STEPS", 40)
    write_pictures("data/testA", range(20, 24))
    write_pictures("plain", range(30, 36))
    write_yolo("data/testB/labels", range(30, 36))
    for number in range(30, 36):
        Image.fromarray(255 - np.asarray(Image.open(f"plain/p{number}.png"))).save(
            at(f"data/testB/images/p{number}.png")
        )
    run = train(*DATA, "trainer.num_epochs=1", "evaluation.features=null")
    card = cr.load(run.path).card.entries
    card = {key: value for key, value in card.items() if key not in ("source", "target")}
    negating_model(name=run.path / "models/final/a2b.keras", **card)
    scores = cr.evaluate(run.path)
    there = scores["a2b"]
    assert (there["judged_by"], there["verdict"], there["unit"]) == ("label_miou", "better", "%")
    assert there["label_miou"] > 80 > 50 > max(there["input_label_miou"], there["simple_label_miou"])
    assert "as training data" in there["sentence"] and "on 6 labelled test images" in there["sentence"]
    assert scores["b2a"]["judged_by"] == "texture"
    assert command("compare", run.path, "--test") == 0 and "plain jitter" in capsys.readouterr().out


def test_accuracy_and_mean_iou_against_counts_by_hand():
    labels = np.int32([[[0, 1], [1, -1]]]).repeat(4, 1).repeat(4, 2)[..., None]
    logits = np.eye(3)[[[[0, 0], [1, 2]]]]
    dense, whole = (LabelledCrops(labels, labels, ("a", "b", "c"), each) for each in (False, True))
    assert label_scorer._mean_iou(label_scorer._counts(logits, dense)[0]) == 50  # Each class has one of two.
    assert label_scorer._accuracy(label_scorer._counts(logits, whole)[0]) == 100
