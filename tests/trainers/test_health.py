"""The stats, and each warning on a run that is rigged to earn it."""

import json

import numpy as np
import pytest
from support.launch import ROOT, TOY, build, train
from support.steps import step_on

import cyclegan_runner as cr
from cyclegan_runner._internal.results.evaluation.symptoms import is_inverted, is_worsening

pytestmark = pytest.mark.usefixtures("no_report")
RIGGED = ROOT / "tests/plugins/rigged.py"
SCORED = [f"model.structure={RIGGED}:scored_toy", f"dataset.data_loader.type={RIGGED}:HeldOutNumbers"]


def frozen_at(factor):
    """CycleGAN with generators that multiply by `factor`, and a discriminator that cannot learn either."""
    generator = [f"model={RIGGED}:scaling", f"options.by={factor}", "lr=0", "recons_weight=0", "identity_weight=0"]
    return [*(f"model.generator.{key}" for key in generator), "model.discriminator.lr=0", "trainer.steps_per_epoch=1"]


def warnings_of(run):
    return json.loads(file.read_text())["warned"] if (file := run.path / "health.json").exists() else {}


@pytest.mark.parametrize(("factor", "kind"), [(0.01, "collapse"), (0.99, "unchanged"), (-1, "inverted"), (0.6, None)])
def test_pictures_that_go_wrong(factor, kind, bot):
    run = train(*frozen_at(factor), "trainer.num_epochs=7")
    assert list(warnings_of(run)) == [kind] * bool(kind)
    assert bot.headlines == ["tiny started", *["tiny warning"] * bool(kind), "tiny finished"]
    assert not kind or ("model.generator." in bot.messages[1]["text"] and "photo" in bot.messages[1])


def test_a_discriminator_that_has_won_and_a_kind_that_is_off():
    learning = ["model.discriminator.lr=0.01", "trainer.steps_per_epoch=8", "trainer.num_epochs=20"]
    run = train(*frozen_at(0), *learning, "notify.warnings=[discriminator]", "trainer.save_checkpoint_freq=99")
    assert list(warnings_of(run)) == ["discriminator"] and run.rows[-1]["stat/judge_b/accuracy"] > 0.98


@pytest.mark.parametrize(
    ("metric", "wanted", "count"), [("closeness", "true", 1), ("error", "true", 0), ("closeness", "false", 0)]
)
def test_a_worsening_score_warns_once_over_resumes(metric, wanted, count, bot):
    settings = ["evaluation.freq=1", f"evaluation.metric={metric}", "model.options.optimizer.lr=0.01"]
    settings += ["trainer.num_epochs=12", "trainer.use_lr_decay=false", f"notify.warnings={wanted}"]
    for limit in (15, 27, "null") if count else ["null"]:
        run = train(*SCORED, *settings, f"trainer.max_steps={limit}", config=TOY, checkpoint="auto")
    assert bot.headlines.count("toy warning") == count and run.status["state"] == "finished"


def test_noise_is_no_worsening_and_a_negative_domain_is_no_inversion():
    def share_warned(runs):
        return np.mean([any(is_worsening(scores[:count]) for count in range(41)) for scores in runs])

    plateaus = 50 + 3 * np.random.default_rng(0).normal(size=(200, 40))
    assert share_warned(plateaus) < 0.1 and share_warned(plateaus + 2 * np.arange(40)) > 0.9
    files = sorted((ROOT / "datasets/demo/testA").iterdir())[:6]
    images = np.stack([cr.read_image(file) for file in files]) / 127.5 - 1
    assert is_inverted(images[:3], -images[:3], images[3:]) and not is_inverted(images[:3], -images[:3], -images[3:])


def test_the_stats_match_numpy_and_sum_to_the_losses():
    trainer = build("trainer.fake_pool_size=0", "model.discriminator.lr=0.01")
    batch = {name: array[None] for name, array in trainer.data_loader.sample(0).items()}
    for _ in range(5):
        step_on(trainer, batch)
    networks = trainer.model.networks
    fake_b = networks["a2b"](batch["a"])
    on_real, on_fake = (np.asarray(networks["judge_b"](images)) for images in (batch["b"], fake_b))
    cycle = 10 * np.abs(networks["b2a"](fake_b) - batch["a"]).mean()
    step_on(trainer, batch)
    losses, stats = trainer.losses(), trainer._record.stats
    assert stats["judge_b/accuracy"] == pytest.approx(((on_real > 0.5).mean() + (on_fake <= 0.5).mean()) / 2)
    assert stats["a2b/cycle"] == pytest.approx(cycle, rel=1e-4)
    for name in ("adversarial", "cycle", "identity"):
        assert stats[f"a2b/{name}"] + stats[f"b2a/{name}"] == pytest.approx(losses[name])
    assert stats["judge_a/loss"] + stats["judge_b/loss"] == pytest.approx(losses["discriminator"])


def test_a_stat_of_one_s_own_enters_no_loss():
    with_stats, plain = train(*SCORED, "exp.name=stats", config=TOY), train(config=TOY)
    loader = build("exp.name=other", config=TOY).data_loader
    assert with_stats.losses == plain.losses
    logged = [{key: value for key, value in row.items() if key.startswith("stat/")} for row in with_stats.rows]
    assert logged == [{"stat/first_input": loader.sample(index)["x"][0]} for index in range(6)]
