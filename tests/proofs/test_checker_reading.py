"""The checker's own reading of models and properties."""

import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

import outerbound as ob
from onnx_graphs import model_of, runtime_outputs
from operator_table import ROWS
from outerbound import checker
from outerbound.checker.bounds import Bounds
from outerbound.checker.cases import Case
from outerbound.checker.model import Network
from outerbound.checker.vnnlib import Property, is_contradictory
from proof_files import Problem, dense
from random_graphs import RandomGraph, evaluate, exact

COVERED = {
    *("Abs", "Add", "AveragePool", "BatchNormalization", "Cast", "Clip", "Concat", "Conv", "ConvTranspose"),
    *("Div", "Dropout", "Expand", "Flatten", "Gather", "Gemm", "GlobalAveragePool"),
    *(
        "GlobalMaxPool",
        "HardSigmoid",
        "Identity",
        "LeakyRelu",
        "MatMul",
        "Max",
        "MaxPool",
        "Min",
        "Mul",
        "Neg",
    ),
    *(
        "PRelu",
        "Pad",
        "ReduceMax",
        "ReduceMean",
        "ReduceMin",
        "ReduceSum",
        "Relu",
        "Reshape",
        "Shape",
        "Slice",
    ),
    *("Split", "Squeeze", "Sub", "Sum", "Tile", "Transpose", "Unsqueeze"),
}


def covered_models():
    for name, shape, opset, build in [
        *ROWS,
        ("expand", (1, 6), 13, lambda g, x: g.Mul(g.Expand(x, [3, 1]), g.w(3, 6))),
    ]:
        model = model_of(shape, build, opset)
        try:
            Network(model)
        except checker.BadInput:
            continue
        yield name, shape, model


@pytest.fixture(scope="module")
def models():
    return list(covered_models())


def enclosed(model, x, bits):
    """The outputs at a point, as the checker bounds them."""
    network, ends = Network(model), [str(Fraction(float(entry))) for entry in x.flat]
    rows = [{f"Y_{j}": "1"} for j in range(len(network.output.neurons))]
    given = {"lower": ends, "upper": ends, "rows": rows, "clauses": [[0]]}
    case = Case(network, np.zeros((2, 0), int), given)
    bounds = Bounds(case, bits, lambda work: None)
    bounds._step_intervals(case.top)
    ints, exponent = bounds.z[case.top]
    return ints.astype(object) * Fraction(2) ** exponent * [[1], [-1]]


def test_the_documented_operators_are_covered(models):
    assert {node.op_type for *_, model in models for node in model.graph.node} >= COVERED
    page = (Path(__file__).parents[2] / "docs/proofs.md").read_text()
    assert [name for name in COVERED if name not in page] == []


def test_values_match_onnxruntime(models):
    for name, shape, model in models:
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        expected = runtime_outputs(model, [x]).ravel()
        for ends in enclosed(model, x, 30).astype(float):
            np.testing.assert_allclose(ends, expected, rtol=1e-4, atol=1e-4, err_msg=name)


def test_every_covered_operator_gets_a_valid_proof(models, tmp_path):
    for name, _, model in models:
        problem = Problem(tmp_path, ob.load(model), radius=0.3)
        lower, attained = problem.bracket(0.05)
        assert problem.verify(problem.state(lower - 0.05)).status == "unsat", name
        assert problem.objection() is None, name
        problem.refit(attained + 1e-3)
        assert problem.objection(), name


@pytest.mark.parametrize("bits", [30, 256])
def test_intervals_hold_the_exact_values(bits):
    for seed in range(25):
        graph = RandomGraph(seed, smooth=False)
        model = graph.build()
        x = graph.rng.normal(size=graph.shape)
        values = evaluate(model, exact(x))[model.graph.output[0].name].ravel()
        lower, upper = enclosed(model, x, bits)
        assert (lower <= values).all() and (values <= upper).all(), seed
        assert graph.style != "ordinary" or max(upper - lower) < 2.0 ** (30 - bits), seed


def squared(g, number, times):
    for _ in range(times):
        number = g.Mul(number, number)
    return number


def emptied(g, x):
    return g.Shape(g.Reshape(g.Slice(x, [0], [0], [2]), [0, 5, 0], allowzero=1))


