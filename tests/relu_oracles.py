"""Random ReLU networks, and their exact extremes by trying every activation pattern."""

import itertools

import numpy as np
from scipy.optimize import linprog

import outerbound as ob


def random_layers(seed, sizes):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=(m, n)) / n**0.5, rng.normal(size=m) / 3) for n, m in itertools.pairwise(sizes)]


def network(layers):
    return ob.Network.from_layers([part for layer in layers for part in (layer, "relu")][:-1])


def random_equilibrium(seed, inputs, neurons, outputs, m=0.5):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, neurons, neurons)) / neurons**0.5
    shapes = (neurons, inputs), neurons, (outputs, neurons), outputs
    return ob.MonDEQ((1 - m) * np.eye(neurons) - a.T @ a + b - b.T, *(rng.normal(size=s) for s in shapes))


def equations(model):
    """(W, U, u, C, c) of an equilibrium network or a list of layers."""
    if isinstance(model, ob.MonDEQ):
        return model.W, model.U, model.u, model.C, model.c
    *hidden, (last, c) = model
    ends = np.cumsum([0, model[0][0].shape[1], *(len(bias) for _, bias in hidden)])
    weights = np.zeros((ends[-1] + len(c), ends[-1]))
    for k, weight in enumerate([*(weight for weight, _ in hidden), last]):
        weights[ends[k + 1] : ends[k + 1] + len(weight), ends[k] : ends[k + 1]] = weight
    (U, W), (_, C) = (np.hsplit(rows, [ends[1]]) for rows in np.vsplit(weights[ends[1] :], [-len(c)]))
    return W, U, np.concatenate([[], *(bias for _, bias in hidden)]), C, c


def pieces(model, lower, upper):
    """Each affine piece that meets the box, as (Jacobian, offset, a function that maximises a row on it)."""
    W, U, u, C, c = equations(model)
    skip = 0 if len(u) else model[0][0]
    box = np.stack([lower, upper], axis=1)
    for pattern in map(np.array, itertools.product((0, 1), repeat=len(u))):
        pre = np.linalg.solve(np.eye(len(u)) - W * pattern, np.column_stack([U, u]))
        sides = (1 - 2 * pattern)[:, None] * pre
        if np.any(np.minimum(sides[:, :-1] * lower, sides[:, :-1] * upper).sum(axis=1) + sides[:, -1] > 0):
            continue

        def maximum(row, sides=sides):
            found = linprog(-row, sides[:, :-1], -sides[:, -1], bounds=box)
            return -found.fun if found.success else -np.inf

        if maximum(np.zeros(len(lower))) == 0:
            outputs = C * pattern @ pre
            yield outputs[:, :-1] + skip, outputs[:, -1] + c, maximum


def exact_maxima(model, lower, upper, spec):
    found = [[top(row @ J) + row @ offset for row in spec] for J, offset, top in pieces(model, lower, upper)]
    return np.max(found, axis=0)


def exact_constant(model, lower, upper, spec, norm):
    return max(np.linalg.norm(spec @ jacobian, norm) for jacobian, _, _ in pieces(model, lower, upper))
