"""Of two launches for one folder, the loser says so in its own terminal, and sends no message."""

import pytest
from support.launch import TOY, Run, build

import cyclegan_runner as cr
from cyclegan_runner._internal.running.launch import launch
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.lock import lock_run

pytestmark = pytest.mark.usefixtures("no_report")


def test_the_winner_holds_the_folder(bot):
    winner, loser = build(config=TOY), build(config=TOY)

    class LetsTheLoserTry(cr.Callback):
        def on_step(self, trainer):
            if trainer.progress.step == 1:
                with pytest.raises(cr.UsageError, match="is in use by pid"):
                    loser.train()

    winner.callbacks.append(LetsTheLoserTry())
    winner.train()
    assert bot.headlines == ["toy started", "toy finished"]


@pytest.mark.parametrize("checkpoint", [0, "auto"])
def test_the_winner_has_come_and_gone(checkpoint, bot):
    winner, loser = build(config=TOY, checkpoint=checkpoint), build(config=TOY, checkpoint=checkpoint)
    winner.train()
    with pytest.raises(cr.UsageError, match="another launch has used"):
        loser.train()
    run = Run("experiments/toy")
    assert bot.headlines == ["toy started", "toy finished"] and run.status["state"] == "finished"
    assert not (run.path / "superseded").exists()


def test_the_winner_takes_the_folder_while_the_loser_plans(bot, monkeypatch):
    run, plan, locks = RunFolder(Run("experiments/toy").path), launch.plan, []

    def overtaken(*arguments):
        run.path.mkdir(parents=True)
        locks.append(lock_run(run))
        run.config.touch()
        return plan(*arguments)

    monkeypatch.setattr(launch, "plan", overtaken)
    with pytest.raises(cr.UsageError, match="is in use by"):
        cr.train(TOY)
    assert not bot.messages
