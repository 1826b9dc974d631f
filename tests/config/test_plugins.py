"""Users' own files: what they can import, what is kept of them, and the keys that they ignore."""

import shutil
from pathlib import Path

import pytest
from support.launch import TOY, train

import cyclegan_runner as cr
from cyclegan_runner._internal.training.plugins.loading import load_plugin

pytestmark = pytest.mark.usefixtures("no_report")
CALLBACK = """
import json, keras, utils, helper
import models.networks as networks
from cyclegan_runner.base.callback import Callback
from lib.deep import DEPTH
from models.mine import WIDTH
from trainers.one_way_trainer import OneWayTrainer

class Mine(Callback):
    def on_step(self, trainer):
        from . import late
        from utils import OFFSET
        assert json.dumps and keras.Model and networks.resnet and OneWayTrainer
        trainer.scores["sum"] = helper.VALUE + DEPTH + WIDTH + late.VALUE + OFFSET
"""
BESIDE = {
    "helper.py": "from models.translator import l1\nVALUE = 1",
    "lib/__init__.py": "",
    "lib/deep.py": "import lib.deeper\nDEPTH = lib.deeper.DEPTH",
    "lib/deeper.py": "DEPTH = 10",
    "models/mine.py": "WIDTH = 100",
    "late.py": "VALUE = 1000",
    "utils.py": "OFFSET = 10000",
    "base.py": "",
}


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def test_a_plugin_imports_the_files_beside_it_and_the_run_keeps_them():
    never_run = dict.fromkeys(["json.py", "keras.py", "unused.py"], "raise SystemError")
    write("mine", {"my-plugin.py": CALLBACK, **BESIDE, **never_run})
    other = "import helper, cyclegan_runner as cr\nassert helper.VALUE == 'other'\nOther = cr.Callback"
    write("other", {"plugin.py": other, "helper.py": "VALUE = 'other'"})
    run = train("trainer.callbacks={a: {use: mine/my-plugin.py:Mine}, b: {use: other/plugin.py:Other}}", config=TOY)
    assert run.rows[-1]["eval/sum"] == 11111

    [kept] = run.path.glob("source/*/user")
    assert not (kept / "unused.py").exists() and load_plugin(f"{kept}/2/plugin.py:Other", "") is cr.Callback
    shutil.rmtree("mine")
    again = train(f"trainer.callbacks.a.use={kept}/my-plugin.py:Mine", "exp.name=again", config=TOY)
    assert again.rows[-1]["eval/sum"] == 11111


@pytest.mark.parametrize("packages", [{}, {"utils/__init__.py": "", "models/__init__.py": ""}])
def test_a_plugin_s_own_modules_come_before_ours_of_the_same_name(packages):
    plugin = "import models.networks\nfrom utils import config\nfrom utils.config import A\n"
    plugin += "value = lambda: (A, config.A, models.networks.B)"
    write(".", {"plugin.py": plugin, "utils/config.py": "A = 1", "models/networks.py": "B = 2", **packages})
    assert load_plugin("plugin.py:value", "")() == (1, 1, 2)


@pytest.mark.parametrize("own", ["utils.py", "utils/__init__.py"])
def test_a_short_name_that_the_plugin_s_own_module_hides_is_explained(own):
    write(".", {"plugin.py": "from utils.schema import Config", own: ""})
    with pytest.raises(cr.UsageError, match=rf"{own} hides .* Import cyclegan_runner.utils.schema instead"):
        load_plugin("plugin.py:Config", "")


def test_a_file_that_is_edited_between_two_runs_is_read_again():
    write(".", {"plugin.py": "import helper\nvalue = lambda: helper.VALUE", "helper.py": "VALUE = 1"})
    first = load_plugin("plugin.py:value", "")
    assert first() == 1 and load_plugin("plugin.py:value", "") is first
    write(".", {"helper.py": "VALUE = 2"})
    assert load_plugin("plugin.py:value", "")() == 2
