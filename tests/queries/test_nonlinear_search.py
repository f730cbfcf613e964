"""No verdict on products, smooth functions or steps contradicts a grid or a planted counterexample."""

import itertools
import math

import numpy as np
import pytest

import outerbound as ob
from onnx_graphs import Graph, runtime_outputs

SMOOTH = ["Tanh", "Sigmoid", "Sin", "Softplus", "Erf", "Relu"]
AXIS = np.linspace(-1, 1, 41)
# More inputs than input splits take on. All but two barely matter, so a grid still finds the least value.
MANY = 48


def random_model(seed, inputs, needle=None):
    """With a needle, the output drops by 10 at that point, and by nothing 0.001 away from it."""
    g = Graph((1, inputs), seed=seed)
    x = g.MatMul(g.x, g.w(inputs, 4) * np.where(np.arange(inputs) < 2, 1, 1e-7)[:, None])
    for _ in range(2):
        a, b = (g.Add(g.MatMul(x, g.w(4, 4) / 2), g.w(4) / 2) for _ in range(2))
        x = getattr(g, g.rng.choice(SMOOTH))(a)
        x = g.Mul(x, b) if g.rng.random() < 0.6 else x
    y = g.MatMul(x, g.w(4, 1))
    if needle is not None:
        distance = g.ReduceSum(g.Abs(g.Sub(g.Gather(g.x, [0, 1], axis=1), needle)))
        y = g.Sub(y, g.Mul(g.Relu(g.Sub(1e-3, distance)), 1e4))
    return g.model(y)


def padded(points, inputs):
    return np.pad(points, ((0, 0), (0, inputs - 2)))


def status(net, level, seconds):
    ends = np.ones(net.input_size)
    return ob.verify(net, ob.Property(-ends, ends, [([1], level)]), seconds, deployed=False, threads=1).status


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("inputs", [2, MANY])
def test_verdicts_agree_with_a_grid(inputs, seed):
    net = ob.load(random_model(seed, inputs))
    grid = padded(np.array(list(itertools.product(AXIS, AXIS))), inputs)
    values = runtime_outputs(net.to_onnx(), grid).reshape(len(AXIS), -1)
    step = max(abs(np.diff(values, axis=axis)).max() for axis in (0, 1))
    assert status(net, values.min() + 1e-4, 20) == "sat"
    # Only input splits narrow the factors of a product, so with many inputs a proof need not come.
    below = status(net, values.min() - 2 * step, 20 if inputs == 2 else 0.3)
    assert below == "unsat" or (inputs == MANY and below != "sat")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("inputs", [2, MANY])
def test_a_planted_counterexample_is_never_proved_away(inputs, seed):
    needle = np.random.default_rng(seed).uniform(-0.9, 0.9, (1, 2))
    model = random_model(seed, inputs, needle)
    level = runtime_outputs(model, padded(needle, inputs)).item() + 1e-2
    assert status(ob.load(model), level, 0.3) != "unsat"


@pytest.mark.parametrize(("operator", "least"), [("Sign", 0), ("Floor", -1), ("Ceil", 1), ("Round", 0)])
def test_steps_are_split_with_an_open_end(operator, least):
    """f(z + 1/8) + f(-z) is a whole number, which closed halves would leave in doubt at every jump."""
    g = Graph((1, MANY), dtype=np.float64)
    z = g.MatMul(g.x, np.full((MANY, 1), 1 / 32))
    step = getattr(g, operator)
    net = ob.load(g.model(g.Add(step(g.Add(z, 0.125)), step(g.Neg(z)))))
    function = {"Sign": np.sign, "Floor": math.floor, "Ceil": math.ceil, "Round": round}[operator]
    assert min(function(z + 0.125) + function(-z) for z in np.arange(-24, 25) / 16) == least
    assert status(net, least - 0.5, 20) == "unsat"
    assert status(net, least + 0.5, 20) == "sat"


def test_a_counterexample_at_a_jump_itself_is_kept():
    """|sign(z)| is zero only where z is."""
    g = Graph((1, MANY), dtype=np.float64)
    net = ob.load(g.model(g.Abs(g.Sign(g.Add(g.MatMul(g.x, g.w(MANY, 1)), 0.1)))))
    assert status(net, 0.5, 0.5) != "unsat"
