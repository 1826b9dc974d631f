"""A launch has one `Dataset`: it is listed once, its headers are read once, and all splits have one layout."""

import os
import stat
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.files import at, loader, noise, write_nifti
from support.launch import PAIRS, ROOT, TINY, command, train
from support.scans import write_pairs

from cyclegan_runner._internal.services.dataset import profile
from cyclegan_runner._internal.services.pictures.formats import opening


def counted(monkeypatch, module, name, key):
    counts, function = Counter(), getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: counts.update([key(*given)]) or function(*given))
    return counts


@pytest.mark.parametrize("how", ["train", "check"])
def test_each_folder_is_listed_once_and_each_volume_opened_and_profiled_once(how, monkeypatch, no_report):
    write_pairs()
    listed = counted(monkeypatch, os, "scandir", lambda path=".": isinstance(path, int) or Path(path).name)
    opened = counted(monkeypatch, opening, "_reader_for", lambda path, _: str(path))
    sampled = counted(monkeypatch, profile, "sample_of", lambda reader: str(reader.path))
    config, keys = TINY.with_name("tiny-regression.yml"), ["evaluation.freq=1", "trainer.num_epochs=1"]
    train(*keys, config=config) if how == "train" else command("check", "--config", config, *keys)
    assert {listed[f"{split}{domain}"] for split in ("train", "val", "test") for domain in "AB"} == {1}
    assert len(opened) == 12 and set(opened.values()) == {1} and len(sampled) == 6 and set(sampled.values()) == {1}


@pytest.mark.parametrize("splits", [("Train", "Val", "Test"), ("train", "val", "test")])
def test_all_splits_have_the_training_split_s_layout(splits):
    for seed, split in enumerate(splits):
        for name, values in (("input", noise((16, 16, 3), seed=seed)), ("target", noise((16, 16, 3), seed=9 - seed))):
            Image.fromarray(values).save(at(f"data/{split}/{name}/1.png"))
    made = loader("dataset.data_loader.type=paired", "exp.auto=true", "model.structure=pix2pix", "evaluation.freq=0")
    for seed, split in enumerate(("val", "test"), 1):
        [given], [truth] = made.held_out(split).values()
        np.testing.assert_allclose((given + 1) * 127.5, noise((16, 16, 3), seed=seed), atol=0.01)
        np.testing.assert_allclose((truth + 1) * 127.5, noise((16, 16, 3), seed=9 - seed), atol=0.01)


def test_single_test_pictures_beside_paired_folders_are_named_and_not_cut(capsys):
    for seed, folder in enumerate(("trainA", "trainB", "test")):
        Image.fromarray(noise((16, 16, 3), seed=seed)).save(at(f"data/{folder}/1.png"))
    assert not loader("dataset.data_loader.type=paired").held_out("test")
    assert "go unused: test/1.png" in capsys.readouterr().err


def test_privacy_and_permissions_see_the_regions(no_report):
    """The pairs are the demo's, so only the regions can make the run private."""
    for file in (ROOT / "datasets/demo/testA").iterdir():
        Image.fromarray(np.full((64, 64), 255, "uint8")).save(at(f"regions/{file.name}"))
    os.chmod("regions", 0o700)
    run = train(*PAIRS, "dataset.regions=regions", "dataset.data_loader.type=paired", "trainer.max_steps=1")
    assert "private: true" in (run.path / "config.yml").read_text() and not stat.S_IMODE(run.path.stat().st_mode) & 0o77


def test_a_subclass_of_the_paired_loader_is_scored_on_whole_cases(no_report):
    write_pairs()
    Path("mine.py").write_text(
        "from cyclegan_runner.data_loader.paired_dataloader import PairedDataLoader\n"
        "class Mine(PairedDataLoader):\n    def __init__(self, config):\n        super().__init__(config)\n"
    )
    keys = [
        "dataset.channels=1",
        "dataset.value_range=[-1000,1000]",
        "evaluation.metric=mae",
        "evaluation.features=null",
    ]
    config, keys = TINY.with_name("tiny-regression.yml"), [*keys, "evaluation.freq=2", "dataset.spacing=1"]
    ours = train(*keys, "dataset.crops_per_image=1", config=config)
    mine = train(*keys, "exp.name=mine", "dataset.data_loader.type=mine.py:Mine", config=config)
    assert mine.rows[-1]["eval/a2b/mae"] == ours.rows[-1]["eval/a2b/mae"]


def test_scans_with_other_fields_of_view_get_one_scale():
    for domain, mm in (("A", 4), ("B", 8)):
        voxels = np.zeros((32, 32, 4), "int16")
        body = slice(16 - 32 // mm, 16 + 32 // mm)  # 64 mm wide in both.
        voxels[body, body] = noise(voxels[body, body].shape, "int16", 800, 1000)
        write_nifti(f"data/train{domain}/1.nii.gz", voxels, np.diag([-mm, -mm, 8, 1.0]))
    widths = [(image > -0.9).any(axis=0).sum() for image in loader().sample(0).values()]
    assert widths == [8, 8]
