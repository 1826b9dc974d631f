"""In a real kernel, with the wheel installed: the quickstart, progress, and the stop button."""

import base64
import io
import re
import time

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image
from support.kernel import kernel_of, manager_for, users_environment
from support.launch import PLUGINS, ROOT, TOY, Run, wait_until

ENDLESS = {
    "trainer.steps_per_epoch": 100_000,
    "dataset.data_loader.options.pause": 0.04,
    "trainer.callbacks.faults.use": f"{PLUGINS}:Faults",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Like many a researcher's, it has modules with the same names as ours."""
    path = tmp_path_factory.mktemp("notebook")
    for name in ("utils", "base", "inference"):
        (path / f"{name}.py").write_text("MINE = True")
    return path


@pytest.fixture(scope="module")
def kernel(installed, folder):
    with kernel_of(installed, folder) as started:
        assert not started.run("import utils, base, inference, cyclegan_runner as cr; precious = 42").error
        yield started


@pytest.fixture
def training(kernel, folder, request):
    """Starts an endless run in a cell."""

    def start(**more):
        name = request.node.name[:40]
        kernel.start(f"cr.train({str(TOY)!r}, {ENDLESS | more | {'exp.name': name}})")
        wait_until(lambda: Run(folder / "experiments" / name).rows)
        return Run(folder / "experiments" / name)

    yield start
    (folder / "sleep-0").unlink(missing_ok=True)
    assert kernel.run("print(precious, utils.MINE)").text == "42 True\n"


def picture(data):
    return Image.open(io.BytesIO(base64.b64decode(data["image/png"])))


@pytest.mark.slow
def test_the_quickstart(installed):
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", 4)
    [parameters] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    parameters.source += "\noverrides |= {'trainer.steps_per_epoch': 2, 'model.generator.identity_weight': 0}"
    NotebookClient(notebook, manager_for(installed), timeout=300).execute(env=users_environment(), cleanup_kc=True)

    _, _, trained, shown, curves, translated = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    bar, sheet = (output.data for output in trained if output.output_type == "display_data")
    assert '<progress value="3.0000" max="3"' in bar["text/html"] and "epoch 3/3, step 6" in bar["text/html"]
    assert picture(sheet).tobytes() == Image.open("experiments/quickstart/samples/epoch-0003.png").tobytes()
    assert not [output for output in trained if output.get("name") == "stderr" or "main.py" in output.get("text", "")]
    assert all(
        text in shown[0].data["text/html"] for text in ("finished</b>, epoch 3 of 3", "image/jpeg", "loss/cycle")
    )
    assert picture(curves[0].data).width > 400 and picture(translated[0].data).size == (640, 128)


def test_the_stop_button_during_set_up_writes_nothing(kernel, folder):
    (folder / "slow.py").write_text(
        "import time\nopen('began', 'w').close()\ntime.sleep(2)\nMine = __import__('cyclegan_runner').Callback"
    )
    kernel.start(f"cr.train({str(TOY)!r}, {{'exp.name': 'early', 'trainer.callbacks.x.use': 'slow.py:Mine'}})")
    wait_until((folder / "began").exists)
    kernel.manager.interrupt_kernel()
    assert kernel.finish().error == "KeyboardInterrupt: " and not (folder / "experiments/early").exists()


@pytest.mark.parametrize("presses", [1, 2])
def test_the_stop_button_saves(kernel, training, presses):
    run = training(**{"exp.seed": presses, "exp.if_exists": "archive"})
    wait_until(lambda: run.status["state"] == "running" and len(run.rows) > 20)
    for _ in range(presses):
        kernel.manager.interrupt_kernel()
        time.sleep(0.02)
    cell = kernel.finish()
    step = run.status["step"]
    assert cell.error == "KeyboardInterrupt: " and run.status["state"] == "stopped"
    assert run.checkpoints == [f"step-{step:08d}"]
    assert len({data["text/html"] for data in cell.displays if "text/html" in data}) > 2

    hint = re.search(r"Continue with:\n  (.*)", cell.text)[1]
    assert hint == run.status["resume"]
    assert not kernel.run(hint.replace("'exp.name'", f"'trainer.max_steps': {step + 2}, 'exp.name'")).error
    assert [row["step"] for row in run.rows] == list(range(1, step + 3))


def test_a_second_press_breaks_off_a_stuck_run_and_spares_the_kernel(kernel, training, folder):
    run = training()
    (folder / "sleep-0").touch()
    for _ in range(3):
        time.sleep(0.4)
        kernel.manager.interrupt_kernel()
    cell = kernel.finish()
    assert cell.error == "KeyboardInterrupt: " and "cr.train(" in cell.text and run.status["state"] == "stopped"


def test_a_hang_raises_and_spares_the_kernel(kernel, training, folder):
    run = training(**{"trainer.stall_minutes": 0.03})
    (folder / "sleep-0").touch()
    assert (
        re.match(r"(?s)RunError: Rank 0 hung.*cr\.train\(", kernel.finish().error) and run.status["state"] == "failed"
    )
    time.sleep(3.5)  # The watchdog would have killed a rank that had not answered by now.
