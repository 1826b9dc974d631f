"""cyclegan_runner.train, open_run, load and evaluate."""

import json
import os
import random
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf
from support.faults import ENDLESS
from support.launch import FIXTURE_RUN, PLUGINS, ROOT, TOY, Launch, Run, assert_identical, command, main, wait_until

import cyclegan_runner as cr

pytestmark = pytest.mark.usefixtures("no_report")
TOY_DICT = {
    "exp": {"name": "toy"},
    "dataset.data_loader.type": f"{PLUGINS}:Numbers",
    "model": {"structure": f"{PLUGINS}:build"},
    "trainer": {"num_epochs": np.int64(2), "steps_per_epoch": 3, "log_every": 1},
    "notify": {"private": False},
}


class Counter(cr.Callback):
    def __init__(self):
        self.steps = 0

    def on_step(self, trainer):
        self.steps += 1

    def state(self):
        return {"steps": np.array(self.steps)}

    def load_state(self, state):
        self.steps = int(state["steps"])


def test_a_dict_trains_as_its_file_does_and_resumes_with_its_callbacks(bot):
    from_file = cr.train(TOY, {"exp.name": "file", "exp.experiment_dir": Path("elsewhere")})
    first = cr.train(TOY_DICT, {"trainer.max_steps": 2}, cpu=True, callbacks=[Counter(), Counter()])
    assert (first.state, first.path, first.config.trainer.max_steps) == ("stopped", Path.cwd() / "experiments/toy", 2)
    hint = Run(first.path).status["resume"]
    assert hint.startswith("import cyclegan_runner") and hint.endswith("cpu=True)  # Pass your callbacks again.")
    assert hint in bot.last and "max_steps" not in hint

    counters = [Counter(), Counter()]
    run = cr.train(TOY_DICT, chkpt="auto", callbacks=counters)
    assert run == first == cr.open_run("toy") and first.state == "finished"
    assert [counter.steps for counter in counters] == [6, 6]
    assert run.metrics() == Run(run.path).rows and Run(run.path).losses == Run(from_file.path).losses
    assert repr(run) == f"<Run {run.path}: finished, epoch 2 of 2, step 6>"
    assert cr.train(TOY_DICT, chkpt="auto").state == "finished" and len(bot.messages) == 6

    again = cr.train(from_file.config, {"exp.name": "again"})
    assert_identical(Run(again.path).arrays("epoch-0002"), Run(from_file.path).arrays("epoch-0002"))


def test_the_process_is_left_as_it_was():
    def snapshot():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
        return handlers, random.getstate(), np.random.get_state()[1].tolist()

    def links_have_ended():
        return not any(thread.name == "watchdog link" for thread in threading.enumerate())

    cr.train(TOY)
    wait_until(links_have_ended)
    random.random(), np.random.random()
    before, open_files = snapshot(), psutil.Process().num_fds()
    cr.train(TOY, {"exp.name": "second"})
    wait_until(links_have_ended)
    assert snapshot() == before and psutil.Process().num_fds() <= open_files


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": "horse2zebr"}, "Did you mean horse2zebra"),
        ({"config": 3}, "should be a path, a name, a dict or None"),
        ({"config": {"trainer": {"epochs": 3}}}, "the config dict: unknown key trainer.epochs. Did you mean"),
        ({"overrides": {"trainer.batch_size": 0}}, "overrides: trainer.batch_size is 0"),
        ({"overrides": ["trainer.batch_size=2"]}, "should map keys to values"),
        ({"overrides": {"model.structure": print}}, "Name code as 'file.py:name'"),
        ({"chkpt": "latest"}, 'use chkpt="auto" to start afresh'),
        ({"gpus": 0}, "pass cpu=True"),
        ({"gpus": 3, "cpu": True}, "restart Python"),
        ({"callbacks": [Counter]}, "a list of Callback objects"),
    ],
)
def test_mistakes_are_worded_for_python(arguments, message):
    tf.zeros(1)  # TensorFlow has fixed its devices by now.
    with pytest.raises(cr.UsageError) as raised:
        cr.train(**{"config": TOY} | arguments)
    assert message in str(raised.value) and "--" not in str(raised.value) and not list(Path().iterdir())


