"""Append a formula to a network as layers, so that the search sees only signs of outputs."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from outerbound.graph.layers import sizes
from outerbound.graph.maximum import maximum_layers
from outerbound.graph.program import Layer, Program
from outerbound.graph.terms import from_entries, sparse
from outerbound.properties.arithmetic import as_linear
from outerbound.properties.formula import And, Condition, Formula, Limit, Linear, Or, Product, product_index
from outerbound.queries.verification.linear import linear_layer

# The search gets a square matrix of rows and a list of clauses. A formula that would make either
# larger than this becomes a single condition instead.
MAX_CONDITIONS = 2048
MAX_CLAUSES = 2048
_MAX_CLAUSE_ENTRIES = 2**17

_TRUE = Condition((), Fraction(-1), False)


class Encoding(NamedTuple):
    """Wherever the formula holds, all outputs of `program` in one of the clauses are <= 0.

    Those outputs are the left sides of the `conditions`, unless the formula became a single one.
    """

    program: Program
    size: int
    clauses: list[list[int]]
    conditions: list[Condition] | None = None


def encode(program: Program, formula: Formula, products: Sequence[Product] = ()) -> Encoding:
    """Strict comparisons count as non-strict here, which only enlarges the unsafe set."""
    neurons: dict[Condition, int] = {}
    tree = _number(formula, neurons)
    layers = list(with_conditions(program, list(neurons), products).layers)
    clauses = _clauses(tree) if len(neurons) <= MAX_CONDITIONS else None
    if clauses is not None:
        return Encoding(Program(program.input_size, tuple(layers)), len(neurons), clauses, list(neurons))
    _Nesting(layers).append(tree)
    return Encoding(Program(program.input_size, tuple(layers)), 1, [[0]])


class _Branch(NamedTuple):
    """A formula whose leaves are neurons of the condition layer."""

    is_and: bool
    parts: list["_Branch | int"]


def _number(formula: Formula, neurons: dict[Condition, int]) -> _Branch | int:
    if isinstance(formula, And | Or):
        return _Branch(isinstance(formula, And), [_number(p, neurons) for p in formula.parts or [_TRUE]])
    condition = formula.as_condition() if isinstance(formula, Limit) else formula
    return neurons.setdefault(condition, len(neurons))


def with_conditions(
    program: Program, conditions: Sequence[Condition], products: Sequence[Product]
) -> Program:
    """The program whose outputs are the conditions' left sides, or a rounding less."""
    layers, places = list(program.layers), dict[int, tuple[int, int]]()

    def place(variable: int) -> tuple[int, int]:
        index = product_index(variable)
        if index is not None:
            return places[index]
        return (0, variable) if variable >= 0 else (len(program.layers), ~variable)

    def append(expressions: Sequence[Linear], from_below: bool = False) -> None:
        known = sizes(Program(program.input_size, tuple(layers)))
        layers.append(linear_layer(expressions, place, known, from_below))

    for is_square, indices in _product_rounds(products):
        factors = [factor for i in indices for factor in products[i][: 1 if is_square else 2]]
        append(list(map(dict, factors)))
        if is_square:
            layers[-1] = replace(layers[-1], activation="square")
        else:
            lefts = 2 * np.arange(len(indices))[:, None]
            terms = sparse(len(layers), lefts), sparse(len(layers), lefts + 1)
            layers.append(Layer(terms, np.zeros(len(indices)), multiplies=True))
        places.update({index: (len(layers), neuron) for neuron, index in enumerate(indices)})
    append(list(map(as_linear, conditions)), from_below=True)
    return Program(program.input_size, tuple(layers))


def _product_rounds(products: Sequence[Product]) -> list[tuple[bool, list[int]]]:
    """The squares and the other products, in groups that read only earlier groups."""
    depths: list[int] = []
    groups: dict[tuple[int, bool], list[int]] = {}
    for index, (left, right) in enumerate(products):
        inner = [product_index(variable) for variable, _ in (*left, *right) if variable is not None]
        depths.append(1 + max((depths[i] for i in inner if i is not None), default=0))
        groups.setdefault((depths[-1], left == right), []).append(index)
    return [(is_square, indices) for (_, is_square), indices in sorted(groups.items())]


def _clauses(tree: _Branch | int) -> list[list[int]] | None:
    """The disjunctive normal form, or None if it is too large."""
    if isinstance(tree, int):
        return [[tree]]
    parts = []
    count, entries = int(tree.is_and), 0
    for part in map(_clauses, tree.parts):
        if part is None:
            return None
        parts.append(part)
        if tree.is_and:
            count, entries = count * len(part), entries * len(part) + count * sum(map(len, part))
        else:
            count, entries = count + len(part), entries + sum(map(len, part))
        if count > MAX_CLAUSES or entries > _MAX_CLAUSE_ENTRIES:
            return None
    if tree.is_and:
        return [sorted(set(chain(*choice))) for choice in product(*parts)]
    return list(chain(*parts))


class _Value(NamedTuple):
    """`sign` times a neuron of the layer that ends a round. Round 0 is the condition layer."""

    round: int
    neuron: int
    sign: float


class _Nesting:
    """An and is the maximum of its parts and an or their minimum, taken pair by pair in rounds."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.ends = [len(layers)]
        self.pairs: dict[int, list[tuple[_Value, _Value]]] = {}

    def append(self, tree: _Branch | int) -> None:
        result = self.plan(tree)
        for round_ in sorted(self.pairs):
            self.play(self.pairs[round_])
        self.gather([result])

    def plan(self, tree: _Branch | int) -> _Value:
        if isinstance(tree, int):
            return _Value(0, tree, 1.0)
        sign = 1.0 if tree.is_and else -1.0  # min(a, b) = -max(-a, -b)
        waiting = sorted(_scaled(self.plan(part), sign) for part in tree.parts)
        while len(waiting) > 1:
            pair = heapq.heappop(waiting), heapq.heappop(waiting)
            round_ = pair[1].round + 1
            self.pairs.setdefault(round_, []).append(pair)
            heapq.heappush(waiting, _Value(round_, len(self.pairs[round_]) - 1, 1.0))
        return _scaled(waiting[0], sign)

    def gather(self, values: Sequence[_Value]) -> None:
        rounds, neurons, signs = map(np.array, zip(*values, strict=True))
        terms = []
        for round_ in np.unique(rounds):
            rows = np.flatnonzero(rounds == round_)
            terms.append(from_entries(self.ends[round_], len(values), rows, neurons[rows], signs[rows]))
        self.layers.append(Layer(tuple(terms), np.zeros(len(values))))

    def play(self, pairs: Sequence[tuple[_Value, _Value]]) -> None:
        self.gather(list(chain(*pairs)))
        source = len(self.layers)
        self.layers += maximum_layers(source, np.arange(2 * len(pairs)).reshape(-1, 2), source + 1)
        self.ends.append(len(self.layers))


def _scaled(value: _Value, sign: float) -> _Value:
    return value._replace(sign=value.sign * sign)
