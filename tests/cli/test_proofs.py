"""`verify --proof`, `certify --proofs` and `check`."""

from pathlib import Path

import numpy as np
import pytest

import outerbound as ob
from commands import read_rows
from onnx_graphs import model_of
from proof_files import dense

DECLARED = "(declare-const X_0 Real)(declare-const X_1 Real)(declare-const Y_0 Real)"
BOX = "(assert (>= X_0 -1))(assert (<= X_0 1))(assert (>= X_1 -1))(assert (<= X_1 1))"
LOW = "(assert (<= Y_0 -9))"


@pytest.fixture
def state(folder):
    dense(0, 2, 8, 1).save("small.onnx.gz")
    return lambda text: (folder / "p.vnnlib").write_text(DECLARED + text)


@pytest.mark.parametrize("flag", ["--deployed", "--no-deployed"])
@pytest.mark.parametrize("activation", ["relu", ("leaky_relu", 0.5)])
def test_a_proof_is_written_and_checked(command, state, flag, activation):
    ones = np.ones((2, 2), np.float32)
    ob.Network.from_layers([(ones, None), activation, (ones[:1], None)]).save("own.onnx.gz")
    state(BOX + LOW)
    assert command(f"verify own.onnx p.vnnlib --proof p.proof {flag}").out == "unsat\n"
    printed = command("check own.onnx p.vnnlib p.proof")
    assert printed.out == "valid\n" and "real-number function" in printed.err
    state(BOX + "(assert (<= Y_0 9))")
    assert command("check own.onnx p.vnnlib p.proof", status=1).out == (
        "invalid: no case covers alternative 1 of the property; it was written for another property\n"
    )


def test_several_boxes_and_constraints_are_covered(command, state):
    boxes = " ".join(f"(and (>= X_0 {i}) (<= X_0 {i}.5) (<= Y_0 -9{i}))" for i in range(20))
    sides = "(assert (>= X_1 0))(assert (< X_1 1))(assert (<= (+ X_0 (* 3 X_1)) 7))"
    state(f"{sides}(assert (or {boxes} (and (>= X_1 1) (>= X_0 0) (<= X_0 1))))")
    assert command("verify small.onnx p.vnnlib --proof p.proof").out == "unsat\n"
    assert command("check small.onnx p.vnnlib p.proof").out == "valid\n"


def test_only_unsat_writes_a_proof(command, state):
    state(BOX + "(assert (<= Y_0 9))")
    assert command("verify small.onnx p.vnnlib --proof p.proof").out.startswith("sat\n")
    state(BOX + "(assert (< Y_0 X_0))(assert (> Y_0 X_0))")
    assert command("verify small.onnx p.vnnlib --proof p.proof --timeout 2").out in ("unknown\n", "timeout\n")
    assert not Path("p.proof").exists()


def test_what_the_checker_could_not_read_is_refused(command, state):
    state(BOX + LOW)
    ob.load(model_of((1, 2), lambda g, x: g.Tanh(g.MatMul(x, g.w(2, 1))))).save("smooth.onnx")
    assert "Tanh node" in command.refusal("verify smooth.onnx p.vnnlib --proof p.proof")
    for text, cause in [("(<= (* X_0 Y_0) -9)", "linear"), ("(= X_0 X_1)", "equation")]:
        state(f"{BOX}{LOW}(assert {text})")
        assert cause in command.refusal("verify small.onnx p.vnnlib --proof p.proof")


def test_no_other_file_is_overwritten_or_taken_for_a_proof(command, state):
    state(BOX + LOW)
    assert "not a proof" in command.refusal("verify small.onnx p.vnnlib --proof data.npz")
    assert "not a proof" in command.refusal("check small.onnx p.vnnlib data.npz")
    assert "No such file" in command.refusal("check small.onnx p.vnnlib missing.proof")
    assert "ONNX" in command.refusal("check p.vnnlib p.vnnlib data.npz")
    for _ in range(2):
        command("verify small.onnx p.vnnlib --proof p.proof")


def test_each_certified_sample_gets_a_property_and_a_proof(command):
    line = "certify model.onnx data.npz --count 6 --eps 0.1 --clip 0 1 --mean 0.01 --proofs proofs"
    command(f"{line} --out rows.csv")
    certified = [row["index"] for row in read_rows(Path("rows.csv")) if row["status"] == "certified"]
    assert certified and {path.stem for path in Path("proofs").iterdir()} == {"model", *certified}
    with np.load("data.npz") as data:
        x, labels = data["x"], data["y"]
    net = ob.load("proofs/model.onnx")
    for name in certified:
        assert command(f"check proofs/model.onnx proofs/{name}.vnnlib proofs/{name}.proof").out == "valid\n"
    # The property is that of the sample: a network that always gives another class breaks it.
    sample, prop = int(certified[0]), ob.load_property(f"proofs/{certified[0]}.vnnlib")
    for winner in (labels[sample], (labels[sample] + 1) % net.output_size):
        constant = np.zeros((net.output_size, net.input_size)), np.eye(net.output_size)[winner]
        verdict = ob.verify(ob.Network.from_layers([constant]), prop)
        assert verdict.status == ("unsat" if winner == labels[sample] else "sat")
    assert abs(verdict.witness - x[sample].ravel()).max() <= 0.1 + 1e-6

    Path(f"proofs/{sample}.proof").unlink()
    command(f"{line} --out rows.csv")
    assert Path(f"proofs/{sample}.proof").exists()
    assert "another model" in command.refusal(line.replace("0.01", "0.02"))
    assert "another property" in command.refusal(line.replace("0.1", "0.09"))
    assert "norm inf" in command.refusal(f"{line} --norm 2")

    Path(f"proofs/{sample}.vnnlib").unlink()
    Path(f"proofs/{sample}.proof").write_text("the user's own")
    assert "has no property" in command.refusal(line)
    assert Path(f"proofs/{sample}.proof").read_text() == "the user's own"
