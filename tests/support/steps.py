"""Single steps of a trainer, on batches of a test's choosing."""

import numpy as np

from cyclegan_runner._internal.services.step.inputs import packed
from cyclegan_runner._internal.training.plugins.registry import make_loader, make_model
from cyclegan_runner.base._prefetch import Feed
from cyclegan_runner.utils.config import process_config, typed
from support.launch import TINY


def step_on(trainer, batch):
    samples = [dict(zip(batch, rows, strict=True)) for rows in zip(*batch.values(), strict=True)]
    averaging = trainer.progress.epochs_done >= trainer.config.trainer.average_start_epoch
    trainer._take_step(packed([sample | {"_keys": np.zeros(2, np.int32)} for sample in samples], 1, averaging))


def first_inputs(trainer):
    feed = Feed(trainer.config, trainer.data_loader, trainer.cluster)
    inputs = feed.read(trainer.progress).result()
    feed.close()
    return inputs


def trainer_on(cluster, *overrides, config=TINY):
    """A trainer with no callbacks. A CPU takes the GPU's path through the loop if the cluster claims to be one."""
    settings = typed(process_config(config, overrides=overrides, cpu=True))
    model, trainer_class = make_model(settings, loader := make_loader(settings))
    return trainer_class(model, loader, cluster)


def traced_step(trainer):
    inputs = first_inputs(trainer)
    return trainer._compiled_step.traced(inputs).get_concrete_function(inputs)


def losses_of_steps(trainer, count):
    """A row of losses for each step."""
    rows = []
    for _ in range(count):
        trainer._take_step(first_inputs(trainer))
        rows.append(list(trainer.losses().values()))
    return np.array(rows)
