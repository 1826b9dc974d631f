"""The manual's commands and code run, and its keys and links exist."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.launch import ROOT, TINY, TOY, command, train
from support.scans import write_pairs

from cyclegan_runner._internal.entry.commands.cli import COMMANDS, _train_parser
from cyclegan_runner._internal.ground.config.validation import all_keys
from cyclegan_runner.utils.config import process_config

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = (re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES)
    return [block for page in found for block in page]


def anchors(page):
    """The headings' ids, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def commands():
    """The words after main.py, wherever it is started."""
    lines = (line for block in blocks("bash") for line in block.splitlines() if "python main.py" in line)
    return [shlex.split(line.rpartition("python main.py")[2], comments=True) for line in lines]


def test_training_commands_and_configs_are_valid():
    shutil.copy(TINY, "mine.yml")
    Path("examples").symlink_to(ROOT / "examples")
    launches = [_train_parser().parse_intermixed_args(words) for words in commands() if words[0] not in COMMANDS]
    assert len(launches) > 10
    for flags in launches:
        assert process_config(flags.config, flags.horovod, flags.gpus, flags.chkpt, overrides=flags.rest).exp.name
    for block in blocks("yaml"):
        Path("block.yml").write_text(block)
        assert process_config("block.yml").exp.name


@pytest.mark.slow
def test_the_other_commands_and_the_code_run(bot, weights, monkeypatch):
    Path("mine.yml").write_text(
        f"extends: {TINY}\nexp: {{name: mine}}\nevaluation: {{max_images: 2}}\ntrainer: {{num_epochs: 1}}"
    )
    train(config="mine.yml")
    noisy = train("exp.name=noisy", f"model.generator.model={TINY.with_name('second_inputs.py')}:noisy").path
    write_pairs()
    train("exp.name=scans", config=TINY.with_name("tiny-regression.yml"))
    Path("photos").mkdir()
    shutil.copy(next((ROOT / "datasets/demo/testA").iterdir()), "photos/cat.png")
    shutil.copy("photos/cat.png", "photos/dog.png")
    shutil.copy(ROOT / "tests/reference/zip.pth", "latest_net_G_A.pth")
    stand_ins = {
        "experiments/*": "experiments/mine",
        "experiments/weights": "experiments/scans",
        "new-patients": "data/testA",
        "fake-b": "photos",
        "~/data/mine": ROOT / "datasets/demo",
        "~/data/mine/testB": "photos",
        "horse2zebra": TOY,
        "dataset.regions={case}/lesions.nii.gz": "dataset.regions=testA/{case}.nii.gz",
        "evaluation.max_images=100": "evaluation.max_images=2",
    }
    monkeypatch.setattr("cyclegan_runner._internal.running.trial.measures._STEP_SECONDS", 0)
    for words in commands():
        if {"--variants", "--seed"} & set(words):
            words[1] = noisy
        if words[0] in COMMANDS and not {"--watch", "bot", "serve", "sweep"} & set(words):  # They run for long.
            assert command(*(stand_ins.get(word, word) for word in words)) == 0, words
    for block in blocks("python"):
        exec(block, {})
    assert bot.last.startswith("Last losses")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_keys_and_links_exist(page):
    text, keys = page.read_text(), [key for key, _ in all_keys()]
    for key in re.findall(r"`((?:exp|dataset|model|trainer|evaluation|notify|tracking)\.[a-z_.0-9]+)(?=[`:=])", text):
        assert any(known == key or known.startswith(f"{key}.") for known in keys) or key in (
            "trainer.progress",
            "trainer.cluster",
            *(["dataset.reading_rules"] if page.name == "CHANGELOG.md" else []),
        )
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), (name, anchor)
