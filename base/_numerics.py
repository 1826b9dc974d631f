"""How the step is computed on this device: kernels, precision, XLA and determinism."""

from typing import TYPE_CHECKING

import keras
import tensorflow as tf

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.cluster.devices import cpu_has_bfloat16
from cyclegan_runner._internal.services.rewrites import enlarging, fast
from cyclegan_runner._internal.services.rewrites.precision import in_half_precision
from cyclegan_runner._internal.services.rewrites.rewrite import Rule, all_layers
from cyclegan_runner._internal.services.rewrites.small_layers import max_pool_by_slices
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import TrainerConfig

if TYPE_CHECKING:
    from cyclegan_runner.base.base_model import BaseModel


def rewrite_rules(settings: TrainerConfig) -> list[Rule]:
    """Returns the rules that swap the networks' layers: for fast kernels, determinism and mixed precision."""
    half = None if settings.precision == "float32" else settings.precision.removeprefix("mixed_")
    return [
        *(fast.rules(half) if uses_fast_kernels(settings) else []),
        *([max_pool_by_slices, enlarging.by_neighbours] if settings.deterministic else []),
        *([in_half_precision(half)] if half else []),
    ]


def batches_passes(settings: TrainerConfig) -> bool:
    """Whether passes through one network are joined in one batch. On a CPU that is no faster, unless XLA is on."""
    return settings.jit is True or bool(tf.config.get_visible_devices("GPU"))


def choose_numerics(model: "BaseModel", cluster: Cluster) -> bool:
    """Sets TensorFlow's options for this run, and returns whether to compile with XLA."""
    settings = model.config.trainer
    obstacle = _obstacle_to_xla(model, cluster)
    if obstacle and settings.jit is True:
        raise UsageError(f"trainer.jit cannot be on {obstacle}. Set trainer.jit=false.")
    # With the fast kernels the graph is already as it should run, and TensorFlow's optimiser only delays the start.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": uses_fast_kernels(settings)})
    if settings.precision == "mixed_bfloat16" and not (cluster.on_gpu or cpu_has_bfloat16()):
        log.warning("this processor has no bfloat16 units, so the steps will be slow. Set trainer.precision=float32.")
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    return (cluster.on_gpu and not obstacle) if settings.jit == "auto" else settings.jit


def uses_fast_kernels(settings: TrainerConfig) -> bool:
    obstacles = (settings.jit is True, settings.detect_anomaly, tf.config.get_visible_devices("GPU"))
    return settings.fast_kernels and settings.precision != "mixed_float16" and not any(obstacles)


def _obstacle_to_xla(model: "BaseModel", cluster: Cluster) -> str | None:
    if model.config.trainer.detect_anomaly:
        return "with trainer.detect_anomaly"
    layers = [layer for layer in all_layers(model.networks.values()) if layer.trainable]
    if cluster.local_replicas > 1 and any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers):
        return "with batch norm under --gpus, which averages over the devices inside the pass"
    return None
