"""Reads a built-in generator's keys from its Keras graph, for weights that came without their settings."""

import re
from typing import Any

Graph = dict[str, Any]  # A layer or a model, as Keras writes it to JSON.


def generator_keys(graph: Graph) -> dict[str, Any]:
    """Returns the keys of `model.generator` that build this graph. It is empty for any other network."""
    if any(layer.get("name") == "second_input_holder" for layer in _layers(graph)):
        graph = _models(graph)[-1]
    name, outer = graph["config"].get("name", ""), _layers(graph)
    is_wrapped, name = name.endswith("_over_slices"), name.removesuffix("_over_slices")
    if name not in _READERS:
        return {}
    try:
        keys = {"model": name, **_READERS[name](_models(graph)[0] if is_wrapped else graph)}
    except (LookupError, ValueError):  # A user's own network, under one of our names.
        return {}
    if not any(layer.get("name") == "result_and_uncertainty" for layer in outer):
        keys["uncertainty_weight"] = 0
    return keys


def _resnet(graph: Graph) -> dict[str, Any]:
    blocks = [layer for layer in _layers(graph) if re.fullmatch(r"block\d+", layer.get("name", ""))]
    first, second = _layers(graph, "Conv2D")[:2]
    downsample = "stride" if second["strides"][0] == 2 else "blur"
    return {"filters": first["filters"], "blocks": len(blocks), "downsample": downsample, **_decoder(graph)}


def _unet(graph: Graph) -> dict[str, Any]:
    blocks = len(_layers(graph, "Concatenate")) + 1
    return {"filters": _layers(graph, "Conv2D")[0]["filters"], "blocks": blocks, **_decoder(graph)}


def _decoder(graph: Graph) -> dict[str, Any]:
    resizing = {layer["interpolation"] for layer in _layers(graph, "UpSampling2D")}
    upsample = "blur" if "bilinear" in resizing else "resize" if resizing else "transpose"
    return {"upsample": upsample, "dropout": bool(_layers(graph, "Dropout"))}


def _plain_unet(graph: Graph) -> dict[str, Any]:
    convolutions = _layers(graph, "Conv[23]D")
    strides = [layer["strides"] for layer in convolutions if layer["strides"][-1] == 2]
    depths = [stride[0] for stride in strides if len(stride) == 3]
    return {"filters": convolutions[0]["filters"], "blocks": len(strides), "depth_strides": depths}


def _projected(graph: Graph) -> dict[str, Any]:
    decoder = _models(graph)[-1]
    return {"filters": _layers(decoder, "Conv2D")[0]["filters"] // 4}


def _pretrained(graph: Graph) -> dict[str, Any]:
    inputs = [layer["batch_shape"] for layer in _layers(_models(graph)[-1], "InputLayer")]
    noise = [shape[1] for shape in inputs if len(shape) == 2]
    redraws = bool(_layers(graph, "Cropping2D"))
    return _projected(graph) | {"stages": len(inputs) - len(noise) - 2, "noise": sum(noise), "redraws": redraws}


def _painter(graph: Graph) -> dict[str, Any]:
    [gate] = (model for model in _models(graph) if "gate" in model["config"]["name"])
    brush = "bold" if any(layer["max_value"] == 1 for layer in _layers(graph, "ReLU")) else "soft"
    stages = len(_layers(gate, "InputLayer"))
    return {"filters": _layers(gate, "Conv2D")[0]["filters"], "stages": stages, "brush": brush}


_READERS = {
    "resnet": _resnet,
    "light": _resnet,
    "unet": _unet,
    "plain_unet": _plain_unet,
    "pretrained": _pretrained,
    "projected": _projected,
    "painter": _painter,
}


def _layers(graph: Graph, kind: str = ".*") -> list[dict[str, Any]]:
    """Returns the settings of the model's layers, in order. `kind` is a pattern for their class's name."""
    return [layer["config"] for layer in graph["config"].get("layers", ()) if re.fullmatch(kind, layer["class_name"])]


def _models(graph: Graph) -> list[Graph]:
    return [layer for layer in graph["config"]["layers"] if "layers" in layer["config"]]
