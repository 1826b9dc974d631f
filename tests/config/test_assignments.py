"""What a program assigns to the DotMap counts as an override, whenever it does so."""

import copy
import pickle

import pytest
from dotmap import DotMap
from hypothesis import given, settings
from hypothesis import strategies as st
from support.launch import PLUGINS, TINY, TOY, Run, assert_identical

from cyclegan_runner.model_trainer_builder import build_model_and_trainer, get_data_loader
from cyclegan_runner.utils.config import process_config, typed
from cyclegan_runner.utils.errors import UsageError

pytestmark = pytest.mark.usefixtures("no_report")
# Some of these equal what the DotMap shows already, and must still win over the defaults of the others.
CHOICES = {
    "dataset.name": ["maps", "horse2zebra"],
    "dataset.image_size": [64, 256],
    "trainer.num_epochs": [10, 200],
    "trainer.decay_start_epoch": [3, 100],
    "model.structure": ["cyclegan", "cut", "fastcut", "pix2pix"],
    "model.generator.model": ["resnet", "light", "unet"],
    "model.generator.blocks": [2, 9],
}


def assign(config, key, value):
    *sections, name = key.split(".")
    for section in sections:
        config = config[section]
    setattr(config, name, value)


def train(config):
    trainer = build_model_and_trainer(config, get_data_loader(config))[1]
    trainer.train()
    return trainer


@settings(max_examples=60)
@given(
    st.fixed_dictionaries({}, optional={key: st.sampled_from(values) for key, values in CHOICES.items()}),
    st.sampled_from([lambda config: config, copy.deepcopy, lambda config: pickle.loads(pickle.dumps(config))]),
)
def test_assigning_is_overriding(values, handed_on):
    config = process_config("horse2zebra")
    for key, value in values.items():
        assign(config, key, value)
    overrides = [f"{key}={value}" for key, value in values.items()]
    assert typed(handed_on(config)) == typed(process_config("horse2zebra", overrides=overrides))


def test_the_builders_write_the_planned_values_back():
    config = process_config("horse2zebra")
    config.dataset.name, config.trainer.num_epochs, config.model.structure = "demo", 8, "fastcut"
    assert get_data_loader(config).epoch_size == 336 - 34  # A scored run holds out a tenth.
    assert (config.dataset.path, config.trainer.decay_start_epoch) == ("datasets/demo", 6)
    assert config.model.generator.nce_weight == 10 and config.exp.source_dir
    assert [key for key in config if key.startswith("_")] == ["_launch"]

    config.trainer.num_epochs, config.model.structure = 4, "cyclegan"  # What was written back is still a default.
    assert (typed(config).trainer.decay_start_epoch, typed(config).model.generator.nce_weight) == (2, 1)


def test_removing_a_key_removes_it_on_a_resume_too():
    with_callback = [f"trainer.callbacks.hash.use={PLUGINS}:WeightsHash", "trainer.max_steps=1"]
    train(process_config(TOY, overrides=with_callback))
    for checkpoint in (0, "latest"):
        config = process_config(TOY, checkpoint=checkpoint, overrides=[*with_callback, "exp.if_exists=archive"])
        config.trainer.callbacks = DotMap()
        assert not get_data_loader(config).config.trainer.callbacks


def test_one_config_serves_many_runs():
    config = process_config(TOY)
    first = train(config)
    assert get_data_loader(config).epoch_size == 10
    with pytest.raises(UsageError, match="this trainer has been run"):
        first.train()
    with pytest.raises(UsageError, match="already holds a run"):
        train(config)

    config.exp.name = "second"
    train(config)
    assert_identical(Run("experiments/second").arrays("epoch-0002"), Run("experiments/toy").arrays("epoch-0002"))
    for other in (copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        other.exp.name, other.exp.if_exists, other.trainer.num_epochs = "third", "archive", 1
        assert train(other).config.trainer.decay_start_epoch == 0.5
    assert config.exp.name == "second"


def test_a_config_with_auto_goes_on_from_where_it_stopped():
    config = process_config(TOY, checkpoint="auto")
    for last_step in (2, 5, None):
        config.trainer.max_steps = last_step
        assert train(config).progress.step == (last_step or 6)
    assert [row["step"] for row in Run("experiments/toy").rows] == [1, 2, 3, 4, 5, 6]


def test_assigning_between_the_builders(capsys):
    config = process_config(TINY)
    loader = get_data_loader(config)
    config.trainer.num_epochs = 6
    assert build_model_and_trainer(config, loader)[1].config.trainer.decay_start_epoch == 3
    assert not capsys.readouterr().err
    config.dataset.data_loader.random_flip = False
    build_model_and_trainer(config, loader)
    assert "the loader was made with other dataset keys" in capsys.readouterr().err
