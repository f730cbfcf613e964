"""Writes and checks proofs of competition instances: `python bench/proofs.py THREADS FAMILY_FOLDER...`.

It takes every fifth instance whose published verdict is unsat, among those with piecewise-linear models. The
search runs with and without a proof in one process, and the check as a command on one thread.
"""

import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import outerbound as ob
from outerbound.data.paths import or_compressed
from outerbound.queries.verify import prover_of

SEARCH_SECONDS = 30
CHECK_SECONDS = 300


class Measured(NamedTuple):
    plain: float
    logged: float
    size: int
    answer: str
    checking: float


def instances(folder: Path) -> Iterator[tuple[Path, Path]]:
    with (folder / "expected.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["verdict"] == "unsat"]
    return ((or_compressed(folder / r["onnx"]), or_compressed(folder / r["vnnlib"])) for r in rows[::5])


def measure(model: Path, query: Path, proof: Path, threads: int) -> Measured | None:
    """None if the model has no proofs, or the search does not solve it even without one."""
    net, prop = ob.load(model), ob.load_property(query)
    try:
        prover_of(net)
    except ob.Error:
        return None
    ob.verify(net, prop, 1e-3, deployed=False)  # Imports and folding count for neither.
    seconds = []
    for path in (None, proof):
        began = time.perf_counter()
        status = ob.verify(net, prop, SEARCH_SECONDS, deployed=False, threads=threads, proof=path).status
        seconds.append(time.perf_counter() - began)
        if status != "unsat":
            return path and Measured(*seconds, 0, "no proof", 0)
    began = time.perf_counter()
    command = [sys.executable, "-m", "outerbound", "check", model, query, proof]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=CHECK_SECONDS).stdout.strip()
    except subprocess.TimeoutExpired:
        answer = "timeout"
    return Measured(*seconds, proof.stat().st_size, answer, time.perf_counter() - began)


def line(name: str, found: list[Measured]) -> str:
    plain, logged, sizes, answers, checking = zip(*found, strict=True)
    cells = [
        *(name, len(found), answers.count("valid"), f"{sum(plain):.1f}", f"{sum(logged):.1f}"),
        f"{median(sizes) / 1e3:,.1f} / {max(sizes) / 1e3:,.0f}",
        f"{median(checking):.1f} / {max(checking):.1f}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main(threads: int, folders: list[Path]) -> None:
    everything: list[Measured] = []
    print("| Family | Proofs | Valid in time | Search, s | With proof, s | Size, kB | Check, s |")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders:
            found = []
            for model, query in instances(folder):
                if measured := measure(model, query, Path(scratch, "proof"), threads):
                    print(model.name, query.name, measured, file=sys.stderr, flush=True)
                    found.append(measured)
            everything += found
            if found:
                print(line(f"`{folder.name}`", found), flush=True)
    print(line("all", everything))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(int(sys.argv[1]), list(map(Path, sys.argv[2:])))
