"""MLflow, against its real server on loopback, and W&B offline."""

import json
import os
import shutil
import socket
import struct
import time
import uuid
from pathlib import Path

import pytest
import requests
from mlflow import MlflowClient
from PIL import Image
from support.faults import ENDLESS
from support.files import at, noise
from support.launch import BIN, ROOT, TINY, TOY, Launch, Run, build, command, main, train, wait_until
from wandb.proto.wandb_internal_pb2 import Record

from cyclegan_runner.utils.errors import UsageError

pytestmark = pytest.mark.usefixtures("no_report")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(autouse=True)
def _nothing_leaves_this_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{free_port()}")
    for name in ("XDG_DATA_HOME", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(
        "cyclegan_runner._internal.running.callbacks.trackers._SECONDS", 120
    )  # The machine may be busy.


def start_server(port):
    stores = ["--backend-store-uri", "sqlite:///server.db", "--artifacts-destination", "artifacts"]
    options = ["--host", "127.0.0.1", "--port", port, "--workers", 1]
    Launch("server", *stores, *options, program=[BIN / "mlflow"], env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})

    def answers():
        try:
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok
        except requests.RequestException:
            return False

    wait_until(answers, 240, "the MLflow server")
    return MlflowClient(f"http://127.0.0.1:{port}")


def only_run(client, experiment="cyclegan-runner"):
    [run] = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return run


def history(client, run, key):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, key))


def artifacts(client, run, folder):
    return [Path(file.path).name for file in client.list_artifacts(run.info.run_id, folder)]


def wandb_records(run):
    """Each launch's file is a LevelDB log: blocks of 32 KiB, in which each piece of a record has a 7-byte header."""
    for file in sorted(run.path.glob("tracking/wandb/offline-run-*/*.wandb")):
        data, at, whole = file.read_bytes(), 7, b""
        while at + 7 <= len(data):
            if -at % 32768 in range(1, 7):
                at += -at % 32768
                continue
            _, length, kind = struct.unpack_from("<IHB", data, at)
            whole, at = whole + data[at + 7 : at + 7 + length], at + 7 + length
            if kind in (1, 4):
                yield Record.FromString(whole)
                whole = b""


def wandb_rows(run):
    rows = (record.history.item for record in wandb_records(run) if record.HasField("history"))
    return [{item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in row} for row in rows]


def test_a_resume_continues_the_same_tracked_runs():
    both = ["tracking.mlflow=true", "tracking.wandb.mode=offline"]
    run = train(*both, "trainer.num_epochs=1", config=TOY)
    train("trainer.num_epochs=2", config=TOY, checkpoint="latest")
    logged = [(row["step"], row["loss/fit"]) for row in run.rows]

    tracked = only_run(client := MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}"))
    assert history(client, tracked, "loss/fit") == logged and len(logged) == 6
    assert (tracked.info.run_name, tracked.info.status) == ("toy", "FINISHED")
    assert (tracked.data.params["trainer.num_epochs"], tracked.data.tags["changed.trainer.num_epochs"]) == ("1", "2")
    assert artifacts(client, tracked, "models/final") == ["toy.keras"]

    assert [(row["step"], row["loss/fit"]) for row in wandb_rows(run)] == logged
    records = list(wandb_records(run))
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    staged = [entry.local_path for record in records for entry in record.artifact.manifest.contents]
    assert staged and all(Path(file).is_relative_to(run.path) and Path(file).exists() for file in staged)


