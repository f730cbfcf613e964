"""Layers and neurons that compute the same real function become one, so that they cancel at once."""

from collections.abc import Hashable, Iterator
from dataclasses import fields, replace
from itertools import pairwise, starmap

import numpy as np

from outerbound.base.types import Array, Floats, Indices
from outerbound.graph.layers import pruned
from outerbound.graph.program import Dense, Layer, Program, Sparse, Term
from outerbound.graph.terms import compacted, from_entries


def shared(program: Program) -> Program:
    """Not for a deployed program, in which each copy may round in its own way."""
    return _with_shared_neurons(_with_shared_layers(program))


def _with_shared_layers(program: Program) -> Program:
    layers: list[Layer] = []
    numbers = [0]
    known: dict[Hashable, list[int]] = {}
    for index, layer in enumerate(program.layers, 1):
        terms = tuple(replace(term, source=numbers[term.source]) for term in layer.terms)
        maximum = layer.maximum and replace(layer.maximum, source=numbers[layer.maximum.source])
        layers.append(replace(layer, terms=terms, maximum=maximum))
        key = tuple(term.source for term in terms), layer.activation, layer.multiplies, layer.bias.tobytes()
        alike = known.setdefault(key, [])
        numbers.append(next((k for k in alike if _same(layers[k - 1], layers[-1])), index))
        if numbers[-1] == index:
            alike.append(index)
    if numbers == list(range(len(numbers))):
        return program
    return pruned(Program(program.input_size, tuple(layers)))


def _same(a: Layer, b: Layer) -> bool:
    """Equal floats may stand for different real numbers, so a layer with noise equals only its own copies."""
    is_copy = a.noise is b.noise and a.bias is b.bias
    if not (is_copy or (_is_exact(a) and _is_exact(b))):
        return False
    return np.array_equal(a.parameters, b.parameters) and all(map(_same_term, a.terms, b.terms))


def _same_term(a: Term, b: Term) -> bool:
    names = (field.name for field in fields(a) if field.name != "origin")
    return type(a) is type(b) and all(np.array_equal(getattr(a, name), getattr(b, name)) for name in names)


def _is_exact(layer: Layer) -> bool:
    return not (layer.noise.relative or layer.noise.floor) and layer.noise.absolute is None


def _with_shared_neurons(program: Program) -> Program:
    """Layers of matrices read the first of equal neurons in place of the others."""
    layers: list[Layer] = []
    firsts: dict[int, Indices] = {}
    for index, layer in enumerate(program.layers, 1):
        matrices = [compacted(term) for term in layer.terms if isinstance(term, Dense)]
        if _is_exact(layer) and len(matrices) == len(layer.terms):
            matrices = [_rewired(m, firsts[m.source]) if m.source in firsts else m for m in matrices]
            layer, seen = replace(layer, terms=tuple(matrices)), dict[Hashable, int]()
            rows = zip(layer.bias.tolist(), *map(_rows, matrices), strict=True)
            first = np.array([seen.setdefault(row, j) for j, row in enumerate(rows)])
            if len(seen) < len(first) and len(layer.parameters) != len(first):
                firsts[index] = first
        layers.append(layer)
    return Program(program.input_size, tuple(layers))


def _rows(term: Dense | Sparse) -> Iterator[bytes]:
    if isinstance(term, Dense):
        return (row.tobytes() for row in term.weight + 0.0)
    parts = starmap(slice, pairwise(term.starts.tolist()))
    return (term.columns[own].tobytes() + term.weight[own].tobytes() for own in parts)


def _rewired(term: Dense | Sparse, first: Indices) -> Dense | Sparse:
    """A weight is added to that of the first only where no sum rounds."""
    if isinstance(term, Dense):
        weight = term.weight.copy()
        for j in np.flatnonzero(first != np.arange(len(first))):
            if _adds_exactly(weight[:, first[j]], weight[:, j]).all():
                weight[:, first[j]], weight[:, j] = weight[:, first[j]] + weight[:, j], 0
        return Dense(term.source, weight)
    size = len(term.starts) - 1
    rows = np.arange(size).repeat(np.diff(term.starts))
    term = from_entries(term.source, size, rows, first[term.columns], term.weight)
    weight = term.weight
    for k in np.flatnonzero((np.diff(rows) == 0) & (np.diff(term.columns) == 0)):
        if _adds_exactly(weight[k], weight[k + 1]):
            weight[k], weight[k + 1] = 0, weight[k] + weight[k + 1]
    kept = weight != 0
    return from_entries(term.source, size, rows[kept], term.columns[kept], weight[kept])


def _adds_exactly(a: Floats, b: Floats) -> Array:
    return np.asarray((a + b - a == b) & (a + b - b == a))
