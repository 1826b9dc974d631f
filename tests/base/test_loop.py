"""The loop's hooks."""

import pytest
from PIL import Image
from support.launch import TINY, TOY, Run, build

import cyclegan_runner as cr

pytestmark = pytest.mark.usefixtures("no_report")


def test_the_hooks_come_in_the_documented_order_with_what_was_written():
    calls, rows, sheets = [], [], []

    class Notes(cr.Callback):
        def __getattribute__(self, name):
            if name.startswith("on_"):
                calls.append(name.removeprefix("on_"))
            return super().__getattribute__(name)

        def on_log(self, trainer, row):
            rows.append(dict(row))
            row.clear()  # No other callback may notice.

        def on_samples(self, trainer, sheet):
            sheets.append((sheet.name, Image.open(sheet).format))

    short = {"trainer.num_epochs": 1, "trainer.log_every": 2, "model.generator.identity_weight": 0}
    run = cr.train(TINY, short, callbacks=[Notes()])
    assert " ".join(calls) == "start step step log step epoch_end samples log save end"
    assert rows == run.metrics() and sheets == [("epoch-0001.png", "PNG")]


def test_the_loop_stops_on_request_with_no_callback_of_ours():
    class Stops(cr.Callback):
        def on_step(self, trainer):
            trainer.request_stop("enough")

    trainer = build(config=TOY)
    trainer.callbacks = [Stops()]
    trainer.train()
    assert (trainer.stop_reason, trainer.progress.step) == ("enough", 1)


@pytest.mark.parametrize("later", [ValueError("second"), SystemExit(3)])
def test_a_callback_that_raises_in_on_failure_hides_nothing(later, bot, capsys):
    class Clumsy(cr.Callback):
        def on_step(self, trainer):
            raise KeyError("first cause")

        def on_failure(self, trainer, error):
            raise later

    trainer = build(config=TOY)
    trainer.callbacks.insert(1, Clumsy())
    with pytest.raises(KeyError, match="first cause"):
        trainer.train()
    assert bot.headlines == ["toy started", "toy failed"] and "first cause" in Run("experiments/toy").status["error"]
    assert "Clumsy.on_failure also failed" in capsys.readouterr().err
