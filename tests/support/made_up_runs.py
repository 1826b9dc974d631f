"""Run folders with chosen scores, for tests of what reads them."""

import json
from pathlib import Path

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.syntax import to_yaml


def made_up_run(path, kids, keys=(), baseline=100.0, state="finished", times=None, speed=2, error=None, more_scores=()):
    """Each epoch has 10 steps, and `kids` holds each one's score."""
    folder = Path(path)
    folder.mkdir(parents=True)
    chosen = {"exp.name": folder.name, "dataset.name": "demo", "evaluation.freq": 1, **dict(keys)}
    config = resolve(tree.merge(*(tree.nest(key, value) for key, value in chosen.items())), "a test")
    (folder / "config.yml").write_text(to_yaml(config.model_dump(mode="json")))
    status = {"state": state, "step": 10 * len(kids), "epoch": len(kids), "error": error}
    (folder / "status.json").write_text(json.dumps(status))
    with (folder / "metrics.jsonl").open("w") as file:
        for epoch, kid in enumerate(kids, start=1):
            time = times[epoch - 1] if times else 5 * epoch
            row = {
                "step": 10 * epoch,
                "epoch": epoch,
                "time": time,
                "images_per_second": speed,
                "loss/cycle": 1 / epoch,
            }
            scores = {"kid_dinov2": kid, "baseline_kid_dinov2": baseline, "content": epoch / 10} if kid else {}
            scores |= dict(more_scores)
            print(json.dumps(row | {f"eval/a2b/{name}": value for name, value in scores.items()}), file=file)
    return folder