def test_a_failure_raises_run_error_and_the_hint_continues_it(bot):
    class Breaks(cr.Callback):
        def on_step(self, trainer):
            1 / (trainer.progress.step - 5)

    with pytest.raises(cr.RunError, match="ZeroDivisionError") as raised:
        cr.train(TOY, callbacks=[Breaks()])
    assert isinstance(raised.value.__cause__, ZeroDivisionError) and cr.open_run("toy").state == "failed"
    exec(str(raised.value).splitlines()[-1].strip(), {})
    assert bot.headlines == ["toy started", "toy failed", "toy started", "toy finished"]


@pytest.mark.slow
def test_a_script_shows_progress_and_sigterm_ends_it_after_the_save():
    Path("script.py").write_text(
        "import sys, yaml, cyclegan_runner as cr\n"
        f"cr.train({str(TOY)!r}, {{word.split('=')[0]: yaml.safe_load(word.split('=')[1]) for word in {ENDLESS}}})\n"
        "print('went on')"
    )
    job = Launch("script.py", program=[sys.executable], env={"PYTHONPATH": str(ROOT)})
    job.reach(run := Run("experiments/toy"), 3)
    assert cr.open_run(run.path).state == "running"
    job.process.terminate()
    output = job.wait(143)
    assert "epoch 1/1000, step 1: fit" in output and "went on" not in output and run.checkpoints


@pytest.mark.slow
def test_a_horovod_job_trains_two_runs(bot):
    script = (
        f"import cyclegan_runner as cr\nfor name in 'ab': cr.train({str(TOY)!r}, {{'exp.name': name}}, horovod=True)"
    )
    Path("script.py").write_text(script)
    main("--gloo", "-np", 2, sys.executable, "script.py", program=["horovodrun"], env={"PYTHONPATH": str(ROOT)})
    assert bot.headlines == ["a started", "a finished", "b started", "b finished"]
    assert len(Run("experiments/b").status["ranks"]) == 2


@pytest.mark.slow
def test_evaluate_gives_what_the_command_prints(weights, capsys):
    assert command("evaluate", FIXTURE_RUN / "models/final/a2b.keras", "--json", "evaluation.max_images=2") == 0
    printed = json.loads(capsys.readouterr().out)
    assert cr.evaluate(FIXTURE_RUN / "models/final/a2b.keras", {"evaluation.max_images": 2}) == printed


def test_a_run_s_name_stays_text_in_its_display():
    run = cr.open_run(shutil.copytree(FIXTURE_RUN, "<script>"))
    assert "<script>" not in run._repr_html_() and "&lt;script&gt;" in run._repr_html_()
    assert os.fspath(run) == str(Path.cwd() / "<script>")
    with pytest.raises(cr.UsageError, match="is not a run folder"):
        cr.open_run("nothing")


def test_a_run_that_python_stored_resumes():
    """Never make this fixture anew. It has a dict for its config file, and the state of a callback object."""
    shutil.copytree(ROOT / "tests/fixtures/run-from-python-1", "experiments/stored")
    networks = {"generator": {"filters": 2, "blocks": 0}, "discriminator": {"filters": 2, "layers": 1}}
    config = {"exp": {"name": "stored"}, "dataset": {"name": "demo", "image_size": 8}, "model": networks}
    assert cr.load("stored")(np.zeros((9, 7), np.uint8)).shape == (9, 7, 3)
    run = cr.train(config, {"trainer.num_epochs": 2}, chkpt="latest", callbacks=[counter := Counter()])
    assert counter.steps == 4 and [row["step"] for row in run.metrics()] == [2, 4]


def test_a_second_thread_is_refused_and_leaves_the_first_alone(bot):
    refusals = []

    def second():
        with pytest.raises(cr.UsageError, match="another thread") as raised:
            cr.train(TOY, {"exp.name": "second"})
        refusals.append(raised.value)

    class StartsAnother(cr.Callback):
        def on_step(self, trainer):
            (thread := threading.Thread(target=second)).start()
            thread.join()

    run = cr.train(TOY, callbacks=[StartsAnother()])
    assert len(refusals) == 6 and not Path("experiments/second").exists()
    assert "Finished 6 steps" in (run.path / "train.log").read_text() and bot.headlines == [
        "toy started",
        "toy finished",
    ]
