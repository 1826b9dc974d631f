"""scripts/slurm.sbatch, on a one-node SLURM of our own on loopback."""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.faults import ENDLESS, FAULTS
from support.launch import BIN, ROOT, TOY, Launch, Run, command, main, wait_until

pytestmark = pytest.mark.slow
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=128000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def slurm(*words):
    return subprocess.run(list(map(str, words)), text=True, capture_output=True).stdout.strip()


@pytest.fixture
def submit(needs, monkeypatch):
    needs("slurmctld", "slurmd", "sbatch", "munged", root=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
        monkeypatch.setenv("RUNNER", f"python {ROOT / 'main.py'}")
        files = {"socket": "munge.socket", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        Launch(*(f"--{flag}={folder / file}" for flag, file in files.items()), program=["munged", "-F", "--force"])
        wait_until((folder / "munge.socket").exists)
        for daemon in ("slurmctld", "slurmd"):
            Launch(program=[daemon, "-D"])
        wait_until(lambda: slurm("sinfo", "-h", "-o", "%t") == "idle", 60, "SLURM")
        script = ROOT / "scripts/slurm.sbatch"
        yield lambda tasks, *more: slurm("sbatch", "--parsable", "-n", tasks, script, "--config", TOY, *ENDLESS, *more)
        slurm("scancel", "--full", "--signal=KILL", "--partition=all")
        Launch.end_all()


def leaves_the_queue():
    return wait_until(lambda: not slurm("squeue", "-h"), 120, "an empty queue")


@pytest.mark.parametrize(
    ("flags", "expected"), [([], "cpu=16,mem=32G,node=1,"), (["--mem=8G", "-c1"], "cpu=4,mem=8G,")]
)
def test_a_job_asks_for_one_node_with_cores_and_memory(submit, flags, expected):
    job = slurm("sbatch", "--parsable", "--hold", "--ntasks=4", *flags, ROOT / "scripts/slurm.sbatch")
    described = slurm("scontrol", "show", "job", job)
    assert expected in described and "NumNodes=1-1" in described


def test_requeued_on_the_warning_and_not_after_the_user_s_stop(submit, bot):
    job, run = submit(2), Run("experiments/toy")
    wait_until(lambda: run.rows, 200)
    slurm("scancel", "--batch", "--signal=USR1", job)  # What SLURM sends before the time limit.
    wait_until(lambda: len(bot.messages) == 3, 300, "the second launch")
    assert "time limit" in bot.messages[1]["text"] and "Continuing from" in bot.last
    assert command("stop", run.path, "--wait") == 0
    leaves_the_queue()
    assert bot.headlines == ["toy started", "toy stopped"] * 2
    assert [row["step"] for row in run.rows] == list(range(1, run.status["step"] + 1))


@pytest.mark.parametrize("state", ["finished", "failed"])
def test_a_run_that_has_ended_stays_down(submit, state, bot):
    Path("error-0" if state == "failed" else "nothing").touch()
    submit(1, FAULTS, "trainer.num_epochs=1", "trainer.steps_per_epoch=3")
    leaves_the_queue()
    assert bot.headlines == ["toy started", f"toy {state}"]


def test_scancel_saves(submit, bot):
    job, run = submit(2), Run("experiments/toy")
    wait_until(lambda: run.rows, 200)
    slurm("scancel", job)
    leaves_the_queue()
    assert bot.headlines == ["toy started", "toy stopped"] and run.checkpoints == [f"step-{run.status['step']:08d}"]


def test_a_sweep_as_a_job_array_with_a_task_that_runs_out_of_time(submit, bot):
    words = ["exp.seed=0,1", "trainer.steps_per_epoch=150", "dataset.data_loader.options.pause=0.1"]
    main("sweep", "--config", TOY, "--slurm", "--cpu", *words)
    job, runs = slurm("sbatch", "--parsable", "experiments/toy/sweep.sbatch"), Path("experiments/toy")
    wait_until(lambda: Run(runs / "seed=0").rows, 200)
    slurm("scancel", "--batch", "--signal=USR1", f"{job}_0")
    wait_until(lambda: len(bot.messages) == 2, 400, "the closing message")
    leaves_the_queue()
    assert bot.headlines == ["toy started", "toy finished"] and "2 finished" in bot.last
    assert "Continuing from" in (runs / "seed=0/train.log").read_text()
    assert "Continuing from" not in (runs / "seed=1/train.log").read_text()
