"""The search's proofs are valid, and stop being so when the property is false."""

from functools import partial

import numpy as np
import pytest

import outerbound as ob
from outerbound.checker import bounds, checking, fixed
from outerbound.queries.verification import decision
from proof_files import Problem, Proof, dense
from random_graphs import STYLES, RandomGraph

FEW, MANY = (3, 12, 12, 2), (48, 10, 8, 2)


def proved(folder, net, margin=1e-3, **options):
    problem = Problem(folder, net)
    lower, attained = problem.bracket(margin)
    assert problem.verify(problem.state(lower - margin), **options).status == "unsat"
    return problem, attained


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("widths", [FEW, MANY])
def test_a_proof_is_valid_and_fails_for_a_false_neighbour(tmp_path, widths, seed):
    problem, attained = proved(tmp_path, dense(seed, *widths), threads=1 + seed % 2, deployed=seed > 1)
    assert problem.objection() is None
    proof = Proof(problem.proof)
    assert proof.arrays("value") if widths == FEW else proof.arrays("paths", b"R") and proof.arrays("slack")
    problem.refit(attained + 1e-9)
    assert "not above zero" in problem.objection() or "do not close" in problem.objection()


@pytest.mark.parametrize("seed", range(0, 12 * len(STYLES), len(STYLES)))
def test_random_graphs_have_valid_proofs(tmp_path, seed):
    problem, attained = proved(tmp_path, ob.load(RandomGraph(seed, smooth=False).build()), margin=0.01)
    assert problem.objection() is None
    problem.refit(attained + 1e-6)
    assert problem.objection()


@pytest.mark.parametrize(
    "seed", [s for s in range(25) if STYLES[s % len(STYLES)] in ("cancelling", "mixed", "tiny")]
)
def test_awkward_weights_have_valid_proofs(tmp_path, seed):
    net = ob.load(RandomGraph(seed, smooth=False).build())
    problem, shape = Problem(tmp_path, net), (1, *net.input_shape)
    found = ob.bounds(net, ob.Box(-np.ones(shape), np.ones(shape)), dtype="float64", deployed=False)
    lower, upper = found.lower.flat[0], found.upper.flat[0]
    assert problem.verify(problem.state(lower - (upper - lower) - abs(lower) - 1e-9)).status == "unsat"
    assert problem.objection() is None


@pytest.mark.parametrize("widths", [FEW, MANY])
def test_rows_that_only_fail_together_are_mixed(tmp_path, widths):
    problem = Problem(tmp_path, dense(5, *widths))
    x = np.random.default_rng(0).uniform(-1, 1, (200, widths[0]))
    box = ob.Box(-np.ones((1, widths[0])), np.ones((1, widths[0])))
    least = ob.bounds(problem.net, box, "complete", [[1, 1]], tolerance=0.01, deployed=False).lower.item()
    first = np.median(problem.net(x)[:, 0])
    unsafe = [(np.eye(2), [first, least - first - 0.05]), ([[1, 0], [-1, 0]], [first, -first - 0.5])]
    assert problem.verify(problem.state_unsafe(unsafe)).status == "unsat"
    assert problem.objection() is None


def test_a_margin_below_machine_precision_is_checked_with_longer_numbers(tmp_path, monkeypatch):
    problem, _ = proved(tmp_path, dense(1, 2, 5, 1), margin=1e-11)
    assert problem.objection() is None
    monkeypatch.setattr(checking, "_FINE_BITS", fixed.MACHINE_BITS)
    assert problem.objection()


def test_a_leaf_with_nothing_to_split_has_the_duals_of_its_lp(tmp_path):
    problem, attained = proved(tmp_path, dense(3, 48, 6, 6, 1), margin=1e-5)
    assert any((modes % 4 == 0).any() for modes in Proof(problem.proof).arrays("modes", b"R"))
    assert problem.objection() is None
    problem.refit(attained + 1e-9)
    assert problem.objection()


@pytest.mark.parametrize("widths", [FEW, MANY])
def test_the_checker_objects_to_a_dropped_branch(tmp_path, monkeypatch, widths):
    monkeypatch.setattr(decision, "search", partial(decision.search, drop_branches=True))
    problem, _ = proved(tmp_path, dense(0, *widths))
    assert ("do not cover" if widths == MANY else "ends too early") in problem.objection()


@pytest.mark.parametrize("widths", [FEW, MANY])
def test_machine_integers_never_overflow(tmp_path, monkeypatch, widths):
    """Python's integers, at the same precision, give the very same bounds."""
    problem, _ = proved(tmp_path, dense(0, *widths))
    least, found = bounds.Sweep.bound, []

    def watched(*arguments):
        result = least(*arguments)
        found.append((result.ints.dtype, result.ints.tolist(), result.exponent))
        return result

    monkeypatch.setattr(bounds.Sweep, "bound", watched)
    assert problem.objection() is None
    quick, found = found, []
    for module in (fixed, bounds):
        monkeypatch.setattr(module, "integers", lambda bits: object)
    rounded = bounds.Term.rounded

    def as_objects(term, bits):
        with monkeypatch.context() as inner:
            inner.setattr(fixed, "integers", lambda bits: np.int64)
            ints, exponent = rounded(term, bits)
        return fixed.Fixed(ints.astype(object), exponent)

    monkeypatch.setattr(bounds.Term, "rounded", as_objects)
    assert problem.objection() is None
    assert {kind for kind, *_ in quick} == {np.dtype(np.int64)} != {kind for kind, *_ in found}
    assert [rest for _, *rest in quick] == [rest for _, *rest in found]


def test_tightened_neurons_are_lemmas_with_splits(data, tmp_path):
    folder = data / "vnncomp/mnist_fc"
    problem = Problem(tmp_path, ob.load(folder / "onnx/mnist-net_256x4.onnx.gz"))
    problem.prop = folder / "vnnlib/prop_4_0.05.vnnlib.gz"
    assert problem.verify(ob.load_property(problem.prop), threads=2).status == "unsat"
    assert Proof(problem.proof).arrays("paths", b"N")
    assert problem.objection() is None
