"""`--data` and `--minutes`: the recipe, the schedule, and what comes back."""

import json
import re
import time
from pathlib import Path

import nibabel
import numpy as np
import pytest
import yaml
from PIL import Image
from support.files import at, body, noise, write_nifti
from support.launch import TINY, TOY, Run, assert_identical, command, main, shared, train
from support.scans import write_pairs
from support.seeded import scene

import cyclegan_runner as cr
from cyclegan_runner._internal.services.cluster.devices import Gpu
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.errors import UsageError

QUICK = ["trainer.minutes=1"]  # Too short for scores, which would need a download.


def chosen(*overrides, data="data"):
    return get_data_loader(process_config("auto", overrides=[f"dataset.path={data}", *overrides])).config


def write_photos(related, side=64):
    for number in range(8):
        Image.fromarray(scene(side, number)).save(at(f"data/trainA/{number}.png"))
        Image.fromarray(255 - scene(side, number + (0 if related else 50))).save(at(f"data/trainB/{number}.png"))


def claim_gpu(card, monkeypatch):
    monkeypatch.setattr("cyclegan_runner._internal.training.survey.budget.training_gpus", lambda *_: [card])


def write_scans(root="scans"):
    for number in range(8):
        ct = np.roll(body(32, 4, core=900 + number), number - 4, axis=0)
        write_nifti(f"{root}/p{number}_CT.nii.gz", ct)
        write_nifti(
            f"{root}/p{number}_MR.nii.gz", np.int16((ct == 40) * (300 + 20 * number + noise(ct.shape, "int16") // 8))
        )


def test_equal_names_make_pairs_only_if_the_pictures_agree(resnet18):
    write_photos(related=True)
    model = chosen(*QUICK).model
    assert (model.structure, model.generator.model, model.generator.redraws) == ("pix2pix", "pretrained", True)
    write_photos(related=False)
    assert chosen(*QUICK).model.structure == "cyclegan"
    config = chosen(*QUICK, "model.structure=cut", "dataset.image_size=48", "trainer.batch_size=3")
    assert (config.model.structure, config.dataset.image_size, config.trainer.batch_size) == ("cut", 48, 3)


def test_no_epoch_of_a_realistic_paired_model_is_picked_by_its_error(resnet18):
    config = chosen(*QUICK, data=shared("datasets/facades"))
    assert config.model.generator.redraws and not config.evaluation.features
    assert (config.evaluation.freq, config.dataset.val_fraction) == (config.trainer.num_epochs, 0)


@pytest.mark.parametrize(
    ("side", "minutes", "crop", "window", "filters", "stages"),
    [
        (128, 1, 128, 96, 16, 3),
        (128, 10, 128, 96, 16, 3),
        (128, 60, 128, 96, 24, 4),
        (128, 600, 128, 96, 32, 4),
        (64, 60, 64, 48, 24, 3),
    ],
)
def test_a_look_s_networks_grow_with_the_time(resnet18, side, minutes, crop, window, filters, stages):
    write_photos(related=False, side=side)
    config = chosen(*QUICK, f"trainer.minutes={minutes}")
    generator, dataset = config.model.generator, config.dataset
    assert (config.model.structure, generator.model, config.model.discriminator.model) == (
        "cyclegan",
        *["pretrained"] * 2,
    )
    assert (dataset.image_size, dataset.data_loader.window, generator.filters, generator.stages) == (
        crop,
        window,
        filters,
        stages,
    )


def test_a_method_or_generator_of_the_user_s_choice_needs_no_download():
    write_photos(related=False)
    for key in ("model.structure=cyclegan", "model.generator.model=light"):
        model = chosen(*QUICK, key, "model.features=/no/such/folder").model
        assert (model.generator.model, model.discriminator.model) == ("light", "patchgan")


@pytest.mark.parametrize(
    ("card", "minutes", "crop", "precision"),
    [(Gpu(85, 9), 60, 256, "mixed_bfloat16"), (Gpu(17, 7), 5, 128, "float32"), (Gpu(4.3, 6), 60, 128, "float32")],
)
def test_the_recipe_follows_the_gpu_and_the_time(card, minutes, crop, precision, monkeypatch):
    write_photos(related=True, side=256)
    claim_gpu(card, monkeypatch)
    config = chosen(f"trainer.minutes={minutes}", "evaluation.freq=0")
    assert (config.dataset.image_size, config.trainer.precision) == (crop, precision)


@pytest.mark.parametrize(
    ("minutes", "slices", "patch"), [(60, 20, (16, 32, 32)), (5, 20, (5, 32, 32)), (60, 2, (32, 32))]
)
def test_regression_is_3d_given_a_gpu_time_and_slices(minutes, slices, patch, monkeypatch):
    write_pairs(shape=(32, 32, slices), cases=[("train", 2)])
    claim_gpu(Gpu(85, 9), monkeypatch)
    config = chosen(f"trainer.minutes={minutes}", "dataset.data_loader.type=paired")
    assert (config.model.structure, config.dataset.patch) == ("regression", patch)


def test_a_folder_of_scans_is_enough(capsys):
    write_scans()
    run = cr.train(data="scans", minutes=0.1, cpu=True)
    held = json.loads((run.path / "survey.json").read_text())["held_out"]
    assert run.path == Path("experiments/scans").absolute() and held["test"] and held["val"] != held["test"]
    assert command("translate", run.path, "scans", "--out", "out") == 0
    assert sorted(file.name for file in Path("out").glob("p*")) == [f"p{number}_MR.nii.gz" for number in range(8)]
    result, source = nibabel.load("out/p0_MR.nii.gz"), nibabel.load("scans/p0_MR.nii.gz")
    assert (result.shape, result.get_data_dtype()) == (source.shape, "int16") and (result.affine == source.affine).all()
    assert b"Synthetic CT" in result.header["descrip"].item() and result.get_fdata().min() >= -1024
    np.testing.assert_array_equal(cr.load(run)("scans/p0_MR.nii.gz")[..., 0], np.asarray(result.dataobj).T)

    scores = cr.evaluate(run)["a2b"]
    paired = {"mae", "l1", "psnr", "ssim", "correlation", "bias", "bone_dice"}
    assert scores.keys() >= {"verdict", "doubted_ratio", *paired, *(f"baseline_{name}" for name in paired)}
    assert scores["unit"] == "HU" and not {"kid_dinov2", "texture"} & scores.keys()
    assert (run.config.model.structure, run.config.dataset.neighbours, run.config.evaluation.metric) == (
        "regression",
        1,
        "mae",
    )
    assert cr.evaluate(run, config={"extends": "auto", "dataset": {"path": "scans"}})["a2b"] == scores


def test_the_few_images_that_a_run_scores_are_no_limit_for_evaluate(no_report):
    write_pairs("scans", cases=[("train", 1), ("test", 3)])
    keys = {"trainer.num_epochs": 1, "trainer.steps_per_epoch": 1, "model.structure": "regression"}
    run = cr.train(data="scans", overrides=keys | {"evaluation.max_images": 2, "evaluation.freq": 0}, cpu=True)
    assert len(cr.evaluate(run)["a2b"]["cases"]) == 3
    assert len(cr.evaluate(run, overrides={"evaluation.max_images": 2})["a2b"]["cases"]) == 2


@pytest.mark.parametrize("config", [TOY, pytest.param(TINY, marks=pytest.mark.slow)], ids=["toy", "cyclegan"])
def test_timing_the_steps_changes_no_bit_and_a_resume_keeps_their_number(config, no_report):
    def run(*overrides, **options):
        return train("trainer.num_epochs=2", *overrides, config=config, **options)

    timed = run("trainer.minutes=0.01", "exp.name=timed", "trainer.max_steps=1")
    steps = yaml.safe_load((timed.path / "config.yml").read_text())["trainer"]["steps_per_epoch"]
    with pytest.raises(UsageError, match="keeps the schedule"):
        run("trainer.minutes=9", "exp.name=timed", checkpoint="latest")
    run("trainer.minutes=0.01", "exp.name=timed", checkpoint="latest")
    assert_identical(timed.arrays("epoch-0002"), run(f"trainer.steps_per_epoch={steps}").arrays("epoch-0002"))
    with pytest.raises(UsageError, match="only one of the two"):
        run("trainer.minutes=1", "trainer.steps_per_epoch=5", "exp.name=both")


def test_a_resume_does_not_survey_again():
    write_scans()
    Path("mine.yml").write_text(f"extends: {TINY}\ndataset: {{path: scans, value_range: [-500, 500]}}")
    train("trainer.max_steps=1", config="mine.yml")
    Path("mine.yml").write_text(f"extends: {TINY}\ndataset: {{path: scans}}")
    write_nifti("scans/p9_MR.nii.gz", noise((64, 64, 2), "int16"), np.diag([9, 9, 30, 1]))
    first = json.loads(Path("experiments/tiny/survey.json").read_text())
    keys = get_data_loader(process_config("mine.yml", checkpoint="latest")).config.dataset
    assert keys.value_range == (-500, 500) and {"dataset.spacing": keys.spacing} in [c["keys"] for c in first["chosen"]]


@pytest.mark.slow
def test_all_ranks_get_the_master_s_choices_and_finish_in_time():
    write_scans()
    began = time.monotonic()
    said = main("--data", "scans", "--minutes", 2, ranks=2)
    assert 0.8 * 120 < time.monotonic() - began < 1.2 * 120
    epochs, steps = map(int, re.search(r"time for (\d+) epochs of (\d+) steps", said).groups())
    status = Run("experiments/scans").status
    assert said.count("Hounsfield") == 1 and (status["state"], status["epoch"]) == ("finished", epochs)
    assert 0.5 < status["step"] / (epochs * steps) < 2  # The later epochs' lengths follow the clock.


@pytest.mark.slow
def test_a_sweep_takes_a_folder():
    write_scans()
    main("sweep", "--data", "scans", "--minutes", 0.1, "exp.seed=0,1")
    runs = [Run(folder) for folder in Path("experiments/scans").glob("*seed*")]
    assert len(runs) == 2 and all("eval/a2b/psnr" in run.rows[-1] for run in runs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "channels"),
    [
        ("flowers", "cyclegan", 3),
        ("facades", "pix2pix", 3),
        ("mr-ct", "regression", 1),
        ("neurons", "regression", (13, 3)),
    ],
)
def test_public_data_sets_need_no_key(name, method, channels, resnet18):
    config = chosen(*QUICK, data=shared(f"datasets/{name}"))
    assert (config.model.structure, config.dataset.channels) == (method, channels)
