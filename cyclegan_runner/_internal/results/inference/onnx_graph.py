"""Turns a saved Keras network into an ONNX graph, from its JSON and its weights alone.

tf2onnx needs TensorFlow, whose import takes longer than translating a photo. This knows only the layers of the built-in
2-D generators. In the graph, images have their channels first, and a vector is an image of one pixel.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from cyclegan_runner._internal.ground.system.stored import Document
from cyclegan_runner._internal.services.runs.model_file import HOLDER

IMAGE, SECOND = "image", "second"
_OPSET, _IR_VERSION = 17, 8
_WIDE = 32  # Filters, for each pixel of spacing. The paper's generator has 64.
_ACTIVATIONS = {"linear": "Identity", "relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid"}
# A layer that has one of these settings must have it at one of these values.
_USUAL: dict[str, tuple[Any, ...]] = {
    "data_format": ("channels_last",),
    "dilation_rate": ([1, 1],),
    "depth_multiplier": (1,),
    "output_padding": (None,),
    "threshold": (0,),
    "axis": (-1, [-1], 3),
    "renorm": (False,),
    "lora_rank": (None,),
    "quantization_config": (None,),
}


class UnknownLayerError(ValueError):
    """The network has a layer or a setting that this module does not know."""


class Value(NamedTuple):
    """A tensor in the graph, and how many of the input's pixels lie between two of its own. A vector has 0."""

    name: str
    spacing: float = 1


