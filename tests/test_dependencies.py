"""One short job for each dependency. CI also runs these on the lowest versions that pyproject.toml allows."""

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import outerbound as ob
from commands import Command
from outerbound import demo, sdp
from outerbound.engine.highs import Session

# The class is that of the larger input.
LARGER = [(np.eye(2, dtype=np.float32), None), "relu", (np.eye(2, dtype=np.float32), None)]
ROWS = {"a": [0.9, 0.1, 0.5], "b": [0.1, 0.8, 0.45], "label": [0, 1, 0]}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    demo.save(tmp_path)
    ob.Network.from_layers(LARGER).save("larger.onnx")
    return Command(capsys)


def test_tables_of_every_kind_are_read(command, tmp_path):
    lines = [list(ROWS), *zip(*ROWS.values(), strict=True)]
    (tmp_path / "rows.csv").write_text("".join(";".join(map(str, line)) + "\n" for line in lines))
    pyarrow.parquet.write_table(pyarrow.table(ROWS), "rows.parquet")
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    book.save("rows.xlsx")
    for kind in ("csv", "parquet", "xlsx"):
        (report,) = command.json(f"certify larger.onnx rows.{kind} --eps 0.1")
        assert (report["correct"], report["certified"]) == (3, 2)


def test_a_folder_of_images_is_read_and_a_plot_drawn(command, tmp_path):
    images, labels = demo.draw_digits(60, seed=0)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / f"digits/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(f"digits/{label}/{index}.png")
    assert "certified" in command("certify model.onnx digits --eps 0.01,0.02 --plot curve.png").out
    assert Image.open("curve.png").width > 100


def test_workers_give_the_results_of_one_process(command):
    line = "certify model.onnx data.npz --count 20 --eps 0.1 --method crown"
    assert command.json(f"{line} --workers 1")[0]["certified"] == command.json(line)[0]["certified"]


def test_a_witness_is_replayed_through_smooth_functions():
    net = ob.Network.from_layers([LARGER[0], "gelu", LARGER[0], "tanh"])
    verdict = ob.verify(net, ob.Property([0, 0], [1, 1], [([-1, 0], -0.5)]), 30)
    assert verdict.status == "sat" and verdict.outputs[0] >= 0.5


def test_a_proof_is_checked(command):
    prop = ob.Property([0, 0], [1, 1], [([1, 1], -0.5)])
    prop.save("low.vnnlib")
    assert command("verify larger.onnx low.vnnlib --proof low.proof").out == "unsat\n"
    assert command("check larger.onnx low.vnnlib low.proof").out == "valid\n"


def test_highs_gives_duals_and_a_ray():
    def solved(least):
        matrix = np.int32([0]), np.int32([0]), np.ones(1)
        return Session(np.zeros(1), np.ones(1), np.full(1, least), np.full(1, np.inf), *matrix).minimise(
            np.ones(1), 10
        )

    duals, point, infeasible = solved(0.5)
    assert (list(duals), list(point), infeasible) == ([1], [0.5], False)
    ray, _, infeasible = solved(2.0)
    assert infeasible and ray[0] != 0


@pytest.mark.parametrize("solver", ["clarabel", "scs"])
def test_the_conic_solvers_bound_a_polynomial(solver):
    (x,) = sdp.variables(1, -2, 2)
    assert -1e-2 < sdp.minimize(x**4 - 2 * x**2 + 1, solver=solver).bound <= 0


def test_the_semidefinite_methods_run():
    net = ob.Network.from_layers(LARGER)
    assert ob.lipschitz(net, norm=2).upper == pytest.approx(1, abs=1e-2)
    assert ob.certify(net, ob.Ball([[0.5, 0.0]], 0.2), [0], "sdp").certified.all()
