"""Layers that compute exact linear expressions, to within their noise."""

import sys
from collections.abc import Callable, Sequence
from math import ulp

import numpy as np

from outerbound.graph.program import Dense, Layer, Noise, Term
from outerbound.graph.terms import from_entries
from outerbound.properties.formula import Linear, enclose

MAX_DENSE = 2**20


def linear_layer(
    expressions: Sequence[Linear],
    place: Callable[[int], tuple[int, int]],
    sizes: Sequence[int],
    from_below: bool = False,
) -> Layer:
    """`place` gives a variable's layer and neuron, and `sizes` those of the layers so far.

    `from_below` allows for a result that is too low, and takes dense terms where they are small.
    """
    entries = [
        (row, *place(variable), *enclose(coefficient)[:2])
        for row, expression in enumerate(expressions)
        for variable, coefficient in expression.items()
        if variable is not None
    ]
    table = np.array(entries or [(0, 0, 0, 0, 0)], np.float64)
    rows, sources, columns = table[:, :3].astype(np.int64).T
    weights = table[:, 3]

    terms: list[Term] = []
    for source in np.unique(sources).tolist():
        own = sources == source
        if from_below and len(expressions) * sizes[source] <= MAX_DENSE:
            matrix = np.zeros((len(expressions), sizes[source]))
            matrix[rows[own], columns[own]] = weights[own]
            terms.append(Dense(source, matrix))
        else:
            terms.append(from_entries(source, len(expressions), rows[own], columns[own], weights[own]))

    # A rounded coefficient may err by one step of its own size or, if it is subnormal, by the smallest float.
    rounded = abs(weights[weights != table[:, 4]])
    relative = ulp(1.0) if rounded.size else 0.0
    floor = ulp(0.0) if (rounded < sys.float_info.min).any() else 0.0
    below, above = np.array([enclose(expression.get(None, 0.0))[:2] for expression in expressions]).T
    absolute = None if from_below or (below == above).all() else above - below
    return Layer(tuple(terms), below.copy(), noise=Noise(relative, floor, absolute))