class Graph:
    """A network's ONNX `model`, and what else has to be known to run it."""

    def __init__(self, network: Document, weights: Sequence[np.ndarray]) -> None:
        """Takes the weights in the order of Keras's `network.weights`."""
        self.multiple = 1.0
        """What an image's sides must be multiples of."""
        self.second: tuple[np.ndarray, ...] = ()
        """The value that the network holds for its second input, if it has one."""
        self.is_wide = False
        """Whether it has wide convolutions on large feature maps, for which TensorFlow has our faster kernels."""
        self._weights = iter(weights)
        self._nodes: list[Any] = []
        self._constants: list[TensorProto] = []
        _, *sides, self.channels = network["config"]["layers"][0]["config"]["batch_shape"]
        _require(sides == [None, None])
        [output] = self._network(network, [Value(self._op("Transpose", IMAGE, perm=[0, 3, 1, 2]))])
        _require(output.spacing == 1 and next(self._weights, None) is None)
        self.model = self._model(self._op("Transpose", output.name, perm=[0, 2, 3, 1]))

    def _model(self, output: str) -> ModelProto:
        shapes = {IMAGE: [1, "rows", "columns", self.channels]}
        shapes |= {SECOND: [1, self.second[0].size, 1, 1]} if self.second else {}
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "generator", inputs, outputs, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)

    def _network(self, network: Document, inputs: list[Value]) -> list[Value]:
        _require(network["class_name"] == "Functional")
        config = network["config"]
        made = {name: [value] for (name, _, _), value in zip(_listed(config["input_layers"]), inputs, strict=True)}
        for layer in config["layers"]:
            if layer["class_name"] != "InputLayer":
                [call] = layer["inbound_nodes"]
                _require(not any(call["kwargs"].values()))  # Such as a dropout that stays on.
                sources = (tensor["keras_history"] for tensor in _tensors(call["args"]))
                made[layer["name"]] = self._layer(layer, [made[name][at] for name, _, at in sources])
        return [made[name][at] for name, _, at in _listed(config["output_layers"])]

    def _layer(self, layer: Document, inputs: list[Value]) -> list[Value]:
        kind, config = layer["class_name"], layer["config"]
        _require(layer["module"].partition(".")[0] == "keras")
        if layer["name"] == HOLDER:
            _require(len(config["layers"][-1]["config"]["target_shape"]) == 1)
            _, value = next(self._weights), next(self._weights)
            self.second = (value,)
            return [Value(SECOND, 0)]
        if "layers" in config:
            return self._network(layer, inputs)
        _require(all(config[key] in values for key, values in _USUAL.items() if key in config))
        _require(_type_of(config) == "float32" and (kind != "Reshape" or not inputs[0].spacing))
        spacing = max(each.spacing for each in inputs)
        stride = max(config.get("strides", [1]))
        spacing *= 1 / stride if kind == "Conv2DTranspose" else stride / max(config.get("size", [1]))
        self.multiple = max(self.multiple, spacing)
        self.is_wide |= config.get("kernel_size") == [3, 3] and config.get("filters", 0) >= _WIDE * max(4, spacing)
        convert: Callable[..., str | list[str]] | None = getattr(self, f"_{kind}", None)
        if convert is None:
            raise UnknownLayerError(kind)
        config = config | {"input_channels": next(_tensors(layer["inbound_nodes"][0]["args"]))["shape"][-1]}
        outputs = convert(config, *(each.name for each in inputs))
        return [Value(name, spacing) for name in ([outputs] if isinstance(outputs, str) else outputs)]

    def _op(self, kind: str, *inputs: str | np.ndarray | float, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(kind, names, [output := f"value{len(self._nodes)}"], **attributes))
        return output

    def _constant(self, value: np.ndarray | float) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        self._constants.append(numpy_helper.from_array(array, name := f"constant{len(self._constants)}"))
        return name

    def _convolved(self, kind: str, config: Document, x: str, kernel: np.ndarray, **attributes: Any) -> str:
        bias = [next(self._weights)] if config["use_bias"] else []
        return self._Activation(config, self._op(kind, x, kernel, *bias, **_windows(config), **attributes))

    def _scaled(self, x: str, scale: Any, offset: Any) -> str:
        return self._op("Add", self._op("Mul", x, _by_channel(scale)), _by_channel(offset))

    def _gamma_and_beta(self, config: Document) -> list[Any]:
        return [next(self._weights) if config[key] else plain for key, plain in (("scale", 1), ("center", 0))]

    # Each of the following converts the Keras layer of its name.

    def _Conv2D(self, config: Document, x: str) -> str:
        return self._convolved("Conv", config, x, next(self._weights).transpose(3, 2, 0, 1), group=config["groups"])

    def _DepthwiseConv2D(self, config: Document, x: str) -> str:
        kernel = next(self._weights).transpose(2, 3, 0, 1)
        return self._convolved("Conv", config, x, kernel, group=len(kernel))

    def _Conv2DTranspose(self, config: Document, x: str) -> str:
        kernel, size, strides = next(self._weights), config["kernel_size"], config["strides"]
        _require(size == strides or (config["padding"] == "valid" and min(size) >= max(strides)))
        return self._convolved("ConvTranspose", config | {"padding": "valid"}, x, kernel.transpose(3, 2, 0, 1))

    def _Dense(self, config: Document, x: str) -> str:
        return self._convolved("Conv", config, x, next(self._weights).T[:, :, None, None])

    def _ZeroPadding2D(self, config: Document, x: str) -> str:
        return self._op("Pad", x, _pads(config["padding"]))

    def _Cropping2D(self, config: Document, x: str) -> str:
        return self._op("Pad", x, -_pads(config["cropping"]))

    def _Pad(self, config: Document, x: str) -> str:
        batch, *sides, channels = config["pad_width"]
        _require(config["mode"] == "reflect" and not any(batch + channels))
        return self._op("Pad", x, _pads(sides), mode="reflect")

    def _MaxPooling2D(self, config: Document, x: str) -> str:
        return self._op("MaxPool", x, kernel_shape=config["pool_size"], **_windows(config))

    def _AveragePooling2D(self, config: Document, x: str) -> str:
        return self._op("AveragePool", x, kernel_shape=config["pool_size"], **_windows(config))

    def _UpSampling2D(self, config: Document, x: str) -> str:
        mode = {"nearest": "nearest", "bilinear": "linear"}[config["interpolation"]]
        return self._op("Resize", x, "", np.array([1, 1, *config["size"]], np.float32), mode=mode)

    def _Activation(self, config: Document, x: str) -> str:
        return self._op(_ACTIVATIONS[config["activation"]], x)

    def _LeakyReLU(self, config: Document, x: str) -> str:
        return self._op("LeakyRelu", x, alpha=float(config["negative_slope"]))

    def _ReLU(self, config: Document, x: str) -> str:
        x = self._LeakyReLU(config, x) if config["negative_slope"] else self._op("Relu", x)
        return x if config["max_value"] is None else self._op("Min", x, config["max_value"])

    def _Rescaling(self, config: Document, x: str) -> str:
        return self._scaled(x, config["scale"], config["offset"])

    def _BatchNormalization(self, config: Document, x: str) -> str:
        (gamma, beta), mean, variance = self._gamma_and_beta(config), next(self._weights), next(self._weights)
        scale = gamma / np.sqrt(variance + config["epsilon"])
        return self._scaled(x, scale, beta - mean * scale)

    def _GroupNormalization(self, config: Document, x: str) -> str:
        channels = config["input_channels"]
        _require(config["groups"] in (-1, channels))
        gamma, beta = (np.full(channels, each, np.float32) for each in self._gamma_and_beta(config))
        return self._op("InstanceNormalization", x, gamma, beta, epsilon=config["epsilon"])

    def _RMSNormalization(self, config: Document, x: str) -> str:
        mean_square = self._op("ReduceMean", self._op("Mul", x, x), axes=[1])
        root = self._op("Sqrt", self._op("Add", mean_square, config["epsilon"]))
        return self._op("Mul", self._op("Div", x, root), _by_channel(next(self._weights)))

    def _UnitNormalization(self, config: Document, x: str) -> str:
        return self._op("LpNormalization", x, axis=1)

    def _Reshape(self, config: Document, x: str) -> str:
        _require(config["target_shape"][:-1] == [1, 1])
        return x

    def _Split(self, config: Document, x: str) -> list[str]:
        names = [f"{x}_part{number}" for number in range(config["indices_or_sections"])]
        self._nodes.append(helper.make_node("Split", [x], names, axis=1))
        return names

    def _Concatenate(self, config: Document, *inputs: str) -> str:
        return self._op("Concat", *inputs, axis=1)

    def _Add(self, config: Document, one: str, other: str) -> str:
        return self._op("Add", one, other)

    def _Subtract(self, config: Document, one: str, other: str) -> str:
        return self._op("Sub", one, other)

    def _Multiply(self, config: Document, one: str, other: str) -> str:
        return self._op("Mul", one, other)

    def _Identity(self, config: Document, x: str) -> str:
        return x

    _Dropout = _Identity


def _require(condition: object) -> None:
    if not condition:
        raise UnknownLayerError


def _type_of(config: Document) -> str:
    policy = config.get("dtype", "float32")
    return str(policy["config"]["name"] if isinstance(policy, dict) else policy)


def _listed(tensors: list[Any]) -> list[Any]:
    return [tensors] if isinstance(tensors[0], str) else tensors


def _tensors(arguments: list[Any]) -> Iterator[Document]:
    for each in arguments:
        yield from _tensors(each) if isinstance(each, list) else [each["config"]]


def _windows(config: Document) -> dict[str, Any]:
    padding = "SAME_UPPER" if config.get("padding") == "same" else "NOTSET"
    return {"strides": config.get("strides", [1, 1]), "auto_pad": padding}


def _pads(sides: list[list[int]]) -> np.ndarray:
    return np.array([[0, 0], [0, 0], *sides], np.int64).T.ravel()


def _by_channel(values: Any) -> np.ndarray:
    return np.array(values, np.float32).reshape(-1, 1, 1)
