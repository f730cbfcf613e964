"""The door to the core's branch and bound.

A problem's value is the least, over the inputs of a one-sample region and over the clauses, of a clause's
greatest row. The rows hold small whole numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from outerbound import _core
from outerbound.base.arguments import seconds, thread_count, whole_number
from outerbound.base.regions import Region, native_regions
from outerbound.base.types import Floats
from outerbound.engine.highs import Session

DEFAULT_MEMORY = 2 * 1024**3


@dataclass(frozen=True, eq=False)
class SearchResult:
    """status: unsat (the bound reached its goal), sat, timeout, unknown, or tie (rounding hides the answer)
    point:  the witness, or else the best point tried. It may lie outside the region by a rounding
    bound:  a rigorous lower bound of the value
    proof:  its steps, after an unsat with `names`
    """

    status: str
    point: Floats | None
    bound: float
    domains: int
    proof: bytes = b""


def search(
    graph: _core.Graph,
    region: Region,
    rows: Floats,
    clauses: list[list[int]],
    *,
    timeout: float | None,
    accept: Callable[[Floats], bool] = lambda point: False,
    tolerance: float | None = None,
    persist: bool = True,
    expects_proof: bool = False,
    threads: int | None = None,
    memory: int | None = None,
    names: list[list[int]] | None = None,
    proof_bytes: float = inf,
    drop_branches: bool = False,
) -> SearchResult:
    """Decide whether the value is at most 0, or with a `tolerance`, bound it to within that of `point`'s.

    `accept` replays each point that seems to be a witness, from any thread. Without `persist`, the search
    ends once no proof can come. With `expects_proof` it splits before it attacks. `memory` is the budget in
    bytes for open domains. With `names`, the number of each ReLU by layer, it writes a proof of at most
    `proof_bytes`. `drop_branches` is a fault on purpose, for the tests of the checker.
    """
    budget = DEFAULT_MEMORY if memory is None else whole_number("memory", memory, 1, 2**62)
    status, point, bound, domains, proof = _core.search(
        graph,
        native_regions(region),
        rows,
        clauses,
        accept,
        Session,
        seconds(timeout),
        thread_count(threads),
        budget,
        tolerance,
        persist,
        expects_proof,
        names or [],
        proof_bytes,
        drop_branches,
    )
    return SearchResult(status, point if len(point) else None, bound, domains, proof)
