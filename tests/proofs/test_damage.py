"""No damaged or forged proof is valid for a false property, and none causes anything but a clear answer."""

import gzip
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

from outerbound import checker
from proof_files import CLIP, DUALS, FIRST_LINE, Problem, Proof, dense


@pytest.fixture(scope="module", params=[(2, 6, 6, 1), (48, 6, 5, 1)], ids=["input splits", "neuron splits"])
def original(request, tmp_path_factory):
    problem = Problem(tmp_path_factory.mktemp("proof"), dense(2, *request.param))
    lower, attained = problem.bracket(1e-3)
    assert problem.verify(problem.state(lower - 1e-3)).status == "unsat"
    assert problem.objection() is None
    return problem, attained


@pytest.fixture
def true(original, tmp_path):
    shutil.copytree(original[0].folder, tmp_path, dirs_exist_ok=True)
    return Problem(tmp_path, original[0].net)


@pytest.fixture
def false(true, original):
    true.refit(original[1] + 1e-6)
    return true


def is_refused(problem):
    try:
        return problem.objection() is not None
    except checker.BadInput:
        return True


def test_the_layout_is_as_documented(true):
    Proof(true.proof).save(true.proof)
    assert true.objection() is None


def test_a_cut_or_altered_file_is_refused(true):
    whole, rng = true.proof.read_bytes(), np.random.default_rng(0)
    for place in [*rng.integers(10, len(whole), 20), len(whole) - 1]:  # gzip's first bytes are no content
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            true.proof.write_bytes(damaged)
            assert is_refused(true), place


def test_a_proof_that_lacks_a_closing_step_is_invalid(true):
    proof = Proof(true.proof)
    steps = proof.steps
    for place in [i for i, (kind, _) in enumerate(steps) if kind in b"RSE"][:12]:
        proof.steps = steps[:place] + steps[place + 1 :]
        proof.save(true.proof)
        assert true.objection(), place


def test_nothing_may_follow_the_last_case(true):
    true.proof.write_bytes(gzip.compress(Proof(true.proof).content() + b"E"))
    assert "follows" in true.objection()


@pytest.mark.parametrize("seed", range(3))
def test_no_numbers_prove_a_false_property(false, seed):
    rng, forged = np.random.default_rng(seed), false.proof.read_bytes()
    for name in [*DUALS, *CLIP, "value"]:
        false.proof.write_bytes(forged)
        proof = Proof(false.proof)
        for array in proof.arrays(name):
            chosen = rng.random(len(array)) < (0.02, 0.3, 1)[seed]
            if array.dtype.kind == "f":
                others = rng.choice([0, 2, -1, 1e-320, 1e308], len(array))
                array[chosen] = others[chosen] if seed else array[chosen] * 1.5
            else:
                array[chosen] = rng.integers(0, int(array.max()) + 1, len(array))[chosen]
        proof.save(false.proof)
        assert false.objection(), name


def test_no_bytes_prove_a_false_property(false):
    content, rng = Proof(false.proof).content(), np.random.default_rng(0)
    for _ in range(60):
        damaged = bytearray(content)
        for place in rng.integers(0, len(content), rng.integers(1, 4)):
            damaged[place] = rng.choice([0, 1, 255, 128, ord("9"), ord("E")])
        false.proof.write_bytes(gzip.compress(damaged, 1))
        assert is_refused(false)


@pytest.mark.parametrize(
    ("key", "value", "objection"),
    [
        ("cases", [], "no case covers"),
        ("cases", None, "malformed"),
        ("relus", [["nothing", 0]], "that the model lacks"),
        ("relus", [[[], {}]], "malformed"),
        ("lower", ["0"], "does not fit"),
        ("upper", ["1e999999999"] * 48, "no fraction"),
        ("rows", [], "malformed"),
        ("rows", [{"Y_7": "1"}], "that the model lacks"),
        ("rows", [{"Y_0": "1", "constant": "1000"}], "no case covers"),
        ("rows", [{"constant": "1"}], "no case covers"),
        ("rows", [{"Y_0": "1/0"}], "no fraction"),
        ("clauses", [[]], "empty"),
        ("clauses", [[-1]], "malformed"),
    ],
)
def test_a_header_that_claims_something_else_is_invalid(true, key, value, objection):
    proof = Proof(true.proof)
    (proof.header if key in proof.header else proof.header["cases"][0])[key] = value
    proof.save(true.proof)
    assert objection in true.objection()


def test_a_smaller_box_covers_nothing(true):
    proof = Proof(true.proof)
    proof.header["cases"][0]["upper"][-1] = f"{10**30 - 1}/{10**30}"
    proof.save(true.proof)
    assert "no case covers" in true.objection()


def test_oversized_proofs_are_refused(true):
    packer = zlib.compressobj(wbits=31)
    start = packer.compress(FIRST_LINE + (2**26).to_bytes(4, "little"))
    true.proof.write_bytes(start + packer.compress(b" " * 2**26) + packer.flush())
    assert "limit" in true.objection()
    with true.proof.open("r+b") as file:
        file.truncate(2**32 + 1)
    with pytest.raises(checker.BadInput, match="limit of 4 GiB"):
        true.objection()


@pytest.mark.parametrize("kind", [b"P", b"C"])
@pytest.mark.parametrize(("blocks", "claims"), [(1, 2), (2, 1)])
def test_a_step_has_one_plane_for_a_target(true, kind, blocks, claims):
    def zeros(kinds, *filled):
        return {name: np.zeros(claims * (name in filled), f"<{kinds[name]}") for name in kinds}

    proof = Proof(true.proof)
    parts = [blocks, *[zeros(DUALS, "targets", "modes")] * blocks, *[zeros(CLIP)] * (kind == b"C")]
    proof.steps.insert(0, (kind, parts))
    proof.save(true.proof)
    assert "two planes" in true.objection()


def test_endless_nesting_is_refused(true, monkeypatch):
    monkeypatch.setattr(checker.checking, "_MOST_INTERVALS", 10**5)
    proof = Proof(true.proof)
    proof.steps = [(b"S", [0, {"value": np.ones(1)}])] * 1000
    proof.save(true.proof)
    assert "nested past the limit" in true.objection()
    true.proof.write_bytes(gzip.compress(FIRST_LINE + (10**5).to_bytes(4, "little") + b"[" * 10**5))
    assert "malformed" in true.objection()


@pytest.mark.parametrize("content", [b"", b"unsat\n", gzip.compress(b"outerbound proof 2\n....")])
def test_another_file_is_no_proof(true, content):
    true.proof.write_bytes(content)
    with pytest.raises(checker.BadInput, match="not a proof"):
        true.objection()


@pytest.mark.parametrize("name", ["boxes", "neurons"])
def test_stored_proofs_of_version_1_stay_valid(name):
    folder = Path(__file__).parent.parent / "fixtures/proof" / name
    checker.check(folder / "m.onnx", folder / "p.vnnlib", folder / "p.proof")
    assert Proof(folder / "p.proof").arrays("slack" if name == "neurons" else "shares")
