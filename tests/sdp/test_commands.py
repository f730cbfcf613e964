import json

import numpy as np
import pytest

from outerbound.cli import run
from relu_oracles import network


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Both models are x -> (relu(x) + relu(-3 x), relu(x) / 2)."""
    monkeypatch.chdir(tmp_path)
    first, last = np.array([[1.0], [-3.0]]), np.array([[1, 1], [0.5, 0]])
    network([(first, None), (last, None)]).save("model.onnx")
    np.savez("model.npz", W=-np.eye(2), U=2 * first, u=np.zeros(2), C=last, c=np.zeros(2))
    np.savez("data.npz", x=[[5.0], [-0.5]], y=[0, 0])


@pytest.mark.parametrize("model", ["model.onnx", "model.npz"])
@pytest.mark.parametrize(
    ("options", "constant"),
    [("--output 1", 0.5), ("--at data.npz --count 1 --eps 1", 1), ("--at data.npz --eps 1/4 --std 2", 1.5)],
)
def test_lipschitz_as_json(capsys, model, options, constant):
    assert run(["lipschitz", model, "--json", *options.split()]) == 0
    found = json.loads(capsys.readouterr().out)
    assert constant - 1e-6 < found["lower"] <= constant <= found["upper"] < constant + 1e-3
    assert np.shape(found["witness"]) == (2, 1)


def test_printed_bounds_are_rounded_outwards(capsys):
    assert run(["lipschitz", "model.onnx", "--output", "1", "--method", "jacobian"]) == 0
    assert "at least  0.499999, attained\nat most   0.500001, proven" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--eps 1", "go together"),
        ("--clip 0 1", "--clip needs --at"),
        ("--output 2", "out of range"),
        ("--norm 1", "norms inf and 2"),
    ],
)
def test_bad_options_are_named(capsys, options, message):
    assert run(["lipschitz", "model.onnx", *options.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("model", ["model.onnx", "model.npz"])
def test_certify_takes_sdp_and_equilibrium_weights(capsys, model):
    assert run(["certify", model, "data.npz", "--eps", "1", "--method", "sdp", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["correct"], found["certified"]) == (2, 1)
