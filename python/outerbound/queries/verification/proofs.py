"""What the search needs in order to write a proof, and the file that holds one. See docs/proofs.md."""

import copy
import gzip
import hashlib
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import numpy_helper

from outerbound.base.atomic import replacing
from outerbound.base.errors import InputError
from outerbound.checker import BadInput
from outerbound.checker import model as checked
from outerbound.checker.records import FIRST_LINE, MOST_BYTES
from outerbound.graph.program import Program
from outerbound.models.network import Network
from outerbound.properties.boxes import ExactBox
from outerbound.properties.cases import split
from outerbound.properties.formula import Condition
from outerbound.properties.property import Property
from outerbound.properties.signature import variable_name
from outerbound.queries.verification.encoding import MAX_CLAUSES, Encoding

# Threads compress so many bytes each, as members of one gzip file.
_MEMBER_BYTES = 2**20


# A box, its rows and clauses, and the steps that refute those.
CaseProof = tuple[ExactBox, Sequence[Condition], list[list[int]], bytes]


def _refusal(cause: object) -> InputError:
    return InputError(f"cannot write a proof: {cause}")


class Prover:
    """For one network. It refuses at once what the checker could not read."""

    def __init__(self, net: Network) -> None:
        try:
            self._reading = checked.Network(net._model)
        except BadInput as error:
            raise _refusal(error) from None
        self._given = self._net = net
        if self._reading.is_rewritten:
            model = net.to_onnx()
            del model.graph.node[:]
            model.graph.node.extend(self._reading.nodes)
            constants = self._reading.constants
            model.graph.initializer.extend(numpy_helper.from_array(constants[n], n) for n in constants)
            self._net = Network(model)
        self._names: dict[bool, list[list[int]] | None] = {}
        if self._names_in(False) is None:
            raise _refusal("the model has a ReLU that the checker does not see as one")

    @staticmethod
    def provable(prop: Property) -> Property:
        """The property in boxes that the checker can see, which derives no bounds from relations."""
        networks = prop._signature.networks if prop._signature else ()
        if len(networks) > 1 or any(network.hidden for network in networks):
            raise _refusal("proofs cover properties of one network's inputs and outputs")
        if prop._products:
            raise _refusal("proofs cover linear comparisons only")
        if prop._dependents:
            raise _refusal("no equation may tie an input to others")
        if not prop._has_implied_limits:
            return prop
        plain, name = copy.copy(prop), partial(variable_name, prop._signature)
        try:
            plain._common, plain._cases = split(prop._formula, prop.input_size, name)
        except InputError as error:
            raise _refusal(f"{error} of its own") from None
        return plain

    def follows(self, deployed: bool) -> bool:
        """Whether it can log that search. Bounds that cover a runtime's rounding hold over the reals too."""
        return not deployed or (self._net is self._given and self._names_in(True) is not None)

    def program(self, deployed: bool) -> Program:
        return self._net._program(deployed=deployed)

    def options(self, encoding: Encoding, deployed: bool) -> dict[str, Any]:
        """Those of `search`."""
        if encoding.conditions is None:
            raise _refusal(f"multiplied out, a box has more than {MAX_CLAUSES:,} alternatives or comparisons")
        names = self._names_in(deployed) or []
        appended: list[list[int]] = [[]] * (len(encoding.program.layers) + 1 - len(names))
        return {"names": names + appended, "proof_bytes": MOST_BYTES}

    def _names_in(self, deployed: bool) -> list[list[int]] | None:
        """The ReLU tensors' entries are numbered in a row. A layer with a neuron left over gives None."""
        if deployed not in self._names:
            program, first = self.program(deployed), 0
            layers = dict(enumerate(program.layers, 1))
            names = {k: np.full(len(layers[k].bias), -1) for k in layers if layers[k].activation == "relu"}
            for layer, name in self._reading.relus.values():
                size, tensor = self._reading.layers[layer].size, program.tensors.get(name)
                if tensor and tensor.layer in names and tensor.neurons.size == size:
                    names[tensor.layer][tensor.neurons.ravel()] = first + np.arange(size)
                first += size
            lists: list[list[int]] = [names[k].tolist() if k in names else [] for k in range(len(layers) + 1)]
            self._names[deployed] = lists if all(own.min() >= 0 for own in names.values()) else None
        return self._names[deployed]

    @cached_property
    def _sha256(self) -> str:
        return model_sha256(self._given)

    def write(self, path: Path, prop: Property, cases: Sequence[CaseProof], threads: int) -> None:
        header = {
            "model": self._sha256,
            "property": prop._sha256(),
            "relus": list(self._reading.relus),
            "cases": list(map(_described, cases)),
        }
        text = json.dumps(header, separators=(",", ":")).encode()
        parts = [FIRST_LINE, len(text).to_bytes(4, "little"), text, *(steps for *_, steps in cases)]
        if sum(map(len, parts)) > MOST_BYTES:
            raise _refusal("it would pass the limit on its size")
        compress = partial(gzip.compress, compresslevel=1, mtime=0)
        with replacing(path) as temporary, temporary.open("wb") as file, ThreadPoolExecutor(threads) as pool:
            file.writelines(pool.map(compress, _members(parts)))


def model_sha256(net: Network) -> str:
    return hashlib.sha256(net._model.SerializeToString()).hexdigest()


def _members(parts: Sequence[bytes]) -> Iterator[memoryview]:
    whole = memoryview(b"".join(parts))
    return (whole[start : start + _MEMBER_BYTES] for start in range(0, len(whole), _MEMBER_BYTES))


def _described(case: CaseProof) -> dict[str, Any]:
    box, rows, clauses, _ = case
    lower, upper = zip(*map(box.interval, range(len(box.lower))), strict=True)
    return {
        "lower": list(map(str, lower)),
        "upper": list(map(str, upper)),
        "rows": list(map(_row, rows)),
        "clauses": clauses,
    }


def _row(condition: Condition) -> dict[str, str]:
    terms = {f"X_{v}" if v >= 0 else f"Y_{~v}": str(weight) for v, weight in condition.terms}
    return terms | {"constant": str(Fraction(condition.constant))}
