"""An endless toy run, on each back end."""

import pytest

from support.launch import PLUGINS, TOY, Launch, Run

ENDLESS = ["trainer.num_epochs=1000", "trainer.steps_per_epoch=100000", "dataset.data_loader.options.pause=0.04"]
FAULTS = f"trainer.callbacks.faults.use={PLUGINS}:Faults"
# The flags, the number of Horovod ranks, and the rank that the fault is on.
PLACES = {"one": ([], 0, 0), "gpus": (["--gpus", 2, "--cpu"], 0, 0), "master": ([], 2, 0), "other": ([], 2, 1)}


def on(*usual, among=tuple(PLACES)):
    """Runs a test in the usual places, and with --all in the rest too."""
    cases = [pytest.param(place, marks=() if place in usual else pytest.mark.slow) for place in among]
    return pytest.mark.parametrize("place", cases)


def launch(place, *overrides):
    flags, ranks, rank = PLACES[place]
    return Launch("--config", TOY, *flags, *ENDLESS, FAULTS, *overrides, ranks=ranks), Run("experiments/toy"), rank


def running(place, *overrides):
    job, run, rank = launch(place, *overrides)
    return job.reach(run, 3), run, rank
