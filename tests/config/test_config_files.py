"""Configs as people type and save them."""

import json
import operator
import re
import time
from pathlib import Path

import pytest
import yaml
from dotmap import DotMap
from hypothesis import given, settings
from hypothesis import strategies as st
from support.launch import CAPPED_PYTHON, ROOT, main

from cyclegan_runner._internal.ground.config.cautions import keys_without_effect
from cyclegan_runner._internal.ground.config.files import shipped_configs
from cyclegan_runner._internal.ground.config.syntax import to_yaml
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config, typed
from cyclegan_runner.utils.errors import UsageError

BASE = "exp:\n  name: run\ndataset:\n  name: demo\n"


def load(text, *overrides, name="mine.yml", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return process_config(name, False, 1, 0, overrides=overrides)


def test_the_defaults_are_the_paper_s():
    config = load(BASE)
    generator, trainer = config.model.generator, config.trainer
    assert isinstance(config, DotMap) and config.dataset.path == "datasets/demo"
    assert (generator.blocks, generator.lr, generator.beta1, generator.recons_weight) == (9, 2e-4, 0.5, 10)
    assert (trainer.num_epochs, trainer.decay_start_epoch, trainer.fake_pool_size) == (200, 100, 50)
    assert load(BASE, "dataset.image_size=[128, 512]").model.generator.blocks == 6
    assert load(BASE, "model.structure=pix2pix").dataset.data_loader.type == "paired"


@pytest.mark.parametrize("path", shipped_configs(), ids=lambda path: path.stem)
def test_shipped_configs_load_by_bare_name(path):
    config = typed(process_config(path.stem, overrides=["exp.name=x"]))
    assert not list(keys_without_effect(config, built_in_method(config.model.structure)))


def test_extends_and_overrides():
    Path("base.json").write_text(
        '{\n\t"dataset": {"path": "/data"},\n\t"trainer" : {"batch_size": 2, "num_epochs": 1e1}}'
    )
    config = load("extends: base.json\nexp: {name: x}\ntrainer: {batch_size: 3}", "trainer.log_every=7")
    assert (config.trainer.batch_size, config.trainer.num_epochs, config.trainer.log_every) == (3, 10, 7)
    assert load("extends: base.json\n" + BASE).dataset.path == "datasets/demo"
    assert load(BASE, "dataset.path=/other").dataset.name is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings_and_line_ends(encoding):
    text = "exp:\r\n  name: café\r\n  experiment_dir: ~/runs\r\nmodel: {generator: {lr: 2e-4}}\r\n"
    config = load(text, encoding=encoding)
    assert (config.exp.name, config.exp.experiment_dir) == ("café", str(Path.home() / "runs"))
    assert config.model.generator.lr == 0.0002


@pytest.mark.parametrize("name", ["2024", "1.10", "007", "1e3", "no", "2026-01-02", "12:30"])
def test_a_name_stays_as_typed(name):
    assert load(f"exp:\n  name: {name}").exp.name == load(BASE, f"exp.name={name}").exp.name == name


def test_values_that_yaml_would_misread():
    assert load(BASE, "trainer.num_epochs=010").trainer.num_epochs == 10
    assert load(BASE, "exp.name=run #2").exp.name == "run #2"
    merged = load(BASE + "model:\n  generator: &both {lr: 1e-3}\n  discriminator: {<<: *both, filters: 8}\ntrainer:\n")
    assert (merged.model.discriminator.lr, merged.model.discriminator.filters) == (1e-3, 8)


@settings(max_examples=15)
@given(st.text(min_size=1, max_size=12), st.floats(1e-9, 1e3))
def test_a_saved_config_reads_back_the_same(text, lr):
    resolved = typed(load(BASE, f"model.generator.lr={lr}")).model_dump(mode="json")
    resolved["model"]["options"] = {"note": text, "a.b": [text, lr]}
    assert typed(load(to_yaml(resolved))).model_dump(mode="json") == resolved
    assert typed(load(json.dumps(resolved), name="mine.json")).model_dump(mode="json") == resolved
    assert yaml.safe_load(to_yaml(resolved)) == resolved


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "trainer: {batchsize: 2}", "mine.yml: unknown key trainer.batchsize. Did you mean trainer.batch_size?"),
        (BASE + "model: {lr: 1}", "Did you mean model.generator.lr?"),
        (BASE + "trainer: {batch_size: 0}", "trainer.batch_size is 0: expected greater than or equal to 1"),
        (BASE + "trainer: {batch_size: yes}", "trainer.batch_size is True: expected a number"),
        (BASE + "trainer: {precision: mixed_float}", "Did you mean mixed_float16?"),
        (BASE + "model: {generator: {lr: nan}}", "model.generator.lr is 'nan'"),
        (BASE + "trainer: 5", "trainer is a section"),
        (BASE + "trainer:\n\tbatch_size: 2", "line 6: YAML does not allow a tab"),
        (BASE + "exp:\n  seed: 1", "line 5: exp is also set on line 1"),
        (BASE + "  value_range: [5, 1]", "low below high"),
        (BASE + "  channels: !!python/object:os.system x", "is not supported"),
        ("dataset: {name: demo}", "exp.name is missing"),
        ("extends: mine.yml", "goes in a circle"),
        ("extends: horse2zebr", "Did you mean horse2zebra?"),
        ("- a\n- b", "should hold sections"),
        *((f"exp: {{name: '{name}'}}", "a folder's name") for name in ("../up", "/tmp/x", "..", "a\\b", " x")),
    ],
)
def test_mistakes_name_the_cause(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(text)


def test_json_keeps_names_as_typed_and_explains_mistakes():
    assert load('{"exp.name": 1.10}', name="mine.json").exp.name == "1.10"
    with pytest.raises(UsageError, match="too deeply"):
        load('{"model.options.a": ' + "[" * 99 + "]" * 99 + "}", name="mine.json")
    with pytest.raises(UsageError, match="exp is set twice"):
        load('{"exp": {"name": "a"},\n"exp": {}}', name="mine.json")
    with pytest.raises(UsageError, match="line 2: not valid JSON"):
        load('{"exp": {"name": "a"},\n}', name="mine.json")


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))


