"""`evaluate` and `--print-model` run on one device, whatever the run or the flags have."""

import shutil
from pathlib import Path

import pytest
import yaml
from support.launch import FIXTURE_RUN, TOY, command

import cyclegan_runner as cr
from cyclegan_runner._internal.entry.commands.print_flags import print_model
from cyclegan_runner.utils.config import process_config

TELLS_ITS_DEVICES = """
import cyclegan_runner as cr

class Loader(cr.BaseDataLoader):
    epoch_size = sample = None

    def __init__(self, config):
        raise cr.UsageError(f"horovod {config.trainer.use_horovod}, {config.trainer.n_gpus} device(s)")
"""
LOADER = {"dataset.data_loader.type": "tells.py:Loader"}


@pytest.fixture(autouse=True)
def plugin():
    Path("tells.py").write_text(TELLS_ITS_DEVICES)


def test_evaluate_tells_a_plugin_of_one_device():
    run = Path(shutil.copytree(FIXTURE_RUN, "run"))
    stored = yaml.safe_load((run / "config.yml").read_text())
    stored["trainer"] |= {"use_horovod": True, "n_gpus": 4}
    (run / "config.yml").write_text(yaml.safe_dump(stored))
    with pytest.raises(cr.UsageError, match="horovod False, 1 device"):
        cr.evaluate(run / "models/final/a2b.keras", LOADER)


@pytest.mark.parametrize("devices", [{"gpus": 4}, {"use_horovod": True}])
def test_print_model_tells_a_plugin_of_one_device(devices):
    config = process_config(TOY, **devices, overrides=["dataset.data_loader.type=tells.py:Loader"])
    with pytest.raises(cr.UsageError, match="horovod False, 1 device"):
        print_model(config)


def test_evaluate_names_the_config_that_has_a_mistake(capsys):
    wrong = {"exp": {"name": "other"}, "dataset": {"name": "demo", "image_size": 0}}
    Path("other.yml").write_text(yaml.safe_dump(wrong))
    assert command("evaluate", FIXTURE_RUN, "--config", "other.yml") == 2
    assert "other.yml: dataset.image_size" in capsys.readouterr().err
    with pytest.raises(cr.UsageError, match=r"the config dict: dataset\.image_size"):
        cr.evaluate(FIXTURE_RUN, config=wrong)
