"""A proof's header: the names of its neurons, and the cases into which it divides the property."""

import json
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .base import Invalid, expect
from .fixed import Array
from .layers import MOST_ENTRIES, Layer, Term
from .model import Network
from .records import starts
from .vnnlib import Clause, Linear, condition, implies, is_contradictory

_NUMBER = re.compile(r"-?\d{1,4000}(/[1-9]\d{0,3999})?", re.ASCII)
_VARIABLE = re.compile(r"([XY])_(\d{1,10})", re.ASCII)


class Case:
    """The claim that no input of a box brings all rows of any of some clauses to zero or below.

    The rows are the last of `layers`. `neurons` has the layer and the index for each number of a neuron.
    """

    def __init__(self, network: Network, neurons: Array, given: dict[str, Any]) -> None:
        self.neurons, sizes = neurons, {"X": network.layers[0].size, "Y": len(network.output.neurons)}
        lower, upper = ([_number(end) for end in given[side]] for side in ("lower", "upper"))
        expect(len(lower) == len(upper) == sizes["X"], "a box does not fit the model")
        self.box = np.array([lower, [-end for end in upper]], object)
        rows = [{_variable(v, sizes): _number(c) for v, c in row.items()} for row in given["rows"]]
        clauses = [[range(len(rows)).index(row) for row in clause] for clause in given["clauses"]]
        expect(clauses and all(clauses), "a case or a clause is empty")
        longest = max(len(rows), *map(len, clauses))
        expect(longest * sum(sizes.values()) <= MOST_ENTRIES // 8, "a case has too many rows")
        self.clauses, self.clause_rows = range(len(clauses)), np.concatenate(clauses)
        self.clause_starts = starts(np.array(list(map(len, clauses))))
        self.layers, self.top = [*network.layers, _layer_of(rows, network)], len(network.layers)
        needed = {0, self.top, *neurons[0].tolist()}
        for k in range(self.top, 0, -1):
            needed.update(term.source for term in self.layers[k].terms if k in needed)
        self.needed, self.widest = sorted(needed), max(self.layers[k].size for k in needed)

        self._limits: Clause = {((i, -1),): (end, False) for i, end in enumerate(lower)}
        self._limits |= {((i, 1),): (-end, False) for i, end in enumerate(upper)}
        self._conditions = list(map(condition, rows))

    def rows_of(self, clause: int) -> Array:
        return self.clause_rows[self.clause_starts[clause] : self.clause_starts[clause + 1]]

    def covers(self, clause: Clause) -> bool:
        return implies(clause, self._limits) and any(
            all(implies(clause, self._conditions[row]) for row in self.rows_of(own)) for own in self.clauses
        )


def read_header(text: bytes, network: Network) -> list[Case]:
    try:
        header = json.loads(text)
        tensors = [(tensor, index) for tensor, index in header["relus"]]
        expect(len(set(tensors)) == len(tensors), "it names a ReLU twice")
        expect(all(tensor in network.relus for tensor in tensors), "it names a ReLU that the model lacks")
        layers = [network.relus[tensor][0] for tensor in tensors]
        pairs = [np.stack(np.broadcast_arrays(k, np.arange(network.layers[k].size))) for k in layers]
        neurons = np.concatenate([np.zeros((2, 0), np.int64), *pairs], axis=1)
        return [Case(network, neurons, given) for given in header["cases"]]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise Invalid("its header is malformed") from None


def check_cover(cases: Sequence[Case], clauses: Sequence[Clause]) -> None:
    """Cases usually come in the order of the clauses, so each look starts where the last one ended."""
    last = 0
    for number, clause in enumerate(clauses, 1):
        order = (i % len(cases) for i in range(last, last + len(cases)))
        found = last if is_contradictory(clause) else next((i for i in order if cases[i].covers(clause)), -1)
        expect(found >= 0, f"no case covers alternative {number} of the property")
        last = found


def _number(text: str) -> Fraction:
    expect(_NUMBER.fullmatch(text), "a number in its header is no fraction")
    return Fraction(text)


def _variable(name: str, sizes: dict[str, int]) -> int | None:
    if name == "constant":
        return None
    match = _VARIABLE.fullmatch(name)
    if match is None or int(match[2]) >= sizes[match[1]]:
        raise Invalid("a row names a variable that the model lacks")
    return int(match[2]) if match[1] == "X" else ~int(match[2])


def _layer_of(rows: Sequence[Linear], network: Network) -> Layer:
    terms, width = [], max(map(len, rows))
    for of_outputs in (False, True):
        columns, weights = np.full((len(rows), width), -1), np.zeros((len(rows), width), object)
        for i, row in enumerate(rows):
            for j, (variable, weight) in enumerate(row.items()):
                if variable is not None and (variable < 0) == of_outputs:
                    columns[i, j] = network.output.neurons[~variable] if of_outputs else variable
                    weights[i, j] = weight
        if (columns >= 0).any():
            terms.append(Term(network.output.layer * of_outputs, columns, weights, np.arange(len(rows))))
    return Layer(len(rows), terms, [np.array([row.get(None, 0) for row in rows], object)])
