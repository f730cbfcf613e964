"""What a row gains because it cannot be at its least while all ReLUs lie on their upper lines.

With y_i in [0, 1] for how far input i lies from the row's minimiser, the row exceeds its bound by
sum(supply_i y_i) and by each neuron's slack. That is the lesser of two pieces, each at least
floor + scale * sum(rise_i (1 - y_i)). Whatever share of these terms the supplies pay for counts in full.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .base import expect
from .fixed import MACHINE_BITS, Array, Fixed, column_sums, joined, total

# These are always machine integers, and their bits leave room for sums of 2**20 pieces or inputs.
_RISE_BITS, _SCALE_BITS, _SHARE_BITS = 20, 22, 18
_ROUNDS = 2


class Planes(NamedTuple):
    """Under a layer's `ends`: each is `least` on the box. `rises` has a sparse row for each, by place."""

    ends: Array
    least: Fixed
    rises: Any
    exponent: int


def by_place(inputs: Array, nu: Fixed, box: Fixed, against: bool) -> tuple[Array, Fixed]:
    """How far planes rise across the inputs: at the place 2 i towards the upper end, and else at 2 i + 1."""
    ints = nu.ints * (-box.ints[1, inputs, None] - box.ints[0, inputs, None]) * (-1 if against else 1)
    both = np.maximum(np.concatenate([ints, -ints]), 0)
    return np.concatenate([2 * inputs, 2 * inputs + 1]), Fixed(both, nu.exponent + box.exponent)


def planes_of(found: Sequence[tuple[Array, Fixed, Array, Fixed]], inputs: int, bits: int) -> Planes:
    """From (ends, least, places, rises). Rises under 0.3 of a plane's mean are left out."""
    from scipy.sparse import coo_array, vstack

    exponent, parts = max(rises.size() for *_, rises in found) - _RISE_BITS, []
    for ends, _, places, rises in found:
        own = _short([rises], MACHINE_BITS).ints
        row, lane = np.nonzero((own > 0) & (10 * own * (own > 0).sum(axis=0) >= 3 * own.sum(axis=0)))
        entries = rises.at(exponent)[row, lane].astype(np.int64)
        parts.append(coo_array((entries, (lane, places[row])), (len(ends), 2 * inputs)))
    all_ends, least, _, _ = zip(*found, strict=True)
    return Planes(np.concatenate(all_ends), joined(least, bits), vstack(parts, "csr"), exponent)


def kept(pieces: Sequence[tuple[Any, Fixed, Fixed]], places: Array, supply: Fixed) -> Fixed:
    """The slack of each lane. By layer, `pieces` has rises, scales and floors, with two rows a neuron."""
    from scipy.sparse import vstack

    matrices, all_scales, all_floors = zip(*pieces, strict=True)
    rises, supply = vstack(matrices, "csr")[:, places], _short([supply], MACHINE_BITS)
    scales, floors = _short(all_scales, _SCALE_BITS), _short(all_floors, MACHINE_BITS)
    expect(max(rises.shape) <= 2**20, "too many neurons have slack")
    asked, shares, whole = scales.ints, (supply.ints > 0) * 2**_SHARE_BITS, 2**_SHARE_BITS

    def heights(factors: Array) -> Fixed:
        sums = _short([Fixed(rises @ shares, -_SHARE_BITS)], MACHINE_BITS)
        return total([floors, Fixed(factors * sums.ints, scales.exponent + sums.exponent)], MACHINE_BITS)

    for _ in range(_ROUNDS):
        top, bottom = np.split(_short([heights(scales.ints), floors], MACHINE_BITS).ints, 2)
        level = np.minimum(top[::2], top[1::2]).repeat(2, axis=0)
        part = np.clip((level - bottom) * whole // np.maximum(top - bottom, 1), 0, whole) * (level > 0)
        asked = scales.ints * part >> _SHARE_BITS
        # The demand is negated, so that it rounds up.
        given, demand = np.split(_short([supply, Fixed(-(rises.T @ asked), scales.exponent)], 40).ints, 2)
        shares = np.minimum(given * whole // np.maximum(-demand, 1), whole)
    ints, exponent = heights(asked)
    return column_sums(np.maximum(np.minimum(ints[::2], ints[1::2]), 0), exponent)


def _short(parts: Sequence[Fixed], bits: int) -> Fixed:
    ints, exponent = joined(parts, bits)
    return Fixed(ints.astype(np.int64), exponent)
