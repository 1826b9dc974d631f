"""The manual's program and the plugins in examples/ work outside the project."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from support.launch import ROOT, TOY, Run, main, train


@pytest.mark.parametrize("where", [pytest.param("clone", marks=pytest.mark.slow), "wheel"])
def test_the_manual_s_program_trains_and_resumes(where, bot, request):
    section = (ROOT / "docs/extending.md").read_text().partition("## From your own program")[2]
    program = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    if where == "clone":
        python = {"program": [sys.executable], "env": {"PYTHONPATH": str(ROOT)}}
    else:
        python, program = {"program": [request.getfixturevalue("installed")]}, f"import cyclegan_runner\n{program}"
    Path("first.py").write_text(program)
    Path("second.py").write_text(program.replace("False, 1, 0", "False, 1, 'latest'"))
    Path("mine.yml").write_text(f"extends: {TOY}\ntrainer: {{max_steps: 2}}")
    main("first.py", **python)
    Path("mine.yml").write_text(f"extends: {TOY}")
    main("second.py", **python)
    assert [row["step"] for row in Run("experiments/scripted").rows] == [1, 2, 3, 4, 5, 6]
    assert [headline.split(":")[0] for headline in bot.headlines] == [
        *("scripted started", "scripted stopped", "Last losses"),
        *("scripted started", "scripted finished", "Last losses"),
    ]


@pytest.mark.slow
def test_the_examples_work_as_plugins_outside_the_project(weights):
    mine = Path(shutil.copytree(ROOT / "examples", "mine"))
    short = ["trainer.steps_per_epoch=2", "trainer.num_epochs=1", "evaluation.max_images=2", "evaluation.begin_epoch=1"]
    assert 0 <= train(*short, config=mine / "classifier.yml").rows[-1]["eval/accuracy"] <= 1
    run = train(*short, config=mine / "custom_cyclegan.yml")
    assert run.rows[-1]["loss/colour"] > 0 and run.rows[-1]["eval/a2b/colour_shift"] > 0
    assert run.arrays("epoch-0001")["callbacks/plateau/history"].tolist() == [run.rows[-1]["eval/a2b/kid_dinov2"]]
