"""Arrays of integers times a power of two. All rounding is downward, so an upper bound is held negated."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Up to this precision the integers are int64: two factors of at most 2**30 leave room for a short sum, and
# every long sum is shifted first or has its own bound. Beyond it they are Python's, which cannot overflow.
MACHINE_BITS = 30
_SIZE_OF_ZERO = -4000

exact = np.vectorize(Fraction, otypes=[object])


def integers(bits: int) -> type:
    return np.int64 if bits <= MACHINE_BITS else object


class Fixed(NamedTuple):
    ints: Array
    exponent: int

    def size(self) -> int:
        """All its numbers are less than 2**size in magnitude."""
        largest = max(int(self.ints.max(initial=0)), -int(self.ints.min(initial=0)))
        return largest.bit_length() + self.exponent if largest else _SIZE_OF_ZERO

    def at(self, exponent: int) -> Array:
        """Its integers for another exponent, rounded down. The caller sees to it that they fit."""
        shift = self.exponent - exponent
        distance = abs(shift) if self.ints.dtype == object else min(abs(shift), 63)
        return self.ints << distance if shift >= 0 else self.ints >> distance


def fixed(values: Array, bits: int, extra: int = 0) -> Fixed:
    """Floats or fractions, rounded down to integers of magnitude at most 2**(bits + extra)."""
    if values.dtype == object:
        largest = Fraction(abs(values).max(initial=0))
        exponent = largest.numerator.bit_length() - largest.denominator.bit_length() + 1 - bits - extra
        ints = (values // Fraction(2) ** exponent).astype(integers(bits))
        return Fixed(ints, exponent)
    # This only takes the floats apart.
    mantissas, powers = np.frexp(values.astype(np.float64))
    ints = np.ldexp(mantissas, 53).astype(np.int64).astype(integers(bits))
    size = int(powers[mantissas != 0].max(initial=_SIZE_OF_ZERO))
    shifts = np.maximum(size - powers.astype(np.int64), 0) + 53 - bits - extra
    ints = ints >> np.minimum(shifts, 63) if bits <= MACHINE_BITS else (ints << bits) >> (shifts + bits)
    return Fixed(ints, size - bits - extra)


def common_exponent(parts: Sequence[Fixed], bits: int) -> int:
    """At it, the parts' magnitudes add up to at most 2**bits."""
    return max((part.size() for part in parts), default=0) + (len(parts) - 1).bit_length() - bits


def total(parts: Sequence[Fixed], bits: int) -> Fixed:
    exponent = common_exponent(parts, bits)
    return Fixed(sum((part.at(exponent) for part in parts[1:]), parts[0].at(exponent)), exponent)


def joined(parts: Sequence[Fixed], bits: int) -> Fixed:
    exponent = max(part.size() for part in parts) - bits
    return Fixed(np.concatenate([part.at(exponent) for part in parts]), exponent)


def column_sums(products: Array, exponent: int) -> Fixed:
    shift = len(products).bit_length()
    return Fixed((products >> shift).sum(axis=0), exponent + shift)


def least(coefficients: Fixed, box: Fixed, rows: Array) -> Fixed:
    """The minimum of each column's linear form over these rows of a box, which is (lower, -upper)."""
    lower, upper = box.ints[0, rows, None], -box.ints[1, rows, None]
    products = np.minimum(coefficients.ints * lower, coefficients.ints * upper)
    return column_sums(products, coefficients.exponent + box.exponent)
