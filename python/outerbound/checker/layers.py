"""A network as layers z = sum(W x) + b, each with x = z or x = relu(z), and their numbers as integers."""

from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from .base import BadInput
from .fixed import MACHINE_BITS, Array, Fixed, fixed

MOST_ENTRIES = 2**27


class View(NamedTuple):
    """A tensor whose entries are neurons of one layer. The neuron -1 stands for zero."""

    layer: int
    neurons: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.neurons.shape


@dataclass(eq=False)
class Term:
    """Row i reads the source's neurons `columns[i]` with the weights `weights[picks[i]]`."""

    source: int
    columns: Array
    weights: Array
    picks: Array
    _rounded: dict[int, Fixed] = field(default_factory=dict)

    def rounded(self, bits: int) -> Fixed:
        """The weights to within one unit. In int64, no row's or column's magnitudes add up to 2**32."""
        if bits not in self._rounded:
            ints, exponent = fixed(self.weights, bits, 4)
            shift = 3
            if bits <= MACHINE_BITS:
                by_column = np.zeros(self.columns.max() + 2, np.int64)
                np.add.at(by_column, self.columns.ravel(), abs(ints)[self.picks].ravel())
                longest = max(abs(ints).sum(axis=1).max(), by_column[:-1].max(initial=0))
                shift = max(int(longest).bit_length() - 31, shift)
            self._rounded[bits] = Fixed((ints + (1 << shift - 1)) >> shift, exponent + shift)
        return self._rounded[bits]


def weighted(taps: View, weights: Array) -> tuple[Term, tuple[int, ...]]:
    """(taps * weights).sum(axis=-1) with broadcasting, and its shape."""
    *shape, length = np.broadcast_shapes(taps.shape, weights.shape)
    check_size(*shape, length)
    weights = np.broadcast_to(weights, (*weights.shape[:-1], length))
    picks = np.broadcast_to(np.arange(weights.size // length).reshape(weights.shape[:-1]), shape)
    columns = np.broadcast_to(taps.neurons, (*shape, length)).reshape(-1, length)
    return Term(taps.layer, columns, weights.reshape(-1, length), picks.ravel()), tuple(shape)


def check_size(*shape: int) -> tuple[int, ...]:
    if not 0 < prod(map(int, shape)) <= MOST_ENTRIES:
        raise BadInput(f"an array of shape {shape} is empty or past the limit of {MOST_ENTRIES:,} entries")
    return shape


@dataclass(eq=False)
class Layer:
    size: int
    terms: list[Term]
    biases: list[Array]
    is_relu: bool = False
    _rounded: dict[int, list[Fixed]] = field(default_factory=dict)

    def rounded_biases(self, bits: int) -> list[Fixed]:
        if bits not in self._rounded:
            self._rounded[bits] = [fixed(np.stack([bias, -bias]), bits) for bias in self.biases]
        return self._rounded[bits]