@pytest.mark.slow
def test_a_server_gets_all_of_a_run_from_the_master_alone(weights):
    client = start_server(port := free_port())
    Path(".env").write_text(f"MLFLOW_TRACKING_URI=http://127.0.0.1:{port}\n")
    scored = ["evaluation.freq=1", "evaluation.max_images=2"]
    output = main("--config", TINY, *scored, "tracking.mlflow.experiment=mine", ranks=2)
    run, tracked = Run("experiments/tiny"), only_run(client, "mine")
    assert f"/runs/{tracked.info.run_id}" in output and tracked.data.params["dataset.path"] == "datasets/demo"
    for key in ("loss/cycle", "eval/a2b/kid_dinov2"):
        assert history(client, tracked, key) == [(row["step"], row[key]) for row in run.rows if key in row]
    assert artifacts(client, tracked, "samples") == ["epoch-0001.png", "epoch-0002.png"]
    [best] = Path("artifacts").rglob("best/a2b.keras")
    assert best.read_bytes() == (run.path / "models/best/a2b.keras").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("private", [False, True])
def test_a_run_on_own_pictures_sends_no_picture_model_or_path_unless_it_opts_out(private):
    write_photos()
    both = ["tracking.mlflow=true", "tracking.wandb.mode=offline"]
    run = train(*both, "dataset.path=patient-smith", *([] if private else ["notify.private=false"]))
    assert (
        any(Path("mlruns").rglob("*.keras")) != private and any(run.path.glob("tracking/*staging/**/tmp*")) != private
    )
    for service in ([Path("mlflow.db"), *Path("mlruns").rglob("*")], list(run.path.glob("tracking/wandb/**/*"))):
        files = [file for file in service if file.is_file() and "logs" not in file.parts]
        assert any(file.suffix == ".png" for file in files) != private
        assert any(b"patient-smith" in file.read_bytes() for file in files) != private
        assert any(b"loss/cycle" in file.read_bytes() for file in files)


def write_photos():
    for seed, domain in enumerate("AB"):
        Image.fromarray(noise((16, 16, 3), seed=seed)).save(at(f"patient-smith/train{domain}/1.jpg"))


@pytest.mark.slow
def test_track_keeps_back_the_pictures_of_a_stored_run_with_auto_until_it_is_told(capsys):
    write_photos()
    run = train("dataset.path=patient-smith", "trainer.num_epochs=1")
    config = run.path / "config.yml"
    config.write_text(config.read_text().replace("private: true", "private: auto"))  # As earlier releases stored it.
    assert command("track", "tiny", "tracking.mlflow=true") == 0 and "notify.private=false" in capsys.readouterr().out
    assert not any(Path().glob("mlruns/**/*.*")) and b"patient-smith" not in Path("mlflow.db").read_bytes()
    assert command("track", "tiny", "tracking.mlflow=true", "notify.private=false") == 0
    assert {file.name for file in Path().glob("mlruns/**/*.*")} == {"epoch-0001.png", "a2b.keras", "b2a.keras"}


