"""What shows only at full size, or after many steps."""

import psutil
import pytest
from support.launch import TINY, Launch, Run, main, shared

pytestmark = pytest.mark.slow


def test_memory_stays_flat_over_5000_steps():
    settings = ["trainer.num_epochs=51", "trainer.steps_per_epoch=100", "trainer.log_every=50", "trainer.average=ema"]
    job, run = Launch("--config", TINY, *settings), Run("experiments/tiny")
    early, late = (psutil.Process(job.reach(run, step).process.pid).memory_info().rss / 1e6 for step in (1000, 5000))
    print(f"{early:.0f} MB at step 1000, {late:.0f} MB at step 5000")
    assert late - early < 60  # Room for the report's first drawing, which may fall in between.


def test_horse2zebra_at_the_paper_s_settings():
    main("--config", "horse2zebra", f"dataset.path={shared('datasets/horse2zebra')}", "trainer.max_steps=2")
    run = Run("experiments/horse2zebra")
    assert run.status["state"] == "stopped" and run.arrays("step-00000002")["pool/fake_b/images"].shape == (
        2,
        256,
        256,
        3,
    )


def test_the_whole_demo_raises_no_warning(bot):
    assert "warning" not in Launch().wait(0, seconds=1500)
    assert bot.headlines == ["demo started", "demo finished"]
