"""How the step is computed on this device: kernels, precision, XLA and determinism."""

import keras
import tensorflow as tf

from cyclegan_runner._internal.cluster.cluster import Cluster
from cyclegan_runner._internal.rewrites import fast
from cyclegan_runner._internal.rewrites.precision import in_half_precision
from cyclegan_runner.base.base_model import BaseModel
from cyclegan_runner.utils.errors import UsageError


def choose_numerics(model: BaseModel, cluster: Cluster) -> bool:
    """Gives the model its rewrite rules, and returns whether to compile with XLA."""
    settings = model.config.trainer
    obstacle = _obstacle_to_xla(model, cluster)
    if obstacle and settings.jit is True:
        raise UsageError(f"trainer.jit cannot be on {obstacle}. Set trainer.jit=false.")
    jit = (cluster.on_gpu and not obstacle) if settings.jit == "auto" else settings.jit

    if settings.precision != "float32":
        model._rules[:] = [in_half_precision(settings.precision.removeprefix("mixed_"))]
    elif settings.fast_kernels and not (cluster.on_gpu or jit or settings.detect_anomaly):
        model._rules[:] = fast.RULES
        # The graph is already as it should run; rewriting it again only delays the first step.
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    return jit


def _obstacle_to_xla(model: BaseModel, cluster: Cluster) -> str | None:
    if model.config.trainer.detect_anomaly:
        return "with trainer.detect_anomaly"
    layers = (layer for network in model.networks.values() for layer in network._flatten_layers())
    if cluster.local_replicas > 1 and any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers):
        return "with batch norm under --gpus, whose replicas meet inside the pass"
    return None
