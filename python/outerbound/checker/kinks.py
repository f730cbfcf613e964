"""Every operator with a kink, written with Relu and affine operators. This order numbers a node's ReLUs."""

from collections.abc import Callable, Mapping
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from .base import BadInput
from .fixed import Array

# Adds a node, whose inputs are names or constants, and returns its output's name.
Emit = Callable[..., str]
Operand = str | Array

OPERATORS = ("Abs", "Clip", "HardSigmoid", "LeakyRelu", "Max", "Min", "PRelu")
POOLS = ("GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin")


def elementwise(emit: Emit, operator: str, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
    def number(name: str, default: float) -> Array:
        return np.array(attributes.get(name, default), np.float32)

    x = inputs[0]
    if operator in ("Abs", "LeakyRelu", "PRelu"):
        slope = inputs[1] if operator == "PRelu" else number("alpha", -1 if operator == "Abs" else 0.01)
        positive = emit("Relu", x)
        return emit("Add", positive, emit("Mul", emit("Sub", x, positive), slope))
    if operator == "HardSigmoid":
        x = emit("Add", emit("Mul", x, number("alpha", 0.2)), number("beta", 0.5))
        inputs = [x, np.array(0.0), np.array(1.0)]
    if operator in ("Max", "Min"):
        return reduce(lambda a, b: _extreme(emit, a, b, operator == "Max"), inputs[1:], x)
    for index, name, default in ((1, "min", -np.inf), (2, "max", np.inf)):
        end = [*inputs, None, None][index]
        end = number(name, default) if end is None else end
        if isinstance(end, str) or (end != default).any():
            x = _extreme(emit, x, end, name == "min")
    return x


def _extreme(emit: Emit, a: Operand, b: Any, greatest: bool) -> str:
    excess = emit("Relu", emit("Sub", a, b))
    return emit("Add", b, excess) if greatest else emit("Sub", a, excess)


def pool(emit: Emit, operator: str, x: str, places: Array) -> str:
    """A knock-out tournament along the last axis of `places`, which are flat in x or else negative."""
    if (places.max(axis=-1) < 0).any():
        raise BadInput("a window lies wholly in the padding")
    places = np.where(places < 0, places.max(axis=-1, keepdims=True), places)
    *shape, count = places.shape
    rivals = emit("Gather", emit("Reshape", x, np.array([-1])), places.reshape(prod(shape), count))
    while count > 1:
        b, a = (emit("Gather", rivals, np.arange(first, count // 2 * 2, 2), axis=1) for first in (0, 1))
        winners = _extreme(emit, a, b, operator != "ReduceMin")
        if count % 2:
            winners = emit("Concat", winners, emit("Gather", rivals, np.array([count - 1]), axis=1), axis=1)
        rivals, count = winners, (count + 1) // 2
    return emit("Reshape", rivals, np.array(shape, np.int64))
