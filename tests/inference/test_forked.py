"""A translator works in other processes, as in the workers of a PyTorch `DataLoader`."""

import functools
import multiprocessing
import pickle
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.files import negating_model, noise
from support.launch import FIXTURE_RUN, wait_until

import cyclegan_runner as cr

PIXELS = noise((32, 32, 3))


def in_a_forked_daemon(work):
    """Returns what `work` returns there. No process may be left."""
    ours, theirs = multiprocessing.Pipe()

    def run():
        theirs.send((work(), [child.pid for child in psutil.Process().children()]))

    worker = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    worker.start()
    theirs.close()
    try:
        assert ours.poll(120), "the worker hangs"
        answer, [helper] = ours.recv()
    finally:
        worker.kill()
        worker.join()
    wait_until(lambda: not psutil.pid_exists(helper) or psutil.Process(helper).status() == psutil.STATUS_ZOMBIE, 30)
    return answer


def test_one_that_was_loaded_before_the_fork():
    translate = cr.load(shutil.copytree(FIXTURE_RUN, "run"))
    expected = translate(PIXELS)
    shutil.rmtree("run")

    def work():
        with pytest.raises(cr.UsageError, match=r"nowhere\.png"):
            translate("nowhere.png")
        return translate(PIXELS), translate.channels

    result, channels = in_a_forked_daemon(work)
    np.testing.assert_array_equal(result, expected)
    assert channels == 3


@pytest.mark.slow
def test_a_worker_loads_one_after_its_parent_has_used_another():
    cr.load(FIXTURE_RUN)(PIXELS)
    negating_model()
    load = functools.cache(lambda: cr.load("model.keras"))
    np.testing.assert_array_equal(in_a_forked_daemon(lambda: load()(PIXELS)), 255 - PIXELS)


def test_it_can_be_pickled_for_spawned_workers():
    negating_model()
    stored = pickle.dumps(cr.load("model.keras"))
    Path("model.keras").unlink()
    np.testing.assert_array_equal(pickle.loads(stored)(PIXELS), 255 - PIXELS)