@pytest.mark.parametrize("text", [ALIASES, "a: &a [*a]", "a: " + "[" * 5000, "#" * 300_000], ids=range(4))
def test_bombs_are_refused_quickly(text):
    began = time.process_time()
    with pytest.raises(UsageError, match=r"expands to|too deeply|too large"):
        load(text)
    assert time.process_time() - began < 3


def test_an_alias_bomb_is_refused_within_a_memory_cap():
    Path("bomb.yml").write_text(ALIASES)
    assert "expands to" in main("--config", "bomb.yml", program=[*CAPPED_PYTHON, ROOT / "main.py"], expected=2)


def test_a_program_s_assignments_are_checked():
    config = load(BASE)
    config.dataset.data_loader.type = "lmdb"
    with pytest.raises(ValueError, match="cyclegan, paired"):
        get_data_loader(config)
    config.trainer.epochs = 3
    with pytest.raises(UsageError, match=r"unknown key trainer\.epochs"):
        typed(config)


def test_a_key_without_effect_is_pointed_out():
    config = typed(load(BASE, "model.structure=cut", "model.generator.recons_weight=3"))
    assert list(keys_without_effect(config, built_in_method(config.model.structure)).values()) == [
        "model.generator.recons_weight has no effect with model.structure: cut."
    ]


def test_variety_needs_noise_and_a_loss_on_features_needs_the_frozen_network():
    config = typed(load(BASE, "model.generator.variety_weight=1", "model.features=mine"))
    assert keys_without_effect(config, built_in_method("cyclegan")).keys() == {
        "model.generator.variety_weight",
        "model.features",
    }
    config = typed(load(BASE, "model.structure=pix2pix", "model.generator.perceptual_weight=1", "model.features=mine"))
    assert not keys_without_effect(config, built_in_method("pix2pix"))


def test_a_file_can_extend_the_shipped_config_of_its_own_name():
    Path("staining.yml").write_text("extends: staining\nexp: {name: mine}")
    assert process_config("staining.yml").model.structure == "faithful"


@pytest.mark.parametrize("text", ["007", "2024_01", "1.10", "1e3", "no"])
def test_every_key_that_takes_text_keeps_it_as_typed(text):
    keys = ["dataset.masks_a", "dataset.masks_b", "model.pretrained", "model.features", "evaluation.features"]
    keys += ["evaluation.metric", "tracking.mlflow.experiment", "tracking.wandb.project", "tracking.wandb.group"]
    for config in (
        load(BASE, *(f"{key}={text}" for key in keys)),
        load(BASE + "".join(f"{key}: {text}\n" for key in keys)),
    ):
        assert [operator.attrgetter(key)(config) for key in keys] == [text] * len(keys)
    config = load(BASE, f"model.pretrained.a2b={text}", f"tracking.wandb.tags=[{text}]", "model.options.n=007")
    assert (config.model.pretrained.a2b, config.tracking.wandb.tags, config.model.options.n) == (text, [text], 7)
    assert load(BASE, "evaluation.inception=yes").evaluation.inception is True
