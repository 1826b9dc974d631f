"""Of medical data, no picture and no file's name leaves the machine, and a run is no more open than its data."""

import os
import stat
from pathlib import Path

import pytest
import tifffile
from PIL import Image
from support.files import at, noise, write_dicom, write_geotiff, write_nifti, write_slide
from support.launch import TINY, TOY, command, main, train

from cyclegan_runner._internal.entry.bot.answers import Answers
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.notify.privacy import wants_privacy
from cyclegan_runner.utils.config import process_config, typed
from cyclegan_runner.utils.errors import UsageError

pytestmark = pytest.mark.usefixtures("no_report")
SETTINGS = ["dataset.path=ward 7", "notify.freq=1", "trainer.steps_per_epoch=1"]


@pytest.fixture(autouse=True)
def _patients():
    for domain in "AB":
        Path(f"ward 7/train{domain}").mkdir(parents=True)
        write_dicom(f"ward 7/train{domain}/Jane Roe.png", noise((16, 16)), bits=8)


def assert_discreet(bot):
    assert not any(
        "photo" in message or "Roe" in message["text"] or "ward" in message["text"] for message in bot.messages
    )


def test_a_run_its_failure_and_the_bot(bot):
    train(*SETTINGS)
    assert [line.partition(":")[0] for line in bot.headlines] == ["tiny started", "tiny", "tiny finished"]
    answers = [Answers(Path("experiments")).to_command(name, "") for name in ("sample", "curves")]
    assert all(answer.photo is None and "notify.private" in answer.text for answer in answers)

    Path("ward 7/trainA/Jane Roe.png").write_bytes(b"broken")
    with pytest.raises(UsageError, match="Jane Roe"):
        train("trainer.num_epochs=3", SETTINGS[0], checkpoint="latest")  # The checkpoint has the key.
    assert_discreet(bot)


@pytest.mark.parametrize("flags", [[], pytest.param(["--restarts", 1], marks=pytest.mark.slow)])
def test_a_failure_in_set_up(bot, flags):
    Path("ward 7/trainA/Jane Roe.png").write_bytes(b"broken")
    assert "Jane Roe" in main("--config", TINY, *SETTINGS, *flags, expected=2)
    assert bot.headlines == ["tiny failed"] and "notify.private" in bot.last
    assert_discreet(bot)


@pytest.mark.slow
def test_a_crash_and_its_restart(bot):
    Path("crash.py").write_text(
        "import cyclegan_runner as cr\nclass Crash(cr.Callback):\n"
        "    def on_step(self, trainer): raise OSError(trainer.data_loader.describe(0))"
    )
    main("--config", TINY, *SETTINGS, "trainer.callbacks.crash.use=crash.py:Crash", "--restarts", 1, expected=1)
    assert "tiny restarted" in bot.headlines and bot.headlines[-1] == "tiny failed"
    assert "Jane Roe" in Path("experiments/tiny/train.log").read_text()
    assert "Roe" not in Answers(Path("experiments")).to_command("status", "tiny").text
    assert_discreet(bot)


WRITERS = {
    "DICOM without an extension": (True, lambda: write_dicom("data/x/IM1", noise((4, 4)), bits=8)),
    "an empty NIfTI": (True, lambda: Path(at("data/trainA/a.NII.GZ")).touch()),
    "a format that is not read": (True, lambda: Path(at("data/trainA/a.mha")).touch()),
    "a scanner's slide": (True, lambda: write_slide("data/trainA/a.svs", noise((128, 128, 3)))),
    "a slide as a TIFF": (True, lambda: write_slide("data/trainA/a.tif", noise((128, 128, 3)))),
    "scans beside a mistyped folder": (True, lambda: write_nifti("Roe/a.nii", noise((4, 4, 2)))),
    "a tiled GeoTIFF": (False, lambda: write_geotiff("data/trainA/a.tif", noise((1, 32, 32)), tiled=True)),
    "a stack": (False, lambda: tifffile.imwrite(at("data/trainA/a.tif"), noise((5, 8, 8)), imagej=True)),
    "a photo": (False, lambda: Image.new("RGB", (4, 4)).save(at("data/trainA/a.jpg"))),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_medical_formats_make_a_run_private_unless_it_opts_out(kind):
    expected, write = WRITERS[kind]
    write()
    choices = [
        typed(process_config(TINY, overrides=["dataset.path=data", *more])) for more in ([], ["notify.private=false"])
    ]
    assert [wants_privacy(config, Listing()) for config in choices] == [expected, False]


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
