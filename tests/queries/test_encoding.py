import random
from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array

from formulas import evaluate, random_formula, version_one
from outerbound.graph.program import Dense, Layer, Noise, Program
from outerbound.properties import cases
from outerbound.properties.formula import And, join
from outerbound.properties.vnnlib import parse_property
from outerbound.queries.verification import encoding, linear

WEIGHT = np.array([[1.0, -1.0], [0.5, 2.0], [0.0, 1.0]])
NETWORK = Program(2, (Layer((Dense(0, WEIGHT),), np.zeros(3), "relu"),))


def run(program, x):
    values = [x]
    for layer in program.layers:
        z = layer.bias.copy()
        for term in layer.terms:
            source = values[term.source]
            if isinstance(term, Dense):
                z += term.weight @ source
            else:
                z += csr_array((term.weight, term.columns, term.starts), (len(z), len(source))) @ source
        if layer.maximum:
            source = values[layer.maximum.source]
            assert np.array_equal(z, np.maximum(source[layer.maximum.first], source[layer.maximum.second]))
        values.append(np.maximum(z, 0) if layer.activation == "relu" else z)
    return values[-1]


def encoded(*forms):
    prop = parse_property(version_one(2, 3, *forms))
    (case,) = prop._cases
    return encoding.encode(NETWORK, join(And, cases.intersect(prop._common, case).rest))


@pytest.mark.parametrize("limit", [None, "MAX_CLAUSES", "MAX_CONDITIONS", "MAX_DENSE"])
def test_the_layers_mean_what_the_formula_does(monkeypatch, limit):
    if limit:
        monkeypatch.setattr(linear if limit == "MAX_DENSE" else encoding, limit, 0)
    rng, seen = random.Random(0), set()
    for _ in range(60):
        form = random_formula(rng, ["Y_0", "Y_1", ("+", "X_0", "Y_2")], 3, signs=("<=", ">=", "=="))
        program, size, clauses, _ = encoded(form)
        for _ in range(8):
            x = np.array([rng.randint(-2, 2) / 2 for _ in range(2)])
            values = {f"Y_{j}": Fraction(y) for j, y in enumerate(run(NETWORK, x))} | {"X_0": Fraction(x[0])}
            signs, expected = run(program, x) <= 0, evaluate(form, values)
            assert len(signs) == size
            assert any(signs[clause].all() for clause in clauses) == expected, form
            seen.add(expected)
    assert seen == {True, False}


def test_a_conjunction_of_disjunctions_becomes_one_condition():
    program, size, clauses, _ = encoded(*(f"(or (<= Y_0 {k}) (>= Y_1 {k}))" for k in range(500)))
    assert (size, clauses) == (1, [[0]])
    assert sum(len(layer.bias) for layer in program.layers) < 6000


def test_rounded_numbers_only_enlarge_the_unsafe_set():
    exact = encoded("(<= Y_0 0.1)", "(>= Y_1 0.1)").program.layers[-1]
    assert exact.noise.relative == Noise().relative
    assert Fraction(exact.bias[0]) < Fraction("-0.1") and Fraction(exact.bias[1]) < Fraction("0.1")

    for coefficient in ("0.1", "-0.7", "1e-320", "1e-400", "-1e-400"):
        layer = encoded(f"(<= (* {coefficient} Y_0) 1)").program.layers[-1]
        stored = Fraction(layer.terms[0].weight[0, 0])
        allowed = Fraction(layer.noise.relative) * abs(stored) + Fraction(layer.noise.floor)
        assert 0 < abs(stored - Fraction(coefficient)) <= allowed
