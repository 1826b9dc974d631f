"""An unknown key's message names the key that was meant, or none."""

import re

import pytest
from support.launch import ROOT, command

from cyclegan_runner._internal.ground.config.suggestions import _OTHER_NAMES
from cyclegan_runner._internal.ground.config.validation import all_keys
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.errors import UsageError


def message_for(key):
    with pytest.raises(UsageError) as raised:
        process_config(overrides=[f"{key}=1"])
    return str(raised.value)


@pytest.mark.parametrize("section", ["", "trainer.", "model.", "model.generator."])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("cycle_weight", "model.generator.recons_weight"),
        ("lambda_cycle", "model.generator.recons_weight"),
        ("lambda_A", "model.generator.recons_weight"),
        ("epochs", "trainer.num_epochs"),
        ("n_epochs", "trainer.num_epochs"),
        ("num_epoch", "trainer.num_epochs"),
        ("learning_rate", "model.generator.lr"),
        ("learning-rate", "model.generator.lr"),
        ("learnig_rate", "model.generator.lr"),
        ("batchSize", "trainer.batch_size"),
    ],
)
def test_the_papers_names(section, typed, meant):
    assert f"Did you mean {meant}?" in message_for(section + typed)


def test_the_section_that_was_typed_is_kept_and_traps_are_named():
    assert "Did you mean model.discriminator.lr?" in message_for("model.discriminator.learning_rate")
    assert "Did you mean model.discriminator.lr?" in message_for("discriminator.lr")
    assert "0.5 is 5 here" in message_for("lambda_identity")


def test_nothing_is_suggested_for_a_key_that_resembles_none():
    message = message_for("trainer.wandb_project")
    assert "Did you mean" not in message and "trainer has: num_epochs, steps_per_epoch" in message


def test_the_official_flags_lead_to_the_keys_in_the_manual(capsys):
    assert _OTHER_NAMES.keys() <= dict(all_keys()).keys()
    rows = re.findall(r"^\| (`--.*?) \| (.*) \|$", (ROOT / "docs/papers.md").read_text(), re.MULTILINE)
    flags = [(flag, ours) for theirs, ours in rows if "`--" not in ours for flag in re.findall(r"--\w+", theirs)]
    assert len(flags) > 25
    for flag, ours in flags:
        assert command(flag, "1") == 2
        assert re.search(r"Did you mean (\S+)\?", capsys.readouterr().err)[1] in ours, flag
