"""Scores mean little if they come from the network that a model was trained to fool."""

from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.methods.method import Method
from cyclegan_runner._internal.ground.methods.networks import uses_frozen_features
from cyclegan_runner.utils.schema import Config


def warn_of_flattering_scores(config: Config, method: Method) -> None:
    if not uses_frozen_features(config, method) or not config.evaluation.features:
        return
    if Path(config.model.features).resolve() == Path(config.evaluation.features).resolve():
        log.warning(
            "model.features and evaluation.features are the same network, and scores from the network that a model "
            "was trained against flatter it. Keep a ResNet-18 for the first, and DINOv2 for the second."
        )
    if config.evaluation.inception:
        log.warning(
            "fid and kid flatter this model: it is trained against a network that, like Inception, learnt ImageNet's "
            "classes (Kynkäänniemi et al. 2023). Report kid_dinov2 beside them."
        )
