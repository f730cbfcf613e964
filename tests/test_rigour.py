"""Bounds on random graphs with huge, tiny and cancelling weights hold exactly, with no tolerance."""

from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np
import pytest
from outerbound.bounding import _bounds

import outerbound as ob
from outerbound import _core
from outerbound.graph.exact import enclose_exactly
from random_graphs import RandomGraph, evaluate, exact

METHODS = ["ibp", "crown-ibp", "wong-kolter", "crown"]
DTYPES = ["float32", "float64"]
SEEDS = range(60)
# Rounding shows where a bound is otherwise tight: on points, and on regions in which nothing is unstable.
RADII = np.array([0, 1e-17, 1e-7, 1e-2, 1])


class Case:
    """A network, a region for each radius, and every tensor's exact value at some points of each."""

    def __init__(self, seed):
        graph = RandomGraph(seed, smooth=seed % 4 == 0, dtype=np.float64 if seed % 7 == 3 else np.float32)
        self.model, self.rng = graph.build(), graph.rng
        self.net, self.output = ob.load(self.model), self.model.graph.output[0].name
        size = self.rng.choice([1, 1, 1, 1e-25, 1e15])
        self.centres = size * self.rng.normal(size=(len(RADII), self.net.input_size))
        if seed % 2:
            self.centres = self.centres.astype(np.float32)
        self.radii = size * RADII
        self.norm = [None, None, np.inf, 2, 1, 3][seed % 6]
        if self.norm is None:
            self.ends = self.centres - self.radii[:, None], self.centres + self.radii[:, None]
            self.region = ob.Box(*self.ends)
        else:
            self.region = ob.Ball(self.centres, self.radii, norm=self.norm)
        self.spec = graph.w(2, 3).astype(np.float32).astype(float) + self.rng.choice([0, 0.1])
        # The first output's bounds are nearly reached along the slopes of its planes.
        planes = ob.bounds(self.net, self.region, linear=True, dtype="float64").linear
        slopes = [-planes.lower[0][:, 0], planes.upper[0][:, 0], self.rng.normal(size=self.centres.shape)]
        self.points = [
            (sample, evaluate(self.model, self.towards(sample, slope[sample].ravel())))
            for sample, slope in product(range(len(RADII)), slopes)
            if sample > 0 or slope is slopes[0]
        ]

    def towards(self, sample, slope):
        """A point of the region, exactly, that is about as far along `slope` as any."""
        slope = np.nan_to_num(slope)
        slope = slope / abs(slope).max() if slope.any() else np.ones_like(slope)
        if self.norm is None:
            point = exact(np.where(slope < 0, self.ends[0][sample], self.ends[1][sample]))
        else:
            if self.norm == np.inf:
                step = exact(np.sign(slope))
            elif self.norm == 1:
                step = exact(np.sign(slope) * (np.arange(len(slope)) == abs(slope).argmax()))
            else:
                step = np.sign(slope) * abs(slope) ** (1 / (self.norm - 1))
                step = exact(step / np.linalg.norm(step, self.norm))
                while (abs(step) ** self.norm).sum() > 1:
                    step *= 1 - Fraction(1, 2**53)
            point = exact(self.centres[sample]) + Fraction(self.radii[sample]) * step
        return point.reshape(1, *self.net.input_shape)

    def violations(self, bounds, method, dtype):
        """The kinds of bound that miss an exact value."""

        def run(**options):
            return bounds(self.net, self.region, method=method, dtype=dtype, **options)

        plain, rows, layers = run(), run(spec=self.spec), run(layers=True)
        planes = run(linear=True).linear if method != "ibp" else None
        found = set()
        for sample, values in self.points:
            x, y = values["x"].ravel(), values[self.output].ravel()
            checks = [("output", plain, y), ("spec", rows, exact(self.spec) @ y), ("output", layers, y)]
            checks += [(f"tensor {name}", box, values[name]) for name, box in layers.layers.items()]
            for kind, box, value in checks:
                if not (ordered(box.lower[sample], value) and ordered(value, box.upper[sample])):
                    found.add(kind)
            if planes and not (
                ordered(plane(planes.lower, sample, x), y) and ordered(y, plane(planes.upper, sample, x))
            ):
                found.add("plane")
        return found


case = cache(Case)


def ordered(lower, upper):
    # Python compares floats with fractions exactly; NaN fails.
    return all(a <= b for a, b in zip(np.ravel(lower).tolist(), np.ravel(upper).tolist(), strict=True))


def plane(pair, sample, x):
    slopes, offsets = pair[0][sample].reshape(-1, len(x)), pair[1][sample].tolist()
    return [exact(a) @ x + Fraction(c) if np.isfinite(c) else c for a, c in zip(slopes, offsets, strict=True)]


@pytest.fixture(params=_core.instruction_sets())
def instruction_set(request):
    before = _core.instruction_set()
    _core.use_instruction_set(request.param)
    yield
    _core.use_instruction_set(before)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", METHODS)
def test_every_bound_holds_exactly(instruction_set, method, dtype):
    assert {seed: found for seed in SEEDS if (found := case(seed).violations(ob.bounds, method, dtype))} == {}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", METHODS)
def test_the_same_check_fails_without_the_rounding_term(method, dtype):
    def careless(*arguments, **options):
        return _bounds(*arguments, **options, rigorous=False)

    failures = [seed for seed in SEEDS[:20] if "output" in case(seed).violations(careless, method, dtype)]
    assert len(failures) >= 5


def test_the_bounds_are_not_vacuous():
    for seed in SEEDS:
        found = ob.bounds(case(seed).net, case(seed).region, dtype="float64")
        if RandomGraph(seed).style == "ordinary" and abs(case(seed).centres).max() < 10:
            np.testing.assert_allclose(found.lower[0], found.upper[0], rtol=1e-6, atol=1e-6)


def test_the_package_evaluates_to_the_same_fractions():
    for seed in SEEDS:
        _, values = case(seed).points[-1]
        lower, upper = enclose_exactly(case(seed).net, list(values["x"].flat))
        assert ordered(lower, values[case(seed).output]) and ordered(values[case(seed).output], upper)
        assert lower == upper or seed % 4 == 0