def test_a_server_that_never_answers_does_not_hold_up_training(monkeypatch, capsys):
    monkeypatch.setattr("cyclegan_runner._internal.running.callbacks.trackers._SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        password = uuid.uuid4().hex
        address = f"http://me:{password}@127.0.0.1:{silent.getsockname()[1]}"
        began = time.monotonic()
        run = train(f"tracking.mlflow.tracking_uri={address}", config=TOY)
    assert run.status["state"] == "finished" and time.monotonic() - began < 30
    printed = capsys.readouterr()
    assert "track experiments/toy" in printed.err and password not in printed.out + printed.err
    assert not any(password.encode() in file.read_bytes() for file in run.path.rglob("*") if file.is_file())


@pytest.mark.slow
def test_a_server_that_comes_late_gets_everything_and_hears_of_a_kill():
    port, run = free_port(), Run("experiments/toy")
    long = ["trainer.steps_per_epoch=100000", "dataset.data_loader.options.pause=0.5"]
    launch = Launch("--config", TOY, *long, f"tracking.mlflow.tracking_uri=http://127.0.0.1:{port}").reach(run, 3)
    wait_until(lambda: "MLflow does not answer" in launch.output)
    client = start_server(port)
    wait_until(lambda: "MLflow run:" in launch.output, 200)
    wait_until(lambda: len(history(client, only_run(client), "loss/fit")) >= len(run.rows) - 5)
    os.kill(run.status["ranks"][0]["pid"], 9)
    launch.wait()
    assert only_run(client).info.status == "FAILED"
    assert history(client, only_run(client), "loss/fit") == [(row["step"], row["loss/fit"]) for row in run.rows]


@pytest.mark.slow
def test_track_sends_an_old_run_once(capsys):
    run = train(config=TOY)
    assert command("track", "toy") == 2 and "tracking.mlflow=true" in capsys.readouterr().err
    assert command("track", "toy", "tracking.mlflow=true") == command("track", "toy", "tracking.mlflow=true") == 0
    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    assert history(client, only_run(client), "loss/fit") == [(row["step"], row["loss/fit"]) for row in run.rows]


def tracked_steps(experiment="cyclegan-runner"):
    """Each tracked run's steps, by its name."""
    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return {run.info.run_name: [step for step, _ in history(client, run, "loss/fit")] for run in runs}


@pytest.mark.slow
def test_a_copy_and_another_experiment_get_all_rows_and_a_moved_run_goes_on(capsys):
    run, six = train("tracking.mlflow=true", config=TOY), [1, 2, 3, 4, 5, 6]
    shutil.copytree(run.path, "experiments/copy")
    assert command("track", "copy") == 0 and tracked_steps() == {"toy": six, "copy": six}
    run.path.rename("experiments/moved")
    assert command("track", "moved", "tracking.mlflow.experiment=other") == 0 and tracked_steps("other") == {
        "moved": six
    }
    assert command("track", "moved") == 0 and tracked_steps() == {"toy": six, "copy": six}

    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    client.delete_experiment(client.get_experiment_by_name("cyclegan-runner").experiment_id)
    assert command("track", "moved") == 1 and "mlflow experiments restore" in capsys.readouterr().err


@pytest.mark.slow
def test_another_project_gets_all_rows_and_queued_rows_are_not_sent_rows():
    launch = Launch("--config", TOY, "tracking.wandb.mode=offline", *ENDLESS).reach(run := Run("experiments/toy"), 3)
    wait_until(lambda: "W&B run" in launch.output)
    launch.reach(run, run.rows[-1]["step"] + 100)
    [sent] = json.loads((run.path / "tracking/wandb.json").read_text())["destinations"].values()
    assert sent["step"] == 0
    assert command("stop", run.path, "--wait") == 0
    launch.wait(0)
    assert command("track", "toy") == command("track", "toy", "tracking.wandb.project=other") == 0
    assert [row["step"] for row in wandb_rows(run)] == 2 * [row["step"] for row in run.rows]


@pytest.mark.slow
def test_a_stored_record_of_what_was_sent_is_honoured():
    run = Run(shutil.copytree(ROOT / "tests/fixtures/sweep-1/seed=0", "stored"))
    assert command("track", "stored") == 0
    ids = {record.run.run_id for record in wandb_records(run) if record.HasField("run")}
    stored = json.loads((ROOT / "tests/fixtures/sweep-1/seed=0/tracking/wandb.json").read_text())
    assert ids == {stored["id"]} and not wandb_rows(run)


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("tracking.mlflow.experimnt=x", "Did you mean tracking.mlflow.experiment"),
        ("tracking.wandb.mode=ofline", "^command line: tracking.wandb.mode is 'ofline'.*$"),
        ("tracking.wandb.api_key=abc", "go in .env"),
        ("tracking.wandb.tags=['']", "tracking.wandb.tags .*at least 1 character"),
        (f"tracking.wandb.tags=[{'x' * 72}]", "tracking.wandb.tags .*at most 64"),
        ("tracking.wandb.project=a/b", "a name without /"),
        ("tracking.mlflow=http://localhost", "`true`, or its settings"),
    ],
)
def test_mistakes_in_the_settings_are_named(word, cause):
    with pytest.raises(UsageError, match=cause):
        build(word, config=TOY)
