"""What a sweep decides before its first run."""

import json
import os
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.launch import TINY, command
from support.made_up_runs import made_up_run

from cyclegan_runner._internal.entry.sweep.grid import Grid, split_values
from cyclegan_runner._internal.entry.sweep.runner import slots_for
from cyclegan_runner._internal.entry.sweep.trials import Sweep, request_for

WEIGHT = "model.generator.recons_weight"


def names(*words):
    return [trial.run.name for trial in Sweep.of(Grid.of(list(words)), str(TINY), True).trials]


def pretend_to_run(*words):
    sweep = Sweep.of(Grid.of(list(words)), str(TINY), True)
    sweep.record()
    for trial in sweep.trials:
        config = request_for(str(TINY), trial.overrides, True).config
        made_up_run(trial.run.path, [1.0], {WEIGHT: config.model.generator.recons_weight, "exp.seed": config.exp.seed})


@given(
    st.lists(
        st.recursive(st.integers() | st.text("a, []{}\"'\\"), lambda inner: st.lists(inner, max_size=3)), min_size=1
    )
)
def test_commas_inside_brackets_or_quotes_do_not_split(values):
    assert [json.loads(text) for text in split_values(",".join(map(json.dumps, values)))] == values


def test_labels_are_short_and_never_shared():
    assert split_values("it's,'a,b',{x: 1, y: 2}") == ["it's", "'a,b'", "{x: 1, y: 2}"]
    assert names(f"{WEIGHT}=5,5.0,10", "exp.seed=0,1", "trainer.num_epochs=1") == [
        f"recons_weight={weight},seed={seed}" for weight in (5, 10) for seed in (0, 1)
    ]
    assert names("model.generator.lr=1,2", "model.discriminator.lr=3,4")[0] == "generator.lr=1,discriminator.lr=3"
    assert names("dataset.path=x/cats,y/cats/,x/..", "notify.private=false") == ["path=cats", "path=cats~2", "path=.."]
    assert names("dataset.image_size=[16,32],16") == ["image_size=16_32", "image_size=16"]
    assert names("dataset.path=x/cats", "dataset.slice_axis=axial,coronal")[0] == "slice_axis=axial"
    assert not any("dogs" in name for name in names("dataset.path=x/cats,y/dogs"))


def test_a_sweep_scores_on_validation_images_unless_told_not_to():
    def configs(*words):
        trials = Sweep.of(Grid.of(["exp.seed=0,1", *words]), str(TINY), True).trials
        return [request_for(str(TINY), trial.overrides, True).config for trial in trials]

    assert [(each.evaluation.freq, each.dataset.val_fraction) for each in configs()] == [(5, "auto")] * 2
    assert [each.evaluation.freq for each in configs("evaluation.freq=0")] == [0, 0]


def test_a_run_with_an_empty_config_is_named_and_left_out(capsys):
    pretend_to_run("exp.seed=0,1")
    Path("experiments/tiny/seed=0/config.yml").write_text("")
    assert names("exp.seed=0,1,2") == ["seed=1", "seed=2"] and "seed=0 is left out" in capsys.readouterr().err


def test_a_later_command_finds_the_earlier_runs():
    pretend_to_run(f"{WEIGHT}=5,10")
    assert names(f"{WEIGHT}=1e1,20") == ["recons_weight=10", "recons_weight=20"]
    assert names(f"{WEIGHT}=5", "exp.seed=0,1") == ["recons_weight=5", "recons_weight=5,seed=1"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "nothing to sweep"),
        ([f"model.options.k{key}={','.join('0123456789')}" for key in range(30)], "limit is 1,000"),
        (["exp.seed=0,1", "exp.seed=2"], "given twice"),
        (["exp.seed=0,"], "empty value"),
        (["exp.name=a,b"], "cannot be swept"),
        (["trainer.batch_size=1,0"], "trainer.batch_size is 0"),
        (["trainer.batchsize=1,2"], "trainer.batch_size"),
        (["model.structure=cut,cat"], "structure=cat: model.structure is 'cat'"),
        (["model.generator.filters=4,100000"], "filters=100000"),
        (["model.options.password=very-secret-1,very-secret-2"], "holds a secret"),
        (["exp.seed=0,1", "model.options.password=very-secret-3", "--slurm"], "holds a secret"),
        (["exp.seed=0,1", "exp.experiment_dir=.", "exp.name=a-run"], "holds a run"),
        (["exp.seed=0,1", "exp.experiment_dir=.", "exp.name=mine"], "not a sweep's folder"),
    ],
)
def test_a_mistake_is_refused_at_once_and_nothing_is_written(words, cause, capsys):
    made_up_run("a-run", [1.0])
    Path("mine/notes").mkdir(parents=True)
    began = time.monotonic()
    assert command("sweep", "--config", TINY, *words) == 2
    errors = capsys.readouterr().err
    assert cause in errors and "very-secret" not in errors
    assert time.monotonic() - began < 10 and not Path("experiments").exists()


def test_each_run_gets_a_gpu_or_a_share_of_the_cores(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-abc,7")
    assert [slot.gpu for slot in slots_for(3, None, 9)] == ["2", "GPU-abc", "7"]
    assert [slot.gpu for slot in slots_for(3, 4, 9)] == ["2", "GPU-abc", "7", "2"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert [slot.gpu for slot in slots_for(4, None, 2)] == ["0", "1"]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 8, 9})
    assert [slot.cores for slot in slots_for(0, 2, 9)] == [{0, 1, 2}, {8, 9}]
    assert [slot.cores for slot in slots_for(0, 4, 1)] == [{0, 1, 2, 8, 9}]


def test_status_and_the_bot_see_a_sweeps_runs(capsys):
    from cyclegan_runner._internal.entry.bot.answers import Answers

    pretend_to_run("exp.seed=0,1")
    made_up_run("experiments/plain", [1.0])
    for place, expected in (([], ["plain", "tiny/seed=0", "tiny/seed=1"]), (["tiny"], ["tiny/seed=0", "tiny/seed=1"])):
        assert command("status", *place, "--json") == 0
        assert [row["name"] for row in json.loads(capsys.readouterr().out)] == expected
    for name in ("tiny/seed=1", "Seed=1"):
        assert Answers(Path("experiments")).to_command("status", name).text.startswith("tiny/seed=1: finished")
