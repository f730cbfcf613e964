"""`verify`: decide whether a network has an unsafe input."""

import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from outerbound import _core
from outerbound.base.arguments import seconds, thread_count
from outerbound.base.atomic import check_writable
from outerbound.base.errors import InputError, described
from outerbound.base.regions import unchecked_box
from outerbound.engine.domains import domain_reasons, has_domains
from outerbound.graph.native import compile_program
from outerbound.models.network import Network, as_network
from outerbound.properties.boxes import ExactBox
from outerbound.properties.cases import intersect
from outerbound.properties.property import Property
from outerbound.queries.verification.decision import Decision, Task
from outerbound.queries.verification.emptiness import check_inputs_exist
from outerbound.queries.verification.replay import Replay
from outerbound.queries.verification.system import System
from outerbound.queries.verification.verdict import Verdict, satisfied

if TYPE_CHECKING:
    from outerbound.queries.verification.proofs import CaseProof, Prover

REAL_ONLY = (
    "the property holds over the reals, but that proof does not cover a runtime's rounding; "
    "deployed=False (--no-deployed) asks about the reals alone"
)


def verify(
    net: Network | Mapping[str, Network],
    prop: Property,
    timeout: float | None = None,
    *,
    deployed: bool = True,
    threads: int | None = None,
    memory: int | None = None,
    proof: str | os.PathLike[str] | None = None,
) -> Verdict:
    """Prove that no input is unsafe ("unsat"), or find one that is ("sat").

    A query that declares several networks takes them by name. "unsat" holds for the real-number function of
    the stored weights and, if `deployed`, for the model as a runtime executes it; a query that declares only
    `real` tensors asks about the former alone. A witness is unsafe both over the reals and in onnxruntime.
    The search gives up after `timeout` seconds, and keeps at most `memory` bytes of open domains.

    With `proof`, "unsat" comes with that file, which `outerbound check` checks for the real-number function.
    """
    net = (
        {name: as_network(one) for name, one in net.items()} if isinstance(net, Mapping) else as_network(net)
    )
    if not isinstance(prop, Property):
        raise InputError("verify takes a Network and a Property; see load and load_property")
    if proof is None:
        return decide(net, prop, timeout, deployed, threads, memory)[0]
    if not isinstance(proof, str | os.PathLike):
        raise InputError(f"proof must be a path, not {described(proof)}")
    check_writable(Path(proof))
    prover = prover_of(net)
    verdict, cases = decide(net, prop, timeout, deployed, threads, memory, prover)
    if verdict.status == "unsat":
        prover.write(Path(proof), prop, cases, thread_count(threads))
    return verdict


def prover_of(net: Network | Mapping[str, Network]) -> "Prover":
    from outerbound.queries.verification.proofs import Prover

    nets = list(net.values()) if isinstance(net, Mapping) else [net]
    if len(nets) != 1:
        raise InputError("a proof is about one network")
    return Prover(nets[0])


def decide(
    net: Network | Mapping[str, Network],
    prop: Property,
    timeout: float | None,
    deployed: bool,
    threads: int | None,
    memory: int | None,
    prover: "Prover | None" = None,
) -> tuple[Verdict, list["CaseProof"]]:
    """With a `prover`, "unsat" comes with a proof for each case."""
    deadline = time.monotonic() + seconds(timeout)
    prop = prover.provable(prop) if prover else prop
    deployed = bool(deployed) and not (prop._signature and prop._signature.is_real)
    with _core.DefaultFloats():
        system = System(net, prop)
        check_inputs_exist(system, prop, deadline)
        replay = Replay(system)

        def run(tasks: list[Task], deployed: bool, prover: "Prover | None" = None) -> list[Task]:
            if tasks and replay.witness is None:
                decision = Decision(replay, prop._common, deployed, thread_count(threads), memory, prover)
                decision.run(tasks, deadline)
            return tasks

        follows = prover is not None and prover.follows(deployed)
        tasks = run([Task(case) for case in prop._cases], deployed, prover if follows else None)
        left_over = [Task(task.case) for task in tasks if deployed and task.status in ("unknown", "tie")]
        over_reals = run(left_over, False)
        if prover and not follows and all(task.status == "unsat" for task in tasks):
            tasks += run([Task(case) for case in prop._cases], False, prover)

    bound, domains = min(task.bound for task in tasks), sum(task.domains for task in (*tasks, *over_reals))
    if replay.witness is not None:
        verdict = Verdict("sat", bound=bound, domains=domains, deployed=deployed)
        return satisfied(verdict, *replay.witness, system.networks[0], prop._signature), []
    objection = _undefined(system, prop, tasks, deployed, threads) or replay.objection
    status, reason = _explained(tasks, over_reals, objection, bound)
    verdict = Verdict(status, reason=reason, bound=bound, domains=domains, deployed=deployed)
    return verdict, [task.proof for task in tasks if task.proof]


def _undefined(system: System, prop: Property, tasks: list[Task], deployed: bool, threads: int | None) -> str:
    """The node whose domain the first box without any bound may leave, if there is one."""
    task = next((task for task in tasks if task.bound == -math.inf and task.domains), None)
    if task is None or not has_domains(program := system.program(deployed)):
        return ""
    box = ExactBox(intersect(prop._common, task.case).limits)
    region = unchecked_box(box.lower[None], box.upper[None])
    return str(
        domain_reasons(program, compile_program(program), region, np.ones(1, bool), "crown", threads)[0]
    )


def _explained(tasks: list[Task], over_reals: list[Task], objection: str, bound: float) -> tuple[str, str]:
    statuses = {task.status for task in (*tasks, *over_reals)}
    if statuses == {"unsat"}:
        return "unsat", ""
    if "timeout" in statuses:
        return "timeout", "; ".join(filter(None, [f"time ran out with the bound at {bound:.6g}", objection]))
    if {task.status for task in over_reals} == {"unsat"}:
        return "unknown", REAL_ONLY
    if "tie" in {task.status for task in over_reals or tasks}:
        tie = "the outputs touch the unsafe set, or miss it by less than rounding can resolve"
        return "unknown", "; ".join(filter(None, [tie, objection]))
    return "unknown", objection or "rounding or overflow hides whether the property holds"
