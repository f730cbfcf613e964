"""Follows a proof's steps through its tree of boxes, until no clause is open in any."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from .base import BadInput, expect
from .bounds import Bounds, Clipping
from .cases import Case, check_cover, read_header
from .fixed import MACHINE_BITS
from .model import read_model
from .records import Duals, Reader, starts
from .vnnlib import Property

# A claim that rounding to machine integers leaves in doubt is checked again with numbers of so many bits.
# Those are about a hundred times slower, so they get a fixed number of products and a share of the others.
_FINE_BITS = 256
_FINE_WORK = 10**8
_FINE_SHARE = 8
# Of the depth of input splits, times the neurons.
_MOST_INTERVALS = 2**27

File = str | os.PathLike[str]
Step = Callable[[Bounds], object]


def check(model: File, prop: File, proof: File) -> None:
    """Raises Invalid unless the proof shows that no input is unsafe, for the model's real-number function."""
    with Path(proof).open("rb") as file:
        network, unsafe = read_model(Path(model)), Property(Path(prop))
        if (unsafe.inputs, unsafe.outputs) != (network.layers[0].size, len(network.output.neurons)):
            raise BadInput("the property and the model differ in their numbers of inputs or outputs")
        reader = Reader(Path(proof), file)
        cases = read_header(reader.take(reader.count()), network)
        check_cover(cases, unsafe.clauses)
        for case in cases:
            _Walk(reader, case).run()
        reader.finish()


@dataclass
class _Box:
    """The finer bounds are only computed on demand, so they lack the `pending` steps."""

    quick: Bounds
    open: set[int]
    pending: list[Step] = field(default_factory=list)
    fine: Bounds | None = None
    upper_half: Step | None = None  # after a split, until its turn comes


class _Walk:
    def __init__(self, reader: Reader, case: Case) -> None:
        self.reader, self.case, self.fine_work = reader, case, _FINE_WORK * _FINE_SHARE
        self.path = [_Box(Bounds(case, MACHINE_BITS, self._earn), set(case.clauses))]
        self.most_depth = _MOST_INTERVALS // sum(case.layers[k].size + 100 for k in case.needed)

    def _earn(self, work: int) -> None:
        self.fine_work += work

    def _spend(self, work: int) -> None:
        self.fine_work -= _FINE_SHARE * work
        expect(self.fine_work >= 0, "a bound is not above zero, as far as the checker can resolve it")

    def run(self) -> None:
        methods = self._lemmas, self._planes, self._refute, self._clip, self._split, self._end
        steps = dict(zip(b"NPRCSE", methods, strict=True))
        while self.path:
            (kind,) = self.reader.take(1)
            expect(kind in steps, "a step is of no known kind")
            steps[kind](self.path[-1])

    def _duals(self, targets: int) -> Duals:
        return Duals(self.reader, self.case.neurons.shape[1], targets)

    def _take(self, step: Step) -> None:
        step(self.path[-1].quick)
        self.path[-1].pending.append(step)

    def _fine(self) -> Bounds:
        bounds = Bounds(self.case, _FINE_BITS, self._spend)
        for box in self.path:
            bounds = box.fine = box.fine or bounds.copy()
            while box.pending:
                box.pending.pop(0)(bounds)
        return bounds

    def _groups(self, targets: int) -> list[Duals]:
        groups = [self._duals(targets) for _ in range(self.reader.count())]
        expect(groups and not any(len(duals.paths) for duals in groups), "planes are missing, or have splits")
        # A step holds all its planes at once, and each is as long as the input.
        named = np.concatenate([duals.targets for duals in groups])
        expect(len(np.unique(named)) == len(named), "a step gives two planes for one target")
        return groups

    def _on_layer(self, box: _Box, groups: list[Duals], step: Callable[..., None]) -> None:
        layers = self.case.neurons[0, np.concatenate([duals.targets for duals in groups]) // 2]
        expect(np.ptp(layers) == 0, "a step is about several tensors")
        if box.open and not box.quick.empty:
            self._take(partial(step, k=int(layers[0])))

    def _lemmas(self, box: _Box) -> None:
        duals = self._duals(2 * self.case.neurons.shape[1])
        self._on_layer(box, [duals], partial(Bounds.take_lemmas, duals=duals))

    def _planes(self, box: _Box) -> None:
        groups = self._groups(2 * self.case.neurons.shape[1])
        self._on_layer(box, groups, partial(Bounds.take_planes, groups=groups))

    def _refute(self, box: _Box) -> None:
        duals = self._duals(len(self.case.clauses))
        rows = np.diff(self.case.clause_starts)[duals.leaf_targets].sum()
        expect(len(duals.weights) == rows, "the weights do not fit the clauses")
        leaves = np.flatnonzero([clause in box.open for clause in duals.leaf_targets.tolist()])
        doubtful = box.quick.unrefuted(duals, leaves)
        if len(doubtful):
            expect(not len(self._fine().unrefuted(duals, doubtful)), "a bound is not above zero")
        box.open -= set(duals.targets.tolist())

    def _clip(self, box: _Box) -> None:
        reader, case = self.reader, self.case
        groups = self._groups(case.layers[-1].size)
        clauses = reader.array("u4", below=len(case.clauses))
        closes, counts = reader.array("u1", len(clauses), 2), reader.array("u4", len(clauses))
        lengths = np.diff(case.clause_starts)[clauses]
        firsts = starts(counts.astype(object) * lengths) if counts.max(initial=0) < 2**16 else [-1]
        weights = reader.array("f8", firsts[-1])
        expect((weights >= 0).all(), "a row has a negative weight")
        clippings = [
            Clipping(clause, bool(closes[i]), weights[firsts[i] : firsts[i + 1]].reshape(-1, lengths[i]))
            for i, clause in enumerate(clauses.tolist())
            if clause in box.open
        ]
        step = partial(Bounds.clip, groups=groups, clippings=clippings, whole=bool(box.open - set(clauses)))
        if step(box.quick):
            box.pending.append(step)
        else:
            expect(step(self._fine()), "the planes do not close a clause")
        box.open -= {clipping.clause for clipping in clippings if clipping.closes}

    def _split(self, box: _Box) -> None:
        variable, value = self.reader.count(), self.reader.array("f8", 1)
        expect(variable < self.case.layers[0].size, "it splits an input that the model lacks")
        expect(len(self.path) < self.most_depth, "its splits are nested past the limit")
        box.upper_half = partial(Bounds.halve, end=2 * variable, value=value)
        self._enter(partial(Bounds.halve, end=2 * variable + 1, value=value))

    def _enter(self, half: Step) -> None:
        self.path.append(_Box(self.path[-1].quick.copy(), set(self.path[-1].open)))
        self._take(half)

    def _end(self, box: _Box) -> None:
        expect(not box.open or box.quick.empty, "a clause is left open in part of the region")
        while self.path and self.path[-1].upper_half is None:
            self.path.pop()
        if self.path and (half := self.path[-1].upper_half):
            self.path[-1].upper_half = None
            self._enter(half)
