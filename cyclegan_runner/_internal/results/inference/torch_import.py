"""Converts a generator from the official PyTorch code of CycleGAN, pix2pix or CUT into one of ours."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from cyclegan_runner._internal.ground.system.project import VERSION
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.torch_file import read_state_dict
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.view import View
from cyclegan_runner._internal.services.runs.model_card import Card, card_entries
from cyclegan_runner._internal.training.memory import count_weights
from cyclegan_runner.models.networks import resnet, unet
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import GeneratorConfig

State = dict[str, np.ndarray]
_RESNET_KERNEL = re.compile(r"model\.(\d+)(?:\.conv_block\.(\d+))?\.weight")
_OUTER_CONVS = 6  # Three on the way down, and three on the way up.
_UNET_FIRST = "model.model.0.weight"


class _MisfitError(Exception):
    """Says why the tensors are not those of a generator that we can build."""


def import_generator(path: Path, crop: int = 256, stored_statistics: bool = False) -> Saved:
    """Builds a Keras generator from a PyTorch file. `crop` is its training size, which the file does not state.

    Batch norms use each image's own statistics, as in training with batches of one, unless `stored_statistics`.
    """
    # DataParallel and torch.compile add prefixes.
    state = {re.sub(r"^(module\.|_orig_mod\.)+", "", key): array for key, array in read_state_dict(path).items()}
    problem = f"{path} is not a generator from the official CycleGAN, pix2pix or CUT code"
    try:
        network, norms = _unet(state) if _UNET_FIRST in state else (_resnet(state), [])
        if stored_statistics and norms:
            network = _with_batch_norms(network, norms, state)
    except _MisfitError as reason:
        raise UsageError(f"{problem}: {reason}.") from None
    except (KeyError, ValueError, IndexError):
        raise UsageError(f"{problem}: its layers have other shapes.") from None
    if stored_statistics and not norms:
        raise UsageError(f"--eval is for batch norms, and {path} has none. Leave it out.")
    domains = (Intensity(shape[-1]) for shape in (network.input_shape, network.output_shape))
    return Saved(
        network, Card.parse({"version": VERSION} | card_entries(View((crop, crop), covers_patch=True), *domains))
    )


def _resnet(state: State) -> keras.Model:
    places = {key: (int(m[1]), int(m[2] or 0)) for key in state if (m := _RESNET_KERNEL.fullmatch(key))}
    kernels = sorted(places, key=places.__getitem__)
    if any(state[key].ndim == 1 for key in kernels):
        raise _MisfitError("its norms have weights, as with --norm batch, and only U-Nets are read with that")
    if len(kernels) < _OUTER_CONVS or kernels[0] != "model.1.weight" or any(state[key].ndim != 4 for key in kernels):
        raise _MisfitError(f"it holds {some_of(state) or 'no tensors'}. Generators' files have net_G in the name")
    blur_sizes = {state[key].shape[-1] for key in state if key.endswith(".filt")}  # CUT's: 3 down, and 4 up.
    settings = GeneratorConfig(
        filters=state[kernels[0]].shape[0],
        blocks=(len(kernels) - _OUTER_CONVS) // 2,
        dropout=any(key.endswith("conv_block.6.weight") for key in kernels),
        downsample="blur" if 3 in blur_sizes else "stride",
        upsample="blur" if 4 in blur_sizes else "transpose",
    )
    network = _built(resnet, state, settings, state[kernels[0]].shape[1], state[kernels[-1]].shape[0])
    for layer, key in zip(_convolutions(network), kernels, strict=True):
        layer.set_weights([state[key].transpose(2, 3, 1, 0), state[key.replace("weight", "bias")]])
    return network


def _unet(state: State) -> tuple[keras.Model, list[str]]:
    """Builds the U-Net, and returns it with the names of its batch norms, if it has those.

    In the file, each level is a module within the one before.
    """
    middle = ["model.model.1.model"]
    while f"{middle[-1]}.3.model.1.weight" in state:
        middle.append(f"{middle[-1]}.3.model")
    innermost = middle.pop()
    down = ["model.model.0", *(f"{level}.1" for level in (*middle, innermost))]
    up = [f"{innermost}.3", *(f"{level}.5" for level in reversed(middle)), "model.model.3"]
    norms = [*(f"{level}.2" for level in middle), f"{innermost}.4", *(f"{level}.6" for level in reversed(middle))]
    has_batch_norms = f"{innermost}.4.weight" in state
    if not has_batch_norms and "model.model.0.bias" not in state:
        raise _MisfitError("it has no norms, as with --norm none")
    filters, in_channels = state[_UNET_FIRST].shape[:2]
    settings = GeneratorConfig(model="unet", filters=filters, blocks=len(down))
    network = _built(unet, state, settings, in_channels, state["model.model.3.weight"].shape[1])
    for layer, name in zip(_convolutions(network), down + up, strict=True):
        layer.set_weights([state[f"{name}.weight"].transpose(2, 3, 1, 0), state.get(f"{name}.bias", layer.bias)])
    if not has_batch_norms:
        return network, []
    for layer, name in zip(_norms(network), norms, strict=True):
        layer.set_weights([state[f"{name}.weight"], state[f"{name}.bias"]])
    return network, norms


def _with_batch_norms(network: keras.Model, names: list[str], state: State) -> keras.Model:
    swaps = {norm: layers.BatchNormalization(epsilon=norm.epsilon, trainable=False) for norm in _norms(network)}
    swapped = keras.models.clone_model(network, clone_function=lambda layer: swaps.get(layer, layer))
    for norm, name in zip(swaps.values(), names, strict=True):
        norm.set_weights([state[f"{name}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")])
    return swapped


def _built(build: Callable[..., keras.Model], state: State, *arguments: Any) -> keras.Model:
    """Builds a network, unless it would have far more weights than the file.

    It is measured first, since a small file with odd shapes could ask for any amount of memory.
    """
    if count_weights(lambda: build(*arguments)) > 2 * sum(array.size for array in state.values()):
        raise ValueError
    return build(*arguments)


def _convolutions(network: keras.Model) -> list[layers.Layer]:
    return [layer for layer in network.layers if isinstance(layer, layers.Conv2D | layers.Conv2DTranspose)]


def _norms(network: keras.Model) -> list[layers.Layer]:
    return [layer for layer in network.layers if isinstance(layer, layers.GroupNormalization)]
