"""What the generators and the discriminators on frozen features are both built from."""

import keras
from keras import layers

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.models._frozen import FEATURE_WIDTHS
from cyclegan_runner.models._layers import zero_pad


def feature_inputs(stages: int) -> list[Tensor]:
    return [keras.Input((None, None, width)) for width in FEATURE_WIDTHS[: stages + 1]]


def conv(x: Tensor, filters: int, size: int, kind: type[layers.Conv2D] = layers.Conv2D, stride: int = 1) -> Tensor:
    return kind(filters, size, stride, kernel_initializer=usual_start())(zero_pad(x) if size > 1 else x)


def usual_start() -> keras.Initializer:
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


def leaky(x: Tensor) -> Tensor:
    return layers.LeakyReLU(0.2)(x)
