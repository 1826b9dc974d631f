"""Of a user's own data, no picture and no file's name leaves the machine, and a run is no more open than its data."""

import os
import stat
from pathlib import Path

import pytest
from PIL import Image
from support.files import noise
from support.launch import TINY, TOY, command, main, train

from cyclegan_runner._internal.entry.bot.answers import Answers
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner.model_trainer_builder import build_model_and_trainer, get_data_loader
from cyclegan_runner.utils.config import process_config, typed
from cyclegan_runner.utils.errors import RunError, UsageError

pytestmark = pytest.mark.usefixtures("no_report")
SETTINGS = ["dataset.path=ward 7", "notify.freq=1", "trainer.steps_per_epoch=1"]


@pytest.fixture(autouse=True)
def _patients():
    for domain in "AB":
        Path(f"ward 7/train{domain}").mkdir(parents=True)
        Image.fromarray(noise((16, 16), seed=ord(domain))).save(f"ward 7/train{domain}/Jane Roe.png")


def assert_discreet(bot):
    assert not any(
        "photo" in message or "Roe" in message["text"] or "ward" in message["text"] for message in bot.messages
    )


def test_a_run_its_failure_and_the_bot(bot):
    train(*SETTINGS)
    assert [line.partition(":")[0] for line in bot.headlines] == ["tiny started", "tiny", "tiny finished"]
    assert all("notify.private=false" in message["text"] for message in bot.messages[1:])
    answers = [Answers(Path("experiments")).to_command(name, "") for name in ("sample", "curves")]
    assert all(answer.photo is None and "notify.private=false" in answer.text for answer in answers)

    Path("ward 7/trainA/Jane Roe.png").write_bytes(b"broken")
    with pytest.raises(UsageError, match="Jane Roe"):
        train("trainer.num_epochs=3", SETTINGS[0], checkpoint="latest")  # The checkpoint has the key.
    assert_discreet(bot)


def test_saying_so_once_sends_the_pictures_of_every_launch(bot):
    train(*SETTINGS, "trainer.num_epochs=1", "notify.private=false")
    train("trainer.num_epochs=2", checkpoint="latest")
    assert ["photo" in message for message in bot.messages] == [False, True] * 2
    assert Answers(Path("experiments")).to_command("sample", "").photo


def test_a_stored_run_with_auto_stays_private_when_it_goes_on_with_the_demo(bot, monkeypatch):
    with monkeypatch.context() as as_in_earlier_releases:
        as_in_earlier_releases.setattr("cyclegan_runner._internal.running.launch.plan.wants_privacy", lambda *_: False)
        train(*SETTINGS, "trainer.num_epochs=1")
    train("dataset.path=datasets/demo", "trainer.num_epochs=2", checkpoint="latest")
    assert ["photo" in message for message in bot.messages] == [False, True, False, False]


def test_a_loader_that_the_config_does_not_name_makes_the_run_private():
    loader = get_data_loader(process_config(TINY, overrides=SETTINGS))
    assert build_model_and_trainer(process_config(TINY), loader)[1].config.notify.private is True


def test_a_nan_is_reported_with_its_step_and_without_its_files(bot):
    with pytest.raises(RunError, match=r"number-2\.txt"):
        train("notify.private=auto", "dataset.data_loader.options.nan_at=2", config=TOY)
    status = Answers(Path("experiments")).to_command("status", "toy").text
    for text in (bot.last, status):
        assert "At step 3" in text and "NaN" in text and "number-" not in text


@pytest.mark.parametrize("flags", [[], pytest.param(["--restarts", 1], marks=pytest.mark.slow)])
def test_a_failure_in_set_up(bot, flags):
    Path("ward 7/trainA/Jane Roe.png").write_bytes(b"broken")
    assert "Jane Roe" in main("--config", TINY, *SETTINGS, *flags, expected=2)
    assert bot.headlines == ["tiny failed"] and "notify.private=false" in bot.last
    assert_discreet(bot)


@pytest.mark.slow
def test_a_crash_and_its_restart(bot):
    Path("crash.py").write_text(
        "import cyclegan_runner as cr\nclass Crash(cr.Callback):\n"
        "    def on_step(self, trainer): raise OSError(trainer.data_loader.describe(0))"
    )
    main("--config", TINY, *SETTINGS, "trainer.callbacks.crash.use=crash.py:Crash", "--restarts", 1, expected=1)
    assert "tiny restarted" in bot.headlines and bot.headlines[-1] == "tiny failed"
    assert "OSError" in bot.messages[bot.headlines.index("tiny restarted")]["text"] and "OSError" in bot.last
    assert 'crash.py", line 3, in on_step' in bot.last
    assert "Jane Roe" in Path("experiments/tiny/train.log").read_text()
    assert "Roe" not in Answers(Path("experiments")).to_command("status", "tiny").text
    assert_discreet(bot)


@pytest.mark.parametrize(
    ("closed", "mode", "expected"),
    [
        ("ward 7", 0o700, 0o700),
        ("ward 7/trainA", 0o750, 0o750),
        ("ward 7/trainB/Jane Roe.png", 0o600, 0o700),
        (".", 0o700, 0o755),
    ],
)
def test_whoever_cannot_read_the_data_is_shut_out(closed, mode, expected):
    """The working folder guards the data and the run alike."""
    os.chmod(closed, mode)
    (folder := Path("run")).mkdir(0o755)
    Dataset(typed(process_config(TINY, overrides=SETTINGS)).dataset).audience(folder).restrict(folder)
    assert stat.S_IMODE(folder.stat().st_mode) == expected


def test_a_run_and_its_report_are_no_more_open_than_the_data():
    os.chmod("ward 7", expected := 0o700)
    run = train("dataset.path=ward 7", "trainer.num_epochs=1", config=TOY)
    assert command("report", run.path, "--out", "page.html") == 0
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (run.path, "page.html")] == [expected, expected & 0o644]
