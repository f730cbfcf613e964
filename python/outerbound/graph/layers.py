"""Making layers from expressions, and keeping a program's list of layers tidy."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from outerbound.base.types import Floats
from outerbound.graph.activations import EXACT
from outerbound.graph.expression import Expression, stored
from outerbound.graph.program import Dense, Layer, Noise, Program, Term
from outerbound.graph.terms import is_nearly_zero, weight_of

_STRIP = 64


def affine(terms: Iterable[Term], bias: Expression) -> Layer:
    """A layer without activation. `settled` gives it its noise."""
    return Layer(tuple(terms), bias.value, bias_origin=bias)


def bias_of(layer: Layer) -> Expression:
    return layer.bias_origin or stored(layer.bias)


def with_affine(layer: Layer, terms: Iterable[Term], bias: Expression) -> Layer:
    return replace(layer, terms=tuple(terms), bias=bias.value, bias_origin=bias)


def with_activation_of(layer: Layer, other: Layer) -> Layer:
    return replace(
        layer,
        activation=other.activation,
        parameters=other.parameters,
        node=other.node,
        tolerance=other.tolerance,
    )


def has_own_error(layer: Layer) -> bool:
    """Whether a runtime's error in a whole kernel is attached to this layer's x, which must then stay."""
    return layer.tolerance not in (None, EXACT)


def is_finite(layer: Layer) -> bool:
    return bias_of(layer).finite and all(weight_of(term).finite for term in layer.terms)


def settled(layer: Layer) -> Layer:
    """The layer with contiguous arrays, and with the noise that the errors of its expressions call for."""
    if layer.bias_origin is None:
        return layer
    relative = floor = 0.0
    for weight in map(weight_of, layer.terms):
        if weight.error is not None:
            # Cancellation and underflow leave errors that are not small beside their weights.
            small = weight.error * 2.0**40 < abs(weight.value)
            ratios = weight.error[small] / abs(weight.value[small])
            relative = max(relative, float(ratios.max(initial=2.0**-53)))
            floor += float(weight.error[~small].max(initial=0.0))
    error = layer.bias_origin.error
    up = 1 + 2.0**-52 * (len(layer.terms) + 1)
    return replace(
        layer,
        terms=tuple(replace(term, weight=_contiguous(term.weight)) for term in layer.terms),
        bias=np.ascontiguousarray(layer.bias),
        noise=Noise(relative * up, floor * up, None if error is None else np.ascontiguousarray(error)),
    )


def _contiguous(weight: Floats) -> Floats:
    """numpy copies a large transposed matrix with a cache miss for each entry, but not a strip of it.

    One that is nearly all zeros is not worth a copy, since the core will get only the rest.
    """
    if weight.ndim == 2 and not weight.flags.c_contiguous and is_nearly_zero(weight):
        return weight
    if weight.ndim != 2 or weight.flags.c_contiguous:
        return np.ascontiguousarray(weight)
    copy = np.empty(weight.shape)
    for start in range(0, weight.shape[1], _STRIP):
        copy[:, start : start + _STRIP] = weight[:, start : start + _STRIP]
    return copy


def sizes(program: Program) -> list[int]:
    """The number of neurons in the input and in each layer."""
    return [program.input_size, *(len(layer.bias) for layer in program.layers)]


def readers(layers: Sequence[Layer]) -> list[list[int]]:
    """For the input and each layer, the layers that read it, once per term."""
    found: list[list[int]] = [[] for _ in range(len(layers) + 1)]
    for index, layer in enumerate(layers, 1):
        for term in layer.terms:
            found[term.source].append(index)
    return found


def renumbered(program: Program, numbers: dict[int, int], first: Sequence[Layer] = ()) -> Program:
    """The layers `first`, then those that have a new number."""
    layers = list(first)
    for index, layer in enumerate(program.layers, 1):
        if index in numbers:
            terms = tuple(replace(term, source=numbers[term.source]) for term in layer.terms)
            maximum = layer.maximum and replace(layer.maximum, source=numbers[layer.maximum.source])
            layers.append(replace(layer, terms=terms, maximum=maximum))
    tensors = {
        name: replace(tensor, layer=numbers[tensor.layer])
        for name, tensor in program.tensors.items()
        if tensor.layer in numbers
    }
    return Program(program.input_size, tuple(layers), tensors)


def pruned(program: Program) -> Program:
    """The program without the layers on which its output does not depend."""
    live = {0, len(program.layers)}
    for index in range(len(program.layers), 0, -1):
        if index in live:
            live.update(term.source for term in program.layers[index - 1].terms)
    return renumbered(program, {old: new for new, old in enumerate(sorted(live))})


def followed_by(
    program: Program, weight: Floats, bias: Floats | None = None, activation: str = "identity"
) -> Program:
    """The program with one more dense layer, whose numbers are exact."""
    term = Dense(len(program.layers), np.ascontiguousarray(weight))
    last = Layer((term,), np.zeros(len(weight)) if bias is None else bias, activation)
    return Program(program.input_size, (*program.layers, last))
