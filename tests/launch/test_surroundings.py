"""Closed pipes, read-only homes, secrets in the wrong place, and values that would eat the machine."""

import os
import resource
import shlex
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bot import TOKEN
from support.launch import BIN, CAPPED_PYTHON, FIXTURE_RUN, PAIRS, ROOT, TINY, TOY, Run, command, main, train

import cyclegan_runner as cr
from cyclegan_runner._internal.ground.config import limits
from cyclegan_runner._internal.ground.config.files import override, read_overrides

pytestmark = pytest.mark.usefixtures("no_report")
NAME = 'it\'s "mine": [a] #1'


@pytest.mark.parametrize("ranks", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_closed_pipe_and_an_odd_name(ranks):
    Path("loud.py").write_text(
        "import cyclegan_runner as cr\nclass Loud(cr.Callback):\n    def on_step(self, _): print('x' * 99_999)"
    )
    first = train(override("exp.name", NAME), "trainer.max_steps=1", config=TOY)
    launcher, flags = ([BIN / "horovodrun", "--gloo", "-np", ranks], ["--horovod"]) if ranks else ([], [])
    launch = [*launcher, sys.executable, ROOT / "main.py", *flags, "--chkpt", first.path / "checkpoints/step-00000001"]
    words = shlex.join(map(str, [*launch, "trainer.max_steps=2", "trainer.callbacks.loud.use=loud.py:Loud"]))
    main("-c", f"set -o pipefail; {words} 2>&1 | head -1", program=["bash"])
    assert first.status["stop_reason"] == "max_steps" and first.status["step"] > 1
    main("-c", first.status["resume"], program=["bash"], cwd="/")
    assert first.status["state"] == "finished" and os.listdir("experiments") == [NAME]


@given(st.text(min_size=1), st.sampled_from(["exp.name", "model.pretrained"]))
def test_an_override_that_we_suggest_means_what_it_should(text, key):
    section, name = key.split(".")
    assert read_overrides(shlex.split(shlex.quote(override(key, text))))[section][name] == text


def test_caches_leave_a_home_that_cannot_be_written():
    script = "import cyclegan_runner as cr; cr.main(); import huggingface_hub.constants as c; print(c.HF_HUB_CACHE)"
    names = ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME")
    program = ["env", *(f"--unset={name}" for name in names), "HOME=/proc/no-home", sys.executable]
    assert f"{Path.cwd()}/.cache/" in main("-c", script, "status", program=program, env={"PYTHONPATH": str(ROOT)})


def test_a_secret_in_an_override_is_not_stored(bot, capsys):
    secrets = {"bot": TOKEN, "url": f"https://x/bot987654321:{'A' * 35}/y", "api_key": "hunter2-hunter2"}
    given_again = [f"model.options.{name}={value}" for name, value in secrets.items()]
    run = Run("experiments/toy")
    output = main("--config", TOY, *given_again, "trainer.max_steps=2")
    train(*given_again, "trainer.max_steps=3", config=TOY, checkpoint="auto")
    assert "held a secret" not in capsys.readouterr().err
    train(config=TOY, checkpoint="latest")
    assert "model.options.api_key held a secret" in capsys.readouterr().err
    files = (path for path in run.path.rglob("*") if path.is_file() and "tests" not in path.relative_to(run.path).parts)
    stored = b"".join(map(Path.read_bytes, files)).decode(errors="replace") + output + str(bot.attempts)
    assert not any(secret in stored for secret in (TOKEN, "A" * 35, secrets["api_key"]))


def test_a_token_as_a_key_of_its_own_and_an_unreadable_dotenv(capsys):
    with pytest.raises(cr.UsageError, match=r"go in \.env") as refusal:
        read_overrides([f"TELEGRAM_TOKEN={TOKEN}"])
    assert TOKEN not in str(refusal.value)
    Path(".env").write_text("# Schlüssel\nTELEGRAM_CHAT_ID=1", "cp1252")
    train(config=TOY)
    assert command("bot") == 2 and capsys.readouterr().err.count(".env is ignored, because it is not UTF-8") == 2


@pytest.mark.parametrize(
    "absurd",
    [
        "model.generator.filters=100000",
        "model.discriminator.filters=1000000",
        "dataset.image_size=1000000",
        "dataset.channels=10000000000",
        "trainer.fake_pool_size=10000000000",
        "trainer.batch_size=10000000",
        "model.generator.blocks=100000",
        "trainer.gen_steps=100000",
    ],
)
def test_an_absurd_value_is_refused_at_once(absurd):
    began = time.monotonic()
    output = main("--config", TINY, absurd, program=[*CAPPED_PYTHON, ROOT / "main.py"], expected=2)
    assert absurd.partition("=")[0] in output and time.monotonic() - began < 10 and not Path("experiments").exists()


def test_on_the_cpu_a_step_s_activations_count_too(monkeypatch):
    monkeypatch.setattr(limits, "machine_memory", lambda: 16 * 10**9)
    with pytest.raises(cr.UsageError, match=r"a step on the CPU would take over .* dataset.image_size \(2048\)"):
        train("dataset.image_size=2048", "model.generator.filters=64", "model.generator.blocks=9")


def test_a_stored_run_opens_and_resumes_whatever_the_limits(monkeypatch):
    train("trainer.max_steps=1", "trainer.batch_size=2", config=TOY)
    monkeypatch.setattr(limits, "machine_memory", lambda: 0)
    monkeypatch.setitem(limits._MOST, "trainer.batch_size", 1)
    assert cr.open_run(FIXTURE_RUN).config.exp.name and cr.load(FIXTURE_RUN).channels == 3
    assert train("trainer.num_epochs=3", config=TOY, checkpoint="latest").status["state"] == "finished"


@pytest.mark.parametrize(
    "wide",
    [
        ["model.generator.filters=4000", "model.generator.upsample=blur", "model.generator.downsample=blur"],
        ["model.generator.filters=4000", "model.generator.blocks=4", "model.structure=pix2pix", *PAIRS],
        ["model.discriminator.filters=4000", "model.discriminator.layers=3", "model.discriminator.spectral_norm=true"],
    ],
)
def test_a_network_that_cannot_fit_is_refused_before_it_takes_memory(wide, monkeypatch):
    monkeypatch.setattr(limits, "machine_memory", lambda: 16 * 10**9)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(cr.UsageError, match=rf"would take over .* {wide[0].partition('=')[0]} \(4000\)"):
        train(*wide)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 500_000
