"""Search a property's boxes, for the real function or the deployed one."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from outerbound import _core
from outerbound.base.errors import InputError
from outerbound.base.regions import unchecked_box
from outerbound.engine.search import SearchResult, search
from outerbound.graph.native import compile_program
from outerbound.graph.program import Program
from outerbound.properties.boxes import ExactBox
from outerbound.properties.cases import Case, intersect
from outerbound.properties.formula import And, Formula, Interval, Product, join, with_products
from outerbound.queries.verification.encoding import Encoding, encode
from outerbound.queries.verification.heads import through_rounded_head
from outerbound.queries.verification.replay import Replay
from outerbound.queries.verification.screening import screen
from outerbound.queries.verification.ties import has_strict, pruned

if TYPE_CHECKING:
    from outerbound.queries.verification.proofs import CaseProof, Prover

# Seconds for each of several boxes in the first pass, and how much longer each later pass is.
FIRST_PASS = 0.2
PASS_GROWTH = 4
# Without a timeout the passes are planned for this many seconds, since only a search with no limit gives up.
HORIZON = 60.0
# From so many boxes per thread on, they are bounded as a batch and then searched one to a thread.
MANY_BOXES = 8
# Rational intervals settle a tie in a network of at most so many weights.
MOST_EXACT_WEIGHTS = 10**5


@dataclass
class Task:
    """One input box, and how far the search has come with it."""

    case: Case
    status: str = "timeout"
    bound: float = -math.inf
    domains: int = 0
    proof: "CaseProof | None" = None


class Decision:
    def __init__(
        self,
        replay: Replay,
        common: Case,
        deployed: bool,
        threads: int,
        memory: int | None,
        prover: "Prover | None",
    ) -> None:
        self.replay, self.system, self.common = replay, replay.system, common
        self.deployed, self.threads, self.memory = deployed, threads, memory
        self.many, self.prover = False, prover
        self.program = (prover or self.system).program(deployed)
        self.compiled = lru_cache(threads)(partial(compiled, self.program, self.system.products))

    def run(self, tasks: list[Task], deadline: float) -> None:
        self.many = len(tasks) >= MANY_BOXES * self.threads
        if self.many and not self.prover:
            problems = (self._problem(task) for task in tasks)
            cases = ((box, self._for_search(formula)) for box, formula in problems)
            margins = screen(self.program, self.system.products, cases, deadline, self.threads)
            for task, margin in zip(tasks, margins, strict=False):
                task.bound, task.domains = margin, task.domains + 1
                task.status = "unsat" if margin > 0 else task.status
        share_time(self, [task for task in tasks if task.status == "timeout"], deadline)

    def advance(self, task: Task, deadline: float, threads: int) -> None:
        box, formula = self._problem(task)
        accept = partial(self.replay.ends_search, box, formula)

        def decide(relaxed: Formula) -> SearchResult:
            # The real function takes over once the deployed one cannot be proved.
            options: dict[str, Any] = {
                "persist": not self.deployed,
                "threads": threads,
                "memory": self.memory,
            }
            encoding, graph = self.compiled(relaxed)
            options |= self.prover.options(encoding, self.deployed) if self.prover else {}
            found = search_box(
                encoding, graph, box, deadline, accept=accept, expects_proof=self.many, **options
            )
            task.proof = (
                (box, encoding.conditions or [], encoding.clauses, found.proof) if found.proof else None
            )
            return found

        if self.prover:  # A proof has no step for what only strictness rules out.
            result = decide(formula)
        else:
            result = decide_with_ties(self._for_search(formula), decide, lambda: self._intervals(box))
        task.status = "unknown" if result.status == "sat" and not self.replay.witness else result.status
        task.bound = max(task.bound, result.bound)
        task.domains += result.domains

    def _problem(self, task: Task) -> tuple[ExactBox, Formula]:
        case = intersect(self.common, task.case)
        return ExactBox(case.limits), join(And, case.rest)

    def _for_search(self, formula: Formula) -> Formula:
        net = self.system.networks[0]
        if self.deployed and net.head:
            return through_rounded_head(formula, net.output_size, self.system.output_type)
        return formula

    def _intervals(self, box: ExactBox) -> Callable[[int], Interval]:
        system = self.system
        inputs = system.input_intervals(box)
        lower, upper = map(list, zip(*inputs, strict=True))
        if not self.deployed and system.weight_count() <= MOST_EXACT_WEIGHTS:
            outputs = system.enclose_exactly(lower, upper)
        else:
            ends = np.nextafter(np.array([lower, upper], float), [[-np.inf], [np.inf]])
            outputs = [
                (Fraction(a), Fraction(b))
                for a, b in zip(*system.enclose(ends[0], ends[1], self.deployed), strict=True)
            ]
        return with_products(lambda v: inputs[v] if v >= 0 else outputs[~v], system.products)


def compiled(program: Program, products: Sequence[Product], formula: Formula) -> tuple[Encoding, _core.Graph]:
    encoding = encode(program, formula, products)
    return encoding, compile_program(encoding.program)


def search_box(
    encoding: Encoding, graph: _core.Graph, box: ExactBox, deadline: float, **options: Any
) -> SearchResult:
    timeout = None if deadline == math.inf else max(deadline - time.monotonic(), 0.0)
    region = unchecked_box(box.lower[None], box.upper[None])
    return search(graph, region, np.eye(encoding.size), encoding.clauses, timeout=timeout, **options)


def decide_with_ties(
    formula: Formula,
    decide: Callable[[Formula], SearchResult],
    intervals: Callable[[], Callable[[int], Interval]],
) -> SearchResult:
    """The search reads < as <=, so what only strictness rules out is removed before it, and after a tie."""
    if not has_strict(formula):
        return decide(formula)
    result = refuted = SearchResult("unsat", None, 0.0, 0)
    rest = pruned(formula)
    if rest is not None:
        result = decide(rest)
    if rest is not None and result.status in ("tie", "unknown"):
        try:
            less = pruned(rest, intervals())
        except (InputError, OverflowError, ValueError):  # An output is undefined or unbounded.
            less = rest
        if less != rest:
            rest, result = less, refuted if less is None else decide(less)
    return result if rest == formula else replace(result, bound=min(result.bound, 0.0))


def share_time(decision: Decision, tasks: list[Task], deadline: float) -> None:
    """Visit the open boxes in ever longer passes, so that a hard box cannot hide an easy witness.

    A search starts afresh on each visit, and a proof needs every box. So once a pass would take a large
    part of what is left, the boxes get all of that in turn.
    """

    def visit(task: Task, seconds: float, threads: int) -> None:
        now = time.monotonic()
        if now < deadline and decision.replay.witness is None:
            decision.advance(task, min(deadline, now + seconds), threads)

    share = FIRST_PASS
    while tasks:
        left = HORIZON if deadline == math.inf else deadline - time.monotonic()
        is_last = len(tasks) == 1 or (share > FIRST_PASS and 3 * share * len(tasks) > left)
        if share == FIRST_PASS and len(tasks) >= MANY_BOXES * decision.threads:
            with ThreadPoolExecutor(decision.threads) as pool:
                list(pool.map(partial(visit, seconds=share, threads=1), tasks))
        else:
            for task in tasks:
                visit(task, math.inf if is_last else share, decision.threads)
        if is_last or decision.replay.witness is not None:
            return
        tasks = [task for task in tasks if task.status == "timeout"]
        share *= PASS_GROWTH