FLOAT, END = TensorProto.FLOAT, 2**63 - 1
SAME = {"kernel_shape": [2], "auto_pad": "SAME_UPPER"}


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        (11, lambda g, x: g.Add(g.Unsqueeze(g.Reshape(x, [6]), axes=[-2, -1]), g.w(6, 1, 1))),
        (11, lambda g, x: g.Mul(g.Unsqueeze(g.Squeeze(x, axes=[1, 0]), axes=[2, 0]), g.w(6, 1))),
        (13, lambda g, x: g.Add(x, g.Cast(g.Div(g.Sub(0, 3), 2), to=FLOAT))),
        (13, lambda g, x: g.Slice(x, [-99], [-END], [2], [-1])),
        (14, lambda g, x: g.Add(x, g.Cast(g.Gather(emptied(g, x), 0), to=FLOAT))),
        (14, lambda g, x: g.Add(x, g.Cast(g.Add(np.int8(100), np.int8(100)), to=FLOAT))),
        (14, lambda g, x: g.Add(x, g.Cast(squared(g, g.Tile(np.int16([257]), [6]), 1), to=FLOAT))),
        (14, lambda g, x: g.Add(x, g.Cast(squared(g, g.Cast(12.5, to=TensorProto.INT8), 1), to=FLOAT))),
    ],
)
def test_corners_of_the_specification_match_onnxruntime(opset, build):
    model, x = model_of((1, 1, 6), build, opset), np.arange(6, dtype=np.float32)
    np.testing.assert_allclose(
        enclosed(model, x, 30)[0].astype(float), runtime_outputs(model, [x]).ravel(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g, x: g.Add(x, g.Cast(g.Div(g.Abs(3), 2), to=FLOAT)), "finite floats"),
        (lambda g, x: g.Add(x, g.Cast(g.ReduceMean([1, 2]), to=FLOAT)), "finite floats"),
        (lambda g, x: g.Add(x, np.array([True])), "finite floats"),
        (lambda g, x: g.Add(x, np.array(["a"], object)), "the model"),
        (lambda g, x: g.Slice(x, [3], [END], [2], [-1]), "runtimes disagree"),
        (lambda g, x: g.MaxPool(x, dilations=[2], **SAME), "runtimes disagree"),
        (lambda g, x: g.AveragePool(x, strides=[6], **SAME), "runtimes disagree"),
        (lambda g, x: g.Add(x, g.Cast(g.Cast(3e10, to=TensorProto.INT32), to=FLOAT)), "runtimes disagree"),
        (lambda g, x: g.Cast(g.Cast(x, to=TensorProto.FLOAT8E5M2), to=FLOAT), "float8"),
        (lambda g, x: g.Pad(x, [0, 0, 1, 0, 0, 1], [5.0, 6.0]), "size 2"),
        (lambda g, x: g.Concat(*[g.Expand(x, [2**15, 1])] * 2**10, axis=0), "limit"),
        (lambda g, x: g.Add(x, squared(g, 1.1, 40)), "limit"),
        (lambda g, x: g.Expand(x, [2**40, 1]), "limit"),
        (lambda g, x: g.Tile(x, [2**40, 1, 1]), "limit"),
        (lambda g, x: g.Pad(x, [2**40, 0, 0, 0, 0, 0]), "limit"),
        (lambda g, x: g.Add(x, g.ConstantOfShape([2**40])), "limit"),
    ],
)
def test_a_doubtful_or_oversized_model_is_refused(build, cause):
    with pytest.raises(checker.BadInput, match=cause):
        Network(model_of((1, 1, 6), build, 13))


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Transpose(g.x),
        lambda g: g.ConstantOfShape([6]),
        lambda g: g.Cast(g.w(6), to=FLOAT),
    ],
)
def test_tensors_that_are_no_layers_count_towards_the_limit(monkeypatch, build):
    monkeypatch.setattr(checker.model, "MOST_ENTRIES", 100)
    with pytest.raises(checker.BadInput, match="limit of 400"):
        Network(model_of((1, 1, 6), lambda g, _: [build(g) for _ in range(70)][-1]))


def clauses(tmp_path, text, start="(declare-const X_0 Real)(declare-const Y_0 Real)"):
    (tmp_path / "p").write_text(start + text)
    return Property(tmp_path / "p").clauses


def test_formulas_are_multiplied_out(tmp_path):
    found = clauses(tmp_path, "(assert (=> (<= X_0 1e-1) (not (= (* 2 (- Y_0)) (/ (+ X_0 3) 2))))) ; (")
    form = ((-1, 4), (0, 1))
    mirrored = tuple((variable, -c) for variable, c in form)
    expected = [{((0, -1),): (Fraction(1, 10), True)}, {form: (3, True)}, {mirrored: (-3, True)}]
    assert found == expected


def test_only_crossed_bounds_are_contradictory(tmp_path):
    found = clauses(tmp_path, "(assert (>= X_0 1))(assert (or (< X_0 1) (<= X_0 1) (<= X_0 0.9) (<= Y_0 0)))")
    assert list(map(is_contradictory, found)) == [True, False, True, False]


def test_tensors_are_numbered_in_a_row(tmp_path):
    start = "(declare-network f (declare-input A real [2,3]) (declare-output B float32 [2]))"
    assert clauses(tmp_path, "(assert (<= A[1, 0] B[1]))", start) == [{((-2, -1), (3, 1)): (0, False)}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(assert (<= (abs X_0) 1))", "not arithmetic"),
        ("(assert <12)", "not a comparison"),
        ("(assert (<= (* X_0 Y_0) 1))", "linear"),
        ("(assert (<= X_1 1))", "declared"),
        ("(assert (<= X_0 1 2))", "wrong parts"),
        ("(assert (<= X_0 (/ 1 0)))", "wrong parts"),
        ("(assert (<= X_0 1e99999999))", "neither a number"),
        ("(assert (<= X_0 (*" + " 1e999" * 99 + ")))", "limit"),
        ("(assert (<= X_0 1)", "unbalanced"),
        ("(" * 999 + ")" * 999, "nested"),
        ("(assert (or (and) (and)))" * 40, "limit"),
        ("(assert (<= X_0 " + "1" * 60_000 + "x))", "neither a number"),
        ("(pop)", "one network"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_property_is_refused(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(checker.vnnlib, "_MOST_CONDITIONS", 10**4)
    with pytest.raises(checker.BadInput, match=cause):
        clauses(tmp_path, text)


def test_a_copy_of_the_checker_runs_by_itself(tmp_path):
    problem = Problem(tmp_path, dense(0, 2, 4, 1))
    assert problem.verify(problem.state(-9.0)).status == "unsat"
    shutil.copytree(Path(checker.__file__).parent, tmp_path / "checker")
    program = "import sys; sys.modules['outerbound'] = None; import checker; checker.check(*sys.argv[1:])"
    arguments = [sys.executable, "-c", program, problem.model, problem.prop, problem.proof]
    assert subprocess.run(arguments, cwd=tmp_path, check=False).returncode == 0
