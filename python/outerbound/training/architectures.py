"""Freshly initialised networks, by name."""

import re
from math import pi, prod, sqrt
from typing import Any

import numpy as np

from outerbound.base.errors import InputError, check_choice
from outerbound.models.network import Network
from outerbound.training.normalisation import with_normalisations

# These have batch normalisation and Shi et al.'s first weights, unless told otherwise.
NORMALISED = ("cnn3", "cnn4", "cnn5-tiny", "cnn5-slim", "cnn5", "cnn7")
ARCHITECTURES = ("conv-small", "conv-large", "resnet-small", *NORMALISED, "dense-WIDTH-WIDTH-...")
ACTIVATIONS: dict[str, Any] = {
    "relu": "relu",
    "leaky-relu": ("leaky_relu", 0.01),
    "relu6": ("clip", np.float32(0), np.float32(6)),
    "sigmoid": "sigmoid",
    "tanh": "tanh",
    "softplus": "softplus",
    "elu": "elu",
    "gelu": "gelu",
    "gelu-tanh": "gelu_tanh",
    "silu": "silu",
    "mish": "mish",
    "hard-swish": "hard_swish",
}
INITIALISATIONS = ("uniform", "ibp")
MOST_WEIGHTS = 10**8

_DENSE = re.compile(r"dense((?:-[1-9][0-9]{0,8}){0,100})")


def is_architecture(name: str) -> bool:
    return name in ARCHITECTURES[:-1] or _DENSE.fullmatch(name) is not None


def initialised(
    name: str,
    sample_shape: tuple[int, ...],
    classes: int,
    activation: str,
    seed: int,
    init: str | None = None,
    batch_norm: bool = False,
) -> Network:
    check_choice("activation", activation, ACTIVATIONS)
    if init is None:
        init = "ibp" if name in NORMALISED else "uniform"
    check_choice("init", init, INITIALISATIONS)
    if not is_architecture(name):
        raise InputError(f"unknown architecture {name!r}; choose from {', '.join(ARCHITECTURES)}")
    f = ACTIVATIONS[activation]
    layers: list[Any]
    if dense := _DENSE.fullmatch(name):
        stack = _Stack(sample_shape or (1,), seed, init)
        layers, widths = [], [int(width) for width in dense[1].split("-")[1:]]
    else:
        stack = _Stack(_image_shape(name, sample_shape), seed, init)
        layers, widths = _convolutions(name, stack, f)
    for width in widths:
        layers += [stack.dense(width), f]
    stack.init = "uniform"  # no bounds of neurons follow the last layer
    net = Network.from_layers([*layers, stack.dense(classes)], stack.input_shape)
    return with_normalisations(net) if batch_norm else net


def _convolutions(name: str, stack: "_Stack", f: Any) -> tuple[list[Any], list[int]]:
    """The first layers, and the widths of the dense ones that follow."""
    if name in ("conv-small", "cnn4"):
        return [stack.halving(16), f, stack.halving(32), f], [100]
    if name == "conv-large":
        return [stack.same(32), f, stack.halving(32), f, stack.same(64), f, stack.halving(64), f], [512, 512]
    if name == "cnn3":
        return [stack.convolution(16, 5, 2), f, stack.halving(32), f], []
    if name == "cnn5-tiny":
        first = [stack.convolution(4, 1, 1), f, stack.convolution(32, 3, 2), f]
        return [*first, stack.convolution(64, 3, 2), f], [256]
    if name == "cnn5-slim":
        return [stack.same(8), f, stack.halving(32), f, stack.halving(64), f], [256]
    if name == "cnn5":
        return [stack.same(64), f, stack.halving(64), f, stack.halving(128), f], [512]
    if name == "cnn7":
        first = [stack.same(64), f, stack.same(64), f, stack.convolution(128, 3, 2), f]
        return [*first, stack.same(128), f, stack.same(128), f], [512]
    layers = []
    for channels in (16, 32):
        layers += [stack.halving(channels), f]
        layers += [("residual", [stack.same(channels), f, stack.same(channels)]), f]
    return layers, [100]


def _image_shape(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    image = (1, *shape) if len(shape) == 2 else shape
    if len(image) != 3 or min(image[1:]) < 4:
        raise InputError(
            f"{name} needs images of shape ([channels,] height, width), at least 4 by 4, but a sample has "
            f"the shape {shape}; reshape them with the channels first, or choose a network like dense-100-100"
        )
    return image


class _Stack:
    """Draws layers that follow one another, uniformly within 1 / sqrt(fan in) as torch does.

    Under `ibp` the weights are normal, and a row's magnitudes add up to about 2. That makes up for the half
    of the neurons that a ReLU silences, so intervals keep their width from layer to layer (Shi et al., 2021).
    """

    def __init__(self, input_shape: tuple[int, ...], seed: int, init: str) -> None:
        self.init = init
        self.input_shape = self.shape = input_shape
        self.random = np.random.default_rng(seed)
        self.weights = 0

    def dense(self, width: int) -> tuple[Any, ...]:
        inputs, self.shape = prod(self.shape), (width,)
        return self.draw(width, inputs)

    def halving(self, channels: int) -> tuple[Any, ...]:
        return self.convolution(channels, 4, 2)

    def same(self, channels: int) -> tuple[Any, ...]:
        return self.convolution(channels, 3, 1)

    def convolution(self, channels: int, kernel: int, stride: int) -> tuple[Any, ...]:
        (inputs, *sides), padding = self.shape, (kernel - 1) // 2
        self.shape = (channels, *((side + 2 * padding - kernel) // stride + 1 for side in sides))
        return *self.draw(channels, inputs, kernel, kernel), {"stride": stride, "padding": padding}

    def draw(self, *shape: int) -> tuple[Any, ...]:
        self.weights += prod(shape)
        if self.weights > MOST_WEIGHTS:
            raise InputError(f"the network would pass the limit of {MOST_WEIGHTS:,} weights")
        reach = prod(shape[1:]) ** -0.5
        if self.init == "ibp":
            weight = self.random.normal(0, sqrt(2 * pi) * reach**2, shape)
        else:
            weight = self.random.uniform(-reach, reach, shape)
        return weight.astype(np.float32), self.random.uniform(-reach, reach, shape[0]).astype(np.float32)
