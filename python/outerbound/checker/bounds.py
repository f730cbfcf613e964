"""What is known in one box: an interval for every neuron, which lemmas, clips and splits narrow."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import slack
from .base import Invalid
from .cases import Case
from .fixed import Array, Fixed, column_sums, common_exponent, fixed, integers, joined, least, total
from .layers import Term
from .records import LOWER_BITS, OWN, UPPER_BITS, ZERO, Duals, members, starts

# So many coefficients of a layer stay in cache.
_BLOCK = 2**18

Partial = tuple[Array, Fixed]  # some rows, and their coefficients


class Clipping(NamedTuple):
    """Each row of `mixes` weighs the planes under a clause's rows. If it `closes`, they leave no input."""

    clause: int
    closes: bool
    mixes: Array


class Bounds:
    """Intervals are (lower, -upper). They hold for each input of the box that meets a clause still open.

    If `empty`, there is no such input. Arrays are never changed in place, so that copies can share them.
    """

    def __init__(self, case: Case, bits: int, spend: Callable[[int], None]) -> None:
        self.case, self.bits, self.spend = case, bits, spend
        self.z = {0: fixed(case.box, bits)}
        self.x, self.bias = dict(self.z), dict[int, Fixed]()
        self.planes: dict[int, slack.Planes] = {}
        self.empty, self._fresh = False, 0  # layers after that one lack their interval step

    def copy(self) -> "Bounds":
        other = copy.copy(self)
        other.z, other.x, other.bias = dict(self.z), dict(self.x), dict(self.bias)
        return other

    def _narrow(self, k: int, found: Fixed, ends: Array | None = None) -> None:
        """Intersects a layer's intervals with others, or raises the ends 2 j (lower) and 2 j + 1 (upper)."""
        old = self.z.get(k, found)
        exponent = common_exponent([old, found], 2 * self.bits)
        ints = old.at(exponent)
        if ends is None:
            ints = np.maximum(ints, found.at(exponent))
        else:
            np.maximum.at(ints, (ends % 2, ends // 2), found.at(exponent))
        z = self.z[k] = total([Fixed(ints, exponent)], self.bits)
        self.empty |= bool((z.ints[0] > -z.ints[1]).any())
        relu = np.stack([np.maximum(z.ints[0], 0), np.minimum(z.ints[1], 0)])
        self.x[k] = Fixed(relu, z.exponent) if self.case.layers[k].is_relu else z
        self._fresh, self.planes = min(self._fresh, k), self.planes if k else {}

    def _step_intervals(self, top: int) -> None:
        """The bias becomes an interval, which takes in what rounding the weights has changed."""
        for k in [k for k in self.case.needed if self._fresh < k <= top]:
            layer = self.case.layers[k]
            shifts, sums = list(layer.rounded_biases(self.bits)), []
            for term in layer.terms:
                self.spend(3 * term.columns.size)
                matrix, x = term.rounded(self.bits), self.x[term.source]
                lower, upper = (np.append(end, 0)[term.columns] for end in (x.ints[0], -x.ints[1]))
                weights, exponent = matrix.ints[term.picks], matrix.exponent + x.exponent
                a, b = weights * lower, weights * upper
                sums.append(Fixed(np.stack([np.minimum(a, b).sum(1), -np.maximum(a, b).sum(1)]), exponent))
                shifts.append(Fixed(-np.maximum(abs(lower), abs(upper)).sum(1)[None].repeat(2, 0), exponent))
            self.bias[k] = total(shifts, self.bits)
            self._narrow(k, total([*shifts, *sums], self.bits))
            self._fresh = k

    def _sweeps(self, duals: Duals, leaves: Array, top: int) -> Iterator[tuple[Array, "Sweep"]]:
        self._step_intervals(top)
        lanes = max(_BLOCK // self.case.widest, 64)
        for first in range(0, len(leaves), lanes):
            yield leaves[first : first + lanes], Sweep(self, duals, leaves[first : first + lanes])

    def _seed(self, rows: Array, lanes: Array, values: Fixed) -> Partial:
        distinct, places = np.unique(rows, return_inverse=True)
        seed = np.zeros((len(distinct), lanes[-1] + 1), integers(self.bits))
        seed[places, lanes] = values.ints
        return distinct, Fixed(seed, values.exponent)

    def _from_ends(self, duals: Duals) -> Iterator[tuple[Array, "Sweep"]]:
        """Sweeps from ends of neurons, which are all of one layer, and those ends within it."""
        layers, neurons = self.case.neurons[:, duals.leaf_targets // 2]
        for leaves, sweep in self._sweeps(duals, np.arange(duals.count), layers[0]):
            sides = duals.leaf_targets[leaves] % 2
            signs = Fixed((1 - 2 * sides).astype(integers(self.bits)), 0)
            sweep.run(layers[0], *self._seed(neurons[leaves], leaves - leaves[0], signs))
            yield 2 * neurons[leaves] + sides, sweep

    def take_lemmas(self, k: int, duals: Duals) -> None:
        """Each claim raises an end to the least bound of its leaves."""
        ends, found = zip(*((ends, sweep.bound()) for ends, sweep in self._from_ends(duals)), strict=True)
        (ints, exponent), firsts = joined(found, 2 * self.bits), duals.leaf_starts[:-1]
        self._narrow(k, Fixed(np.minimum.reduceat(ints, firsts), exponent), np.concatenate(ends)[firsts])

    def take_planes(self, k: int, groups: Sequence[Duals]) -> None:
        sweeps = (pair for duals in groups for pair in self._from_ends(duals))
        found = [(ends, s.least(), *slack.by_place(s.inputs, s.nu, self.x[0], False)) for ends, s in sweeps]
        self.planes = self.planes | {k: slack.planes_of(found, self.case.layers[0].size, self.bits)}

    def unrefuted(self, duals: Duals, leaves: Array) -> Array:
        """The leaves on which the weighted sum of the clause's rows is not shown to be positive."""
        case, failed = self.case, [leaves[:0]]
        firsts = starts(np.diff(case.clause_starts)[duals.leaf_targets])
        for some, sweep in () if self.empty else self._sweeps(duals, leaves, case.top):
            rows, lanes = members(case.clause_starts, duals.leaf_targets[some])
            weights = fixed(duals.weights[members(firsts, some)[0]], self.bits)
            seed = self._seed(case.clause_rows[rows], lanes, weights)
            failed.append(some[~(sweep.run(case.top, *seed).bound().ints > 0)])
        return np.concatenate(failed)

    def halve(self, end: int, value: Array) -> None:
        """Keeps the part of the box in which this end of an input is at least as narrow as `value`."""
        self._narrow(0, fixed(-value if end % 2 else value, self.bits), np.array([end]))

    def clip(self, groups: Sequence[Duals], clippings: Sequence[Clipping], whole: bool) -> bool:
        """Shrinks the box to what the clauses leave, unless one needs it `whole`. Tells if they close."""
        if self.empty:
            return True
        box, planes, holds = self.x[0], self._planes(groups), True
        left = [box.ints] if whole else []
        for clause, closes, mixes in clippings:
            own, weights = planes[self.case.rows_of(clause)], fixed(mixes, self.bits).ints.astype(object)
            rest = _clipped(box.ints.astype(object), (mix @ own for mix in weights))
            holds &= rest is None or not closes
            left += [] if rest is None or closes else [rest]
        self.empty |= not left
        if left:
            self._narrow(0, Fixed(np.min(left, axis=0).astype(box.ints.dtype), box.exponent))
        return holds

    def _planes(self, groups: Sequence[Duals]) -> Array:
        """For each row, a multiple of a plane under it: slopes in the box's units, and a constant."""
        case, found = self.case, []
        for duals in groups:
            for leaves, sweep in self._sweeps(duals, np.arange(duals.count), case.top):
                rows, ones = duals.targets[leaves], Fixed(np.ones(len(leaves), integers(self.bits)), 0)
                sweep.run(case.top, *self._seed(rows, leaves - leaves[0], ones))
                found.append((rows, sweep.constant, sweep.inputs, sweep.nu))
        exponent = min(nu.exponent for *_, nu in found)
        planes = np.zeros((case.layers[-1].size, case.box.shape[1] + 1), object)
        for rows, constant, inputs, nu in found:
            planes[rows] = 0
            planes[rows[:, None], inputs] = Fixed(nu.ints.astype(object), nu.exponent).at(exponent).T
            constant = Fixed(constant.ints.astype(object), constant.exponent)
            planes[rows, -1] = constant.at(exponent + self.x[0].exponent)
        return planes


class Sweep:
    """The bounds that some leaves' dual points give. Coefficients are (neuron that is reached, leaf).

    For any lambda, nu x = (nu relu(z) - lambda z) + lambda z. The first part is least at an end of z's
    interval or at zero, and the second goes on to the earlier layers. So slopes and multipliers only suggest
    a lambda, and no choice of them, or rounding of it, can make a bound wrong.
    """

    def __init__(self, bounds: Bounds, duals: Duals, leaves: Array) -> None:
        self.bounds, self.duals, self.leaves, self.bits = bounds, duals, leaves, bounds.bits
        splits, self.split_lanes = members(duals.path_starts, leaves)
        multipliers, self.multiplier_lanes = members(duals.multiplier_starts, leaves)
        self.actives, self.multipliers = duals.paths[splits] % 2 == 1, duals.multipliers[multipliers]
        named = duals.listed, duals.paths[splits] // 2, duals.multiplied[multipliers]
        self.named = [bounds.case.neurons[:, names] for names in named]
        self.everything = np.concatenate(self.named, axis=1)
        self.flat, self.with_slack = duals.modes[leaves] == ZERO, duals.with_slack[leaves] > 0
        self.pieces: list[tuple[Any, Fixed, Fixed]] = []

    def run(self, top: int, rows: Array, weights: Fixed) -> "Sweep":
        """Finds the planes weights . z[rows] >= constant + nu . x[inputs], for the layer `top`."""
        bounds, layers = self.bounds, self.bounds.case.layers
        incoming: dict[int, list[Partial]] = defaultdict(list)
        constants: list[Fixed] = []
        for k in reversed([k for k in bounds.case.needed if k <= top]):
            if k < top:
                rows, weights = self._gather(k, incoming.pop(k, []), constants)
            if k < top and layers[k].is_relu and len(rows):
                constants.append(self._relax(k, rows, weights))
            if k > 0 and len(rows):
                constants.append(least(weights, bounds.bias[k], rows))
                for term in layers[k].terms:
                    incoming[term.source].append(self._pull_back(term, rows, weights))
        self.constant, self.inputs, self.nu = total(constants, 2 * self.bits), rows, weights
        return self

    def least(self) -> Fixed:
        return total([self.constant, least(self.nu, self.bounds.x[0], self.inputs)], 2 * self.bits)

    def bound(self) -> Fixed:
        if not self.pieces:
            return self.least()
        supplies = slack.by_place(self.inputs, self.nu, self.bounds.x[0], True)
        ints, exponent = slack.kept(self.pieces, *supplies)
        return total([self.least(), Fixed(ints.astype(integers(self.bits)), exponent)], 2 * self.bits)

    def _special(self, k: int) -> Array:
        """Whether the proof says anything about a neuron. One more place stands for the neuron -1."""
        special = np.zeros(self.bounds.case.layers[k].size + 1, bool)
        special[self.everything[1, self.everything[0] == k]] = True
        return special

    def _pull_back(self, term: Term, rows: Array, weights: Fixed) -> Partial:
        """W^T lambda, exactly, but not for the neurons whose x is zero throughout."""
        from scipy.sparse import csc_array

        wanted = self._special(term.source)
        wanted[:-1] |= self.bounds.x[term.source].ints.any(axis=0) | (term.source == 0)
        matrix, columns = term.rounded(self.bits), term.columns[rows]
        kept = wanted[columns]
        columns, entries = columns[kept], matrix.ints[term.picks[rows]][kept]
        reached = np.bincount(columns, minlength=len(wanted)) > 0
        columns, starts = (np.cumsum(reached) - 1)[columns], np.append(0, np.cumsum(kept.sum(axis=1)))
        self.bounds.spend((len(entries) + 10 * len(rows)) * len(self.leaves))
        if entries.dtype != object:
            product = csc_array((entries, columns, starts), (reached.sum(), len(rows))) @ weights.ints
        else:
            product = np.zeros((reached.sum(), len(self.leaves)), object)
            for row, own in enumerate(map(slice, starts, starts[1:])):
                np.add.at(product, columns[own], entries[own, None] * weights.ints[row])
        return np.flatnonzero(reached), Fixed(product, matrix.exponent + weights.exponent)

    def _gather(self, k: int, parts: list[Partial], constants: list[Fixed]) -> Partial:
        """The layer's nu, short enough to leave room for the multipliers."""
        reached, multipliers = self._special(k), self.multipliers[self.named[2][0] == k]
        for rows, _ in parts:
            reached[rows] = True
        sizes = [part for _, part in parts] + ([fixed(multipliers, self.bits)] if len(multipliers) else [])
        exponent, places = common_exponent(sizes, self.bits), np.cumsum(reached) - 1
        nu = np.zeros((reached.sum(), len(self.leaves)), integers(self.bits))
        for rows, part in parts:
            nu[slice(None) if len(rows) == len(nu) else places[rows]] += part.at(exponent)
        # Each part was rounded down by less than a unit, which costs something where x may be negative.
        rows, x = np.flatnonzero(reached), self.bounds.x[k]
        if not self.bounds.case.layers[k].is_relu:
            loss = column_sums(np.minimum(x.ints[0, rows, None], 0) * len(parts), x.exponent + exponent)
            constants.append(Fixed(loss.ints.repeat(len(self.leaves)), loss.exponent))
        return rows, Fixed(nu, exponent)

    def _relax(self, k: int, rows: Array, weights: Fixed) -> Fixed:
        """Replaces nu by lambda, and returns the least of nu relu(z) - lambda z. It is 0 where z >= 0."""
        duals, z, lanes = self.duals, self.bounds.z[k], len(self.leaves)
        bent = np.flatnonzero(self._special(k)[rows] | (z.ints[0, rows] < 0) | self.flat.any())
        neurons, nu = rows[bent], weights.ints[bent]
        listed, split, multiplied = (np.flatnonzero(named[0] == k) for named in self.named)
        at_line, at_split, at_multiplier = (
            np.searchsorted(neurons, named[1, own])
            for named, own in zip(self.named, (listed, split, multiplied), strict=True)
        )
        lower, upper = (end[neurons, None].repeat(lanes, axis=1) for end in (z.ints[0], -z.ints[1]))
        below = (lower + upper > 0).astype(np.int64) << UPPER_BITS
        above, own = below.copy(), np.flatnonzero(duals.modes[self.leaves] == OWN)
        slopes = duals.lower_slopes[listed, None].repeat(lanes, axis=1)
        slopes[:, own] = duals.own_slopes[duals.own_row[self.leaves[own]]][:, listed].T
        below[at_line] = slopes.astype(np.int64) << UPPER_BITS - LOWER_BITS
        above[at_line] = duals.upper_slopes[listed, None]

        place, active = (at_split, self.split_lanes[split]), self.actives[split]
        above[place] = active.astype(np.int64) << UPPER_BITS
        for ends in (lower, upper):
            ends[place] = np.where(active, np.maximum(ends[place], 0), np.minimum(ends[place], 0))

        lambdas = nu * np.where(nu > 0, below, above) >> UPPER_BITS
        lambdas[:, self.flat] = 0
        if len(multiplied):
            place = at_multiplier, self.multiplier_lanes[multiplied]
            lambdas[place] += fixed(self.multipliers[multiplied], self.bits).at(weights.exponent)
        weights.ints[bent] = lambdas
        gaps = np.minimum(*(nu * np.maximum(ends, 0) - lambdas * ends for ends in (lower, upper)))
        np.minimum(gaps, 0, out=gaps, where=(lower < 0) & (upper > 0))
        if self.with_slack.any() and len(at := at_line[duals.has_slack[listed]]):
            counts = (nu < lambdas) & (lambdas < 0) & self.with_slack
            counts[at_split, self.split_lanes[split]] = False
            scales = np.stack([-lambdas, lambdas - nu], axis=1)[at] * counts[at, None]
            floors = Fixed((-gaps * counts)[at].repeat(2, axis=0), weights.exponent + z.exponent)
            self._add_pieces(k, neurons[at], Fixed(scales.reshape(-1, lanes), weights.exponent), floors)
        return column_sums(gaps, weights.exponent + z.exponent)

    def _add_pieces(self, k: int, neurons: Array, scales: Fixed, floors: Fixed) -> None:
        """Where nu < 0, nu relu(z) - lambda z is the lesser of -lambda z and (lambda - nu) (-z)."""
        planes, ends = self.bounds.planes.get(k), (2 * neurons[:, None] + [0, 1]).ravel()
        rows = np.full(2 * self.bounds.case.layers[k].size, -1)
        if planes is not None:
            rows[planes.ends] = np.arange(len(planes.ends))
        if planes is None or (rows := rows[ends]).min() < 0:
            raise Invalid("a neuron has slack, but no planes")
        lowest = Fixed(scales.ints * planes.least.ints[rows, None], scales.exponent + planes.least.exponent)
        scales = Fixed(scales.ints, scales.exponent + planes.exponent)
        self.pieces.append((planes.rises[rows], scales, total([floors, lowest], 2 * self.bits)))


def _clipped(box: Array, planes: Iterator[Array]) -> Array | None:
    """The part of a box in which no plane is sure to be positive, if any. An absent plane is zero."""
    for plane in planes:
        slopes, constant = plane[:-1], plane[-1]
        room = -constant - np.minimum(slopes * box[0], -slopes * box[1]).sum()
        if room < 0:
            return None
        inputs = np.flatnonzero(slopes)
        far = (slopes[inputs] > 0).astype(np.int64)
        reach = -(-room // abs(slopes[inputs]))
        box[far, inputs] = np.maximum(box[far, inputs], -box[1 - far, inputs] - reach)
    return box
