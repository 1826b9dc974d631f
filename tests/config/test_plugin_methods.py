"""A user's `Method` gets all that a built-in one does: networks, defaults, checks, a recipe, scores and a resume."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.launch import ROOT, TINY, assert_identical, build, command, main, train
from support.scans import write_pairs

import cyclegan_runner as cr
from cyclegan_runner._internal.ground.methods.table import METHODS

pytestmark = pytest.mark.usefixtures("no_report")
EXAMPLE = ROOT / "examples/edge_keeper.py"
EDGES = [f"model.structure={EXAMPLE}:EDGES", "trainer.fake_pool_size=50"]
LIKE_OURS = """
import cyclegan_runner as cr
from cyclegan_runner.models.regression import Regression
from cyclegan_runner.trainers.regression_trainer import RegressionTrainer

MINE = cr.Method(
    Regression,
    RegressionTrainer,
    defaults={"model.generator.model": "plain_unet", "model.generator.optimizer": "conv_muon", "trainer.batch_size": 8}
    | {"model.generator.lr": 0.001, "model.generator.beta1": 0.9, "model.generator.beta2": 0.99},
    derived_defaults=lambda config: {"model.generator.uncertainty_weight": 0.02},
    keys=("model.generator.uncertainty_weight",),
    needs_pairs=True,
    takes_slabs=True,
    is_adversarial=False,
    predicts_values=True,
)
"""


def test_it_trains_resumes_exactly_and_is_used_without_its_file(capsys):
    shutil.copy(EXAMPLE, "mine.py")
    run = train("model.structure=mine.py:EDGES", EDGES[1])
    stored = cr.open_run(run.path).config.model
    assert (stored.options, stored.generator.model, stored.generator.blocks) == ({"edge_weight": 10}, "light", 1)
    assert run.rows[-1]["loss/edges"] > 0 and "warning" not in capsys.readouterr().err
    last, trainer = run.arrays("epoch-0002"), build(config=None, checkpoint=run.path / "checkpoints/epoch-0001")
    trainer.train()
    assert_identical(run.arrays("epoch-0002"), last)
    Path("mine.py").unlink()
    assert cr.load(run.path)(np.zeros((16, 16, 3), "uint8")).shape == (16, 16, 3) and command("compare", run.path) == 0


def test_with_a_built_in_method_s_record_it_gives_that_method_s_run():
    write_pairs()
    Path("mine.py").write_text(LIKE_OURS)
    keys, config = ["dataset.neighbours=1", "evaluation.freq=2"], TINY.with_name("tiny-regression.yml")
    ours, mine = (
        train(*keys, config=config),
        train(*keys, "model.structure=mine.py:MINE", "exp.name=mine", config=config),
    )
    assert_identical(mine.arrays("epoch-0002"), ours.arrays("epoch-0002"))
    assert mine.rows[-1]["eval/a2b/mae"] == ours.rows[-1]["eval/a2b/mae"]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("model.options.edge_wieght=1", "Did you mean edge_weight"),
        ("model.options.edge_weight=-1", "must not be negative"),
        ("dataset.neighbours=1", "works on flat images"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(key, message):
    with pytest.raises(cr.UsageError, match=message):
        build(*EDGES, key)
    assert not Path("experiments").exists()


def test_a_key_of_another_method_is_pointed_out(capsys):
    assert command("check", "--config", TINY, *EDGES, "model.generator.recons_weight=1") == 0
    assert "model.generator.recons_weight has no effect" in capsys.readouterr().err


def test_auto_takes_its_recipe():
    said = main("--data", ROOT / "datasets/demo", "--minutes", 1, EDGES[0], "--print-config")
    config = yaml.safe_load(said[said.index("exp:") :])
    assert (config["model"]["generator"]["filters"], config["trainer"]["batch_size"]) == (16, 4)


@pytest.mark.slow
def test_a_sweep_over_its_own_key():
    main("sweep", "--config", TINY, *EDGES, "model.options.edge_weight=1,2", "evaluation.freq=0")
    assert len(list(Path("experiments/tiny").glob("*/models/final/a2b.keras"))) == 2


def test_no_code_goes_by_a_method_s_name():
    names = "|".join(METHODS)
    tested = re.compile(rf"structure (==|!=|in|not in) \(?\"({names})\"")
    folders = ("cyclegan_runner/_internal", "base", "data_loader", "models", "trainers")
    assert not [path for name in folders for path in (ROOT / name).rglob("*.py") if tested.search(path.read_text())]
