"""Bounds on random graphs with huge, tiny and cancelling weights hold exactly, with no tolerance."""

import math
import sys
from fractions import Fraction
from functools import cache, partial
from itertools import product
from operator import itemgetter

import numpy as np
import pytest

import outerbound as ob
import reals
from outerbound.engine.methods import LINEAR_METHODS, job_options
from outerbound.graph.exact import enclose_exactly
from random_graphs import RandomGraph, evaluate, exact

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
            self.region = ob.Ball(self.centres, self.radii[:, None], norm=self.norm)
        self.spec = graph.w(2, 3)
        # The first output's bounds are nearly reached along the slopes of its planes.
        planes = reals.bounds(self.net, self.region, linear=True, dtype="float64").linear
        slopes = [-planes.lower.A[:, 0], planes.upper.A[:, 0], self.rng.normal(size=self.centres.shape)]
        self.points = [
            (sample, evaluate(self.model, self.towards(sample, slope[sample].ravel())))
            for sample, slope in product(range(len(RADII)), slopes)
            if sample > 0 or slope is slopes[0]
        ]
        names = ["x", *(node.output[0] for node in self.model.graph.node)]
        self.hulls = {name: self.hull(itemgetter(name)) for name in names}
        self.spec_hull = self.hull(lambda values: exact(self.spec) @ values[self.output].ravel())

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

    def hull(self, function):
        """For each sample, the tightest floats around the values that a function has at its points."""
        groups = [
            [function(values).ravel() for k, values in self.points if k == sample]
            for sample in range(len(RADII))
        ]
        lower = [[float_below(min(entry)) for entry in zip(*group, strict=True)] for group in groups]
        upper = [[-float_below(-max(entry)) for entry in zip(*group, strict=True)] for group in groups]
        return np.array(lower), np.array(upper)

    def violations(self, bounds, method, dtype):
        """The kinds of bound that miss an exact value."""

        def run(**options):
            return bounds(self.net, self.region, method=method, dtype=dtype, **options)

        plain, full = run(), run(layers=True, linear=True)
        checks = [("output", plain, self.hulls[self.output]), ("output", full, self.hulls[self.output])]
        checks.append(("spec", run(spec=self.spec), self.spec_hull))
        checks += [(f"tensor {name}", full.layers[name], hull) for name, hull in self.hulls.items()]
        found = {
            kind
            for kind, box, (lower, upper) in checks
            if not (
                (box.lower.reshape(lower.shape) <= lower) & (upper <= box.upper.reshape(upper.shape))
            ).all()
        }
        for sample, values in self.points:
            x, y = values["x"].ravel(), values[self.output].ravel()
            if not plane(full.linear.lower, sample, x) <= y[0] <= plane(full.linear.upper, sample, x):
                found.add("plane")
        return found


case = cache(Case)


def float_below(number):
    """The largest float that does not exceed a fraction. Python compares the two exactly."""
    nearest = float(max(min(number, sys.float_info.max), -sys.float_info.max))
    return nearest if nearest <= number else math.nextafter(nearest, -math.inf)


def plane(planes, sample, x):
    slopes, offset = planes.A[sample, 0].tolist(), planes.c[sample, 0].item()
    if not math.isfinite(offset):
        return offset
    return sum(Fraction(slope) * entry for slope, entry in zip(slopes, x, strict=True) if slope) + Fraction(
        offset
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", LINEAR_METHODS)
def test_every_bound_holds_exactly(instruction_set, method, dtype):
    assert {
        seed: found for seed in SEEDS if (found := case(seed).violations(reals.bounds, method, dtype))
    } == {}


@pytest.mark.parametrize("effort", [30, 300, 3000])
def test_capped_bounds_hold_exactly(effort):
    capped = partial(reals.bounds, effort=effort)
    assert any(capped(case(seed).net, case(seed).region).capped.any() for seed in SEEDS)
    assert [seed for seed in SEEDS if case(seed).violations(capped, "alpha-crown", "float32")] == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_bounds_from_the_linear_program_hold_exactly(dtype):
    boxes = [seed for seed in SEEDS[:30] if case(seed).norm in (None, np.inf)]
    assert [seed for seed in boxes if case(seed).violations(reals.bounds, "lp", dtype)] == []


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", LINEAR_METHODS)
def test_the_same_check_fails_without_the_rounding_term(method, dtype, monkeypatch):
    monkeypatch.setattr("outerbound.queries.options.job_options", partial(job_options, rigorous=False))
    failures = [seed for seed in SEEDS[:30] if "output" in case(seed).violations(reals.bounds, method, dtype)]
    assert len(failures) >= 2


def test_the_bounds_are_not_vacuous():
    for seed in SEEDS:
        found = reals.bounds(case(seed).net, case(seed).region, dtype="float64")
        if RandomGraph(seed).style == "ordinary" and abs(case(seed).centres).max() < 10:
            np.testing.assert_allclose(found.lower[0], found.upper[0], rtol=1e-6, atol=1e-6)


def test_the_package_evaluates_to_the_same_fractions():
    for seed in SEEDS:
        _, values = case(seed).points[-1]
        lower, upper = enclose_exactly(case(seed).net._program(fold=False), list(values["x"].flat))
        assert all(a <= y <= b for a, y, b in zip(lower, values[case(seed).output].flat, upper, strict=True))
        assert lower == upper or seed % 4 == 0
