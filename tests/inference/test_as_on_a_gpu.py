"""Translating and scoring under XLA, in batches and in 16 bits, against one image at a time in float32."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.launch import FIXTURE_RUN, ROOT, command

import cyclegan_runner as cr
from cyclegan_runner._internal.results.inference import job_runner, keras_runner, quick
from cyclegan_runner._internal.results.inference.compiled import Compiled
from cyclegan_runner._internal.results.inference.passes import in_batches

EMOJI = sorted((ROOT / "datasets/demo/testA").glob("*.png"))


@pytest.fixture
def batches(monkeypatch):
    """Makes `translate` act as on a GPU. Holds the size of each batch that XLA got."""
    sizes, call = [], Compiled.__call__

    def noted(self, images, *more):
        sizes.extend([len(images)] * (self._function is not self._plain))
        return call(self, images, *more)

    monkeypatch.setattr(Compiled, "__call__", noted)
    monkeypatch.setattr(quick, "may_have_gpu", lambda: True)
    monkeypatch.setattr(keras_runner, "wants_xla", lambda: True)
    monkeypatch.setattr(keras_runner, "_FAST_AFTER_PIXELS", 0)
    return sizes


def by_keras(file):
    network = keras.saving.load_model(FIXTURE_RUN / "models/final/a2b.keras")
    return (np.asarray(network(cr.read_image(file)[None] / 127.5 - 1))[0] + 1) * 127.5


@given(st.lists(st.sampled_from([(2, 3, 1), (3, 2, 1), (400, 400, 1)]), max_size=20))
def test_each_image_gets_its_own_result_in_order(shapes):
    images = [np.full(shape, number, np.float32) for number, shape in enumerate(shapes)]
    results = in_batches(lambda batch: -batch, images)
    assert [(y.shape, y.min(), y.max()) for y in results] == [(x.shape, -n, -n) for n, x in enumerate(images)]


@pytest.mark.parametrize("held_bytes", [2**26, 1])
def test_a_folder_of_two_sizes_with_bad_files(batches, held_bytes, monkeypatch, capsys):
    monkeypatch.setattr(job_runner, "_MAX_HELD_BYTES", held_bytes)
    Path("in").mkdir()
    for number, file in enumerate(EMOJI[:10]):
        Image.open(file).resize((16, 16 if number % 4 else 24)).save(f"in/{number}.png")
    for bad in (3, 7):  # One of them ends a batch.
        Path(f"in/{bad}.png").write_bytes(b"nothing")
    assert command("translate", FIXTURE_RUN, "in", "--out", "out", "--scale", "native") == 1
    assert "Wrote 8 of 10" in capsys.readouterr().out and max(batches) == (8 if held_bytes > 1 else 1)
    for result in Path("out").glob("*.png"):
        np.testing.assert_allclose(np.asarray(Image.open(result))[..., :3], by_keras(f"in/{result.name}"), atol=0.51)


def test_tiles_under_xla(batches):
    np.testing.assert_allclose(cr.load(FIXTURE_RUN)(EMOJI[0], "native", tile=32), by_keras(EMOJI[0]), atol=0.6)
    assert batches


def test_half_is_close_but_not_the_same():
    assert command("translate", FIXTURE_RUN, EMOJI[0], "--out", "out", "--scale", "native", "--half") == 0
    half = np.asarray(Image.open(f"out/{EMOJI[0].name}"))[..., :3]
    np.testing.assert_array_equal(half, cr.load(FIXTURE_RUN, half=True)(EMOJI[0], "native"))
    assert 0.51 < np.abs(half - by_keras(EMOJI[0])).max() < 2


def test_a_network_that_xla_refuses_runs_without(capsys):
    network = Compiled(lambda x: tf.numpy_function(np.negative, [x], x.dtype), xla=True)
    assert [network(tf.ones(1)).numpy().tolist() for _ in range(2)] == [[-1], [-1]]
    assert capsys.readouterr().out.count("runs without") == 1


@pytest.mark.slow
def test_scores_are_the_same_in_batches(weights):
    plain, batched = (
        cr.evaluate(FIXTURE_RUN, {"evaluation.max_images": 10, "trainer.jit": on}) for on in (False, True)
    )
    for direction, scores in plain.items():
        numbers = {key: value for key, value in scores.items() if isinstance(value, float)}
        assert {key: batched[direction][key] for key in numbers} == pytest.approx(numbers, rel=1e-3)
        assert "kid_dinov2" in numbers and batched[direction] != scores
